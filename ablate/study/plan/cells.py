"""From a cell and a seed to a run: its settings, its matched size and its stages."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from typing import NamedTuple

from ablate.model.accounting import parameter_count
from ablate.model.matching import match_parameters
from ablate.study.identity.editions import Editions
from ablate.study.inputs.corpora import require_room
from ablate.study.inputs.finder import Finder
from ablate.study.plan.pipeline import Pipeline
from ablate.study.plan.run import Run
from ablate.study.plan.stages.weights import ModelStage
from ablate.study.settings.composer import Composer
from ablate.study.settings.config import Config, Start
from ablate.study.settings.hydra_loader import FROM_START, resolved
from ablate.study.settings.parsing import (
    Values,
    changed_model,
    parse_config,
    parse_section,
    with_settings,
)
from ablate.study.settings.sweep import Cell, split_groups
from ablate_base.errors import UsageError, require

# What can change without new weights.
_WEIGHTLESS_FIELDS = ("window", "window_ratio", "windowed_layers", "rope", "local_rope")


class Draft(NamedTuple):
    """A run without its evaluations, whose default lengths depend on the whole study."""

    cell: Cell
    config: Config
    target: int | None
    chain: list[ModelStage]


@dataclass(frozen=True)
class CellBuilder:
    composer: Composer
    finder: Finder
    editions: Editions

    def draft(self, cell: Cell, seed: int) -> Draft:
        with _naming(cell):
            config, target = self._config(cell, seed)
            return Draft(
                cell, config, target, Pipeline(config, self.finder, self.editions).weights()
            )

    def finished(self, draft: Draft, lengths: tuple[int, ...]) -> Run:
        with _naming(draft.cell):
            evaluations = Pipeline(draft.config, self.finder, self.editions).evaluations(
                draft.chain, lengths
            )
        return Run(draft.cell, draft.config, draft.target, evaluations)

    def offline(self) -> "CellBuilder":
        """One that downloads nothing."""
        return replace(self, finder=replace(self.finder, download=False))

    def _config(self, cell: Cell, seed: int) -> tuple[Config, int | None]:
        """The cell's settings with its MLP width solved, and the count that it matches."""
        groups, settings = split_groups(cell.settings | {"seed": seed})
        base = self.composer.values(groups)
        values = resolved(with_settings(base, settings))
        start = parse_section("start", values["start"])
        if start.model:
            own = resolved(with_settings(self.composer.values(groups | FROM_START), settings))
            return self._started_config(own, start), None
        config = parse_config(values)
        require_room(self.finder.vocabulary(config.tokenizer).size, config.model)
        if not config.match.enabled:
            return config, None
        require(
            "model.mlp_width" not in settings,
            "matching would undo model.mlp_width; set match.enabled=false to vary it",
        )
        written = parse_section("model", resolved(base)["model"])
        target = config.match.parameters or parameter_count(written)
        require(
            config.match.parameters or config.model.width == written.width,
            "matching would bring every model.width back to one size; set match.enabled=false to "
            f"compare sizes, or match.parameters={target} to compare shapes at that size",
        )
        return replace(config, model=match_parameters(config.model, target, config.match)), target

    def _started_config(self, values: Values, start: Start) -> Config:
        """The outside model's architecture and tokenizer, under what the study sets itself."""
        outside, changes = self.finder.outside(start), values.get("model", {})
        stored = asdict(outside.architecture) if outside.architecture else {}
        require(
            stored or not changes,
            f"model settings cannot apply to {start.model}, since {outside.why_not_ours}",
        )
        config = parse_config(
            with_settings({"tokenizer": outside.tokenizer}, values)
            | {"model": changed_model(stored, changes)}
        )
        for name in changes.keys() - _WEIGHTLESS_FIELDS:
            require(
                getattr(config.model, name) == stored[name],
                f"{start.model} has model.{name}={stored[name]}, and its weights fix that; drop "
                "the setting (for fewer KV heads, use uptrain.kv_heads)",
            )
        return config


@contextmanager
def _naming(cell: Cell) -> Iterator[None]:
    try:
        yield
    except UsageError as error:
        raise UsageError(
            f"{error} (in the cell {cell.label})" if cell.factors else str(error)
        ) from error
