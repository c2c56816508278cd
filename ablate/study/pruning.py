"""What a run root can lose without losing a result or unfinished work."""

from pathlib import Path

from ablate.errors import require
from ablate.model.folders import WEIGHTS_FILE
from ablate.study.root import BUSY, CHECKPOINTS, MODEL, RESULT, SETTLED, RunRoot


def prunable(root: RunRoot, with_weights: bool) -> list[Path]:
    """Only of the current study's stages, so that another study in this root loses nothing."""
    parents = {key: stage["parent"] for key, stage in root.study()["stages"].items()}
    statuses = root.statuses(parents)
    require(
        not with_weights or not any(status.state in BUSY for status in statuses.values()),
        "jobs are queued or running; prune weights when they have ended",
    )
    unfinished = [key for key, status in statuses.items() if status.state not in SETTLED]
    trajectories = {key.rpartition("-")[0] for key in unfinished}
    needed = {parents[key] for key in unfinished}
    finished = [key for key in parents if (root.stage(key) / RESULT).exists()]
    paths = [
        root.stage(key) / CHECKPOINTS
        for key in finished
        if key.rpartition("-")[0] not in trajectories
    ]
    if with_weights:
        paths += [root.stage(key) / MODEL / WEIGHTS_FILE for key in finished if key not in needed]
    return [path for path in paths if path.exists()]
