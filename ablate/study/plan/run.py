"""One cell at one seed, and how study.json describes it to `ablate status` and the analysis."""

from dataclasses import dataclass
from functools import cached_property

from ablate.study.plan.stages.base import Stage
from ablate.study.plan.stages.evaluation import Evaluation
from ablate.study.settings.config import Config
from ablate.study.settings.sweep import Cell
from ablate_base.files import Json


@dataclass(frozen=True, eq=False)
class Run:
    cell: Cell
    config: Config
    target: int | None
    """The parameter count that matching aimed for."""
    evaluations: list[Evaluation]

    @property
    def label(self) -> str:
        return self.cell.label_at(self.config.seed)

    @cached_property
    def stages(self) -> list[Stage]:
        """Each model, then its evaluation."""
        return [stage for each in self.evaluations for stage in (*each.parent.as_need, each)]

    @property
    def parameters(self) -> int | None:
        return self.evaluations[-1].parent.parameters

    def record(self) -> Json:
        first, model, features = self.evaluations[0].parent, self.evaluations[-1].parent.model, {}
        if model:
            features = {
                "windows": "S" in model.window_pattern,
                "shared_kv": model.kv_heads < model.heads or bool(model.latent_rank),
                "qk_norm": model.qk_norm != "none",
            }
        origin, steps = first.course
        return {
            "label": self.label,
            "factors": self.cell.factors,
            "settings": self.cell.settings,
            "seed": self.config.seed,
            "parameters": self.parameters,
            "features": features,
            "pretrain_length": first.trained_length,
            "pretrain_steps": steps or None,
            "origin": origin,
            "stages": [
                {"name": each.parent.name, "weights": each.parent.id, "eval": each.id}
                for each in self.evaluations
            ],
        }
