"""`ablate status`."""

from argparse import Namespace
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, get_args

from ablate.cli.display import print_json, print_table
from ablate.study.store.launches import assignments
from ablate.study.store.root import PROGRESS, RunRoot, is_shared, shown_path
from ablate.study.store.states import SETTLED, State, statuses
from ablate.study.store.studies import every_study, find_root, graph_of, latest_study, root_of
from ablate_base.errors import DamagedError
from ablate_base.files import Json

_URGENCY = get_args(State)
_DATA = "data"


def execute(options: Namespace) -> int:
    root = find_root(options.root)
    if options.json:
        print_json(
            [stage for stages in _stages_by_run(root, studies_at_work(root)) for stage in stages]
        )
    else:
        print_status(root, studies_at_work(root), options.all)
    return 0


def studies_at_work(root: Path) -> list[Json]:
    """The latest study, and the part of each other one that is in a live job's hands."""
    studies = [latest_study(root)]
    live = {key for key, job in assignments(root).items() if job.is_live}
    live -= studies[0]["stages"].keys()
    for study in reversed(every_study(root) if live else []):
        runs = [run for run in study["runs"] if live & {key for _, key in _named_stages(run)}]
        if runs:
            runs = [run | {"label": f"{run['label']} (other settings)"} for run in runs]
            studies.append(study | {"runs": runs})
            live -= study["stages"].keys()
    return studies


def print_status(root: Path, studies: list[Json], lists_all: bool = False) -> None:
    """A run stands in the most urgent state of any of its stages."""
    runs, rows = _stages_by_run(root, studies), []
    leading = [min(stages, key=lambda stage: _URGENCY.index(stage["state"])) for stages in runs]
    for stage, stages in zip(leading, runs, strict=True):
        done = sum(each["state"] == "done" for each in stages)
        if lists_all:
            rows += [_row(each, shown_path(each["folder"])) for each in stages]
        else:
            shown = stages[-1] | {"stage": ""} if done == len(stages) else stage
            rows.append(_row(shown, f"{done}/{len(stages)}"))
    counts = Counter(stage["state"] for stage in leading if stage["run"] != _DATA)
    title = ", ".join(f"{counts[state]} {state}" for state in _URGENCY if counts[state])
    columns = ["run", "state", "stage", "progress", "reason"]
    columns += ["folder" if lists_all else "stages done", "log"]
    print_table(f"{root_of(root, studies[0]).shown}: {title}", columns, rows)


def _row(stage: Json, detail: str) -> list[Any]:
    progress = None if stage["progress"] is None else f"{stage['progress']:.0%}"
    log = stage["log"] and shown_path(stage["log"])
    return [stage["run"], stage["state"], stage["stage"], progress, stage["reason"], detail, log]


def _stages_by_run(path: Path, studies: list[Json]) -> list[list[Json]]:
    """Last come the data stages that are under way or have failed."""
    runs, data = [], dict[str, Json]()
    for study in studies:
        root = root_of(path, study)
        found = statuses(root, graph_of(study))

        def described(label: str, name: str, key: str) -> Json:
            row = {"run": label, "stage": name, "key": key, **found[key]._asdict()}  # noqa: B023
            return row | _whereabouts(root, key, row["state"])  # noqa: B023

        runs += [
            [described(run["label"], name, key) for name, key in _named_stages(run) if key in found]
            for run in study["runs"]
        ]
        data |= {
            key: described(_DATA, stage["title"], key)
            for key, stage in study["stages"].items()
            if is_shared(key) and found[key].state not in ("done", "pending")
        }
    return [*runs, *filter(None, [list(data.values())])]


def _named_stages(run: Json) -> Iterator[tuple[str, str]]:
    for stage in run["stages"]:
        yield stage["name"], stage["weights"]
        yield f"eval of {stage['name']}", stage["eval"]


def _whereabouts(root: RunRoot, key: str, state: State) -> Json:
    share = None
    with suppress(DamagedError):
        if state not in SETTLED and (progress := root.read(key, PROGRESS)):
            share = progress["done"] / progress["of"]
    return {"progress": share, "folder": str(root.stage(key))}
