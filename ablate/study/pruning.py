"""What a run root can lose without losing a result or unfinished work."""

from pathlib import Path

from ablate.files import read_record
from ablate.model.folders import WEIGHTS_FILE
from ablate.study.root import BUSY, CHECKPOINTS, MODEL, RESULT, SETTLED, STUDY, RunRoot


def prunable(root: RunRoot, with_weights: bool) -> list[Path]:
    """Of the current study's stages. What any launch's live jobs need stays."""
    parents = {key: stage["parent"] for key, stage in root.study()["stages"].items()}
    own = list(parents)
    for path in root.launches.glob(f"*/{STUDY}"):
        parents |= {key: stage["parent"] for key, stage in read_record(path)["stages"].items()}
    statuses = root.statuses(parents)
    unfinished = [key for key in own if statuses[key].state not in SETTLED]
    unfinished += [key for key, status in statuses.items() if status.state in BUSY]
    trajectories = {key.rpartition("-")[0] for key in unfinished}
    needed = {parents[key] for key in unfinished}
    finished = [key for key in own if (root.stage(key) / RESULT).exists()]
    paths = [
        root.stage(key) / CHECKPOINTS
        for key in finished
        if key.rpartition("-")[0] not in trajectories
    ]
    if with_weights:
        paths += [root.stage(key) / MODEL / WEIGHTS_FILE for key in finished if key not in needed]
    return [path for path in paths if path.exists()]
