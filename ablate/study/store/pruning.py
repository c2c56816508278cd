"""What a run root can lose without losing a result or unfinished work."""

from graphlib import TopologicalSorter
from pathlib import Path

from ablate.model.folders import WEIGHTS_FILE
from ablate.study.store.keys import key_of
from ablate.study.store.root import CHECKPOINTS, MODEL, is_shared
from ablate.study.store.states import BUSY, SETTLED, statuses
from ablate.study.store.studies import Graph, every_study, graph_of, latest_study, root_of


def prunable(path: Path, with_weights: bool, with_abandoned: bool) -> list[Path]:
    """Stages of other studies than the latest are abandoned, unless a live job holds them."""
    study = latest_study(path)
    root, graph = root_of(path, study), Graph()
    for each in every_study(path):
        graph |= graph_of(each)
    stored = {folder.name for folder in path.glob("stages/*") if not is_shared(folder.name)}
    graph = {key: graph.get(key, []) for key in (*TopologicalSorter(graph).static_order(), *stored)}
    own = study["stages"].keys()
    unfinished = {
        key
        for key, status in statuses(root, graph).items()
        if status.state in BUSY
        or (status.state not in SETTLED and (key in own or not with_abandoned))
    }
    idle = sorted((stored if with_abandoned else stored & own) - unfinished)
    # A later stop of one pretraining trains on from an earlier stop's checkpoint.
    trajectories = {key.rpartition("-")[0] for key in unfinished}
    paths = [root.stage(k) / CHECKPOINTS for k in idle if k.rpartition("-")[0] not in trajectories]
    if with_weights:
        needed = {need for key in unfinished for need in graph[key]}
        origins = {run["origin"] for run in study["runs"]}  # `start.model` may be one of them.
        paths += [
            root.stage(key) / MODEL / WEIGHTS_FILE
            for key in idle
            if key not in needed and key_of([root.result(key).get("weights")]) not in origins
        ]
    return [path for path in paths if path.exists()]
