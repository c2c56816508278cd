"""What a run root can lose without losing a result or unfinished work."""

from collections.abc import Iterable
from pathlib import Path

from ablate.model.folders import WEIGHTS_FILE
from ablate.study.store.keys import key_of
from ablate.study.store.root import BUSY, CHECKPOINTS, MODEL, RESULT, SETTLED, STUDY, RunRoot
from ablate_base.files import read_record


def prunable(root: RunRoot, with_weights: bool) -> tuple[list[Path], list[Path]]:
    """Of the current study's stages, and of abandoned ones.

    What the current study's unfinished stages need stays, as does what any live job needs.
    """
    parents = {key: stage["parent"] for key, stage in root.study()["stages"].items()}
    own = set(parents)
    for path in root.launches.glob(f"*/{STUDY}"):
        parents |= {key: stage["parent"] for key, stage in read_record(path)["stages"].items()}
    statuses = root.statuses(parents)
    unfinished = {key for key in own if statuses[key].state not in SETTLED}
    unfinished |= {key for key, status in statuses.items() if status.state in BUSY}
    trajectories = {key.rpartition("-")[0] for key in unfinished}
    needed = {parents[key] for key in unfinished} | _starting_points(root, parents)

    def spare(keys: set[str]) -> list[Path]:
        idle = sorted(keys - unfinished)
        paths = [
            root.stage(key) / CHECKPOINTS
            for key in idle
            if key.rpartition("-")[0] not in trajectories
        ]
        if with_weights:
            paths += [root.stage(key) / MODEL / WEIGHTS_FILE for key in idle if key not in needed]
        return [path for path in paths if path.exists()]

    return spare(own), spare(parents.keys() - own)


def _starting_points(root: RunRoot, keys: Iterable[str]) -> set[str]:
    """The stages that the current study has as `start.model`. It cannot load without them."""
    origins = {run["origin"] for run in root.study()["runs"]}
    return {key for key in keys if key_of([root.read(key, RESULT).get("weights")]) in origins}
