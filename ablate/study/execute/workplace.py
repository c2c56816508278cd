"""What a running stage has to hand."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ablate.model.folders import pruned, weight_files
from ablate.study.execute.prepare import DataRoot
from ablate.study.plan.stages import Given, Weights
from ablate.study.store.root import MODEL, RunRoot
from ablate.train.config import Runtime
from ablate.train.world import World
from ablate_base.errors import require


@dataclass(frozen=True)
class Workplace:
    root: RunRoot
    data: DataRoot
    runtime: Runtime
    world: World
    label: str
    """Names the run in progress lines."""
    on_step: Callable[[dict[str, Any]], None]

    def model_folder(self, stage: Weights) -> Path:
        if isinstance(stage, Given):
            return stage.outside.folder
        folder = self.root.stage(stage.id) / MODEL
        require(weight_files(folder), pruned(folder))
        return folder
