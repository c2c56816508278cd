"""Solve the MLP width that gives a cell the reference parameter count."""

from dataclasses import dataclass, replace

from ablate.model.accounting import parameter_count
from ablate.model.config import ModelConfig
from ablate_base.errors import require, require_positive
from ablate_base.spelling import Count, Share


@dataclass(frozen=True)
class MatchConfig:
    enabled: bool = True
    parameters: Count | None = None
    """The count to match. By default, that of the model as the study's YAML writes it."""
    tolerance: Share = 0.001
    multiple: int = 8
    """MLP widths are multiples of this; tensor cores want at least 8."""

    def __post_init__(self) -> None:
        require_positive(self, "parameters", "multiple")
        require(self.tolerance >= 0, f"tolerance must be 0 or more, not {self.tolerance}")


def size_residual(model: ModelConfig, target: int) -> float:
    return parameter_count(model) / target - 1


def match_parameters(model: ModelConfig, target: int, match: MatchConfig) -> ModelConfig:
    excess = parameter_count(model) - target
    if excess == 0:
        return model
    exact_width = model.mlp_width - excess / (3 * model.width * model.layers)
    mlp_width = max(1, round(exact_width / match.multiple)) * match.multiple
    matched = replace(model, mlp_width=mlp_width)
    residual = size_residual(matched, target)
    require(
        abs(residual) <= match.tolerance,
        f"the nearest MLP width, {mlp_width}, misses {target:,} parameters by {residual:+.3%}, "
        f"over match.tolerance ({match.tolerance:.3%}); lower match.multiple, raise the "
        "tolerance, or set match.enabled=false",
    )
    return matched
