"""One cell at one seed, and how study.json describes it to `ablate status` and the analysis."""

from dataclasses import dataclass
from typing import Any

from ablate.model.accounting import parameter_count
from ablate.study.plan.stages import Evaluation, Given, Stage, Training
from ablate.study.settings.config import Config
from ablate.study.settings.sweep import Cell


@dataclass(frozen=True, eq=False)
class Run:
    cell: Cell
    config: Config
    target: int | None
    """The parameter count that matching aimed for."""
    evaluations: list[Evaluation]

    @property
    def label(self) -> str:
        return f"{self.cell.label} seed={self.config.seed}".strip()

    @property
    def stages(self) -> list[Stage]:
        pairs = [(evaluation.parent, evaluation) for evaluation in self.evaluations]
        return [stage for pair in pairs for stage in pair if not isinstance(stage, Given)]

    @property
    def parameters(self) -> int | None:
        model = self.evaluations[-1].parent.model
        return parameter_count(model) if model else None


def stage_record(stage: Stage) -> dict[str, Any]:
    has_parent = stage.parent and not isinstance(stage.parent, Given)
    return {
        "kind": stage.kind,
        "parent": stage.parent.id if stage.parent and has_parent else None,
        "steps": stage.stop_step if isinstance(stage, Training) else None,
    }


def run_record(run: Run) -> dict[str, Any]:
    first, last = run.evaluations[0].parent, run.evaluations[-1].parent
    model, features = last.model, {}
    if model:
        features = {
            "windows": "S" in model.window_pattern,
            "shared_kv": model.kv_heads < model.heads or bool(model.latent_rank),
            "qk_norm": model.qk_norm != "none",
        }
    return {
        "label": run.label,
        "factors": run.cell.factors,
        "settings": run.cell.settings,
        "seed": run.config.seed,
        "parameters": run.parameters,
        "features": features,
        "pretrain_length": first.trained_length,
        "pretrain_steps": first.stop_step if isinstance(first, Training) else None,
        "origin": first.trajectory if isinstance(first, Training) else first.key,
        "stages": [
            {"name": each.parent.name, "weights": each.parent.id, "eval": each.id}
            for each in run.evaluations
        ],
    }
