"""`ablate status`."""

from argparse import Namespace
from collections import Counter
from pathlib import Path
from typing import Any

from ablate.cli.display import print_json, print_table
from ablate.study.store.root import PROGRESS, SETTLED, STUDY, RunRoot, shown_path
from ablate_base.errors import require

# The state that stands for a whole run is the first of these that any of its stages has.
_URGENCY = ("failed", "dead", "running", "diverged", "queued", "pending", "skipped", "done")


def execute(options: Namespace) -> int:
    root = find_root(options.root)
    if options.json:
        print_json([stage for stages in _stages_by_run(root) for stage in stages])
    else:
        print_status(root, options.all)
    return 0


def find_root(name: str | None) -> RunRoot:
    if name is not None:
        given = Path(name).expanduser()
        return RunRoot(
            (
                "runs" / given if not given.exists() and ("runs" / given).exists() else given
            ).absolute()
        )
    studies = [*Path().glob(STUDY)] or [*Path("runs").glob(f"*/{STUDY}")]
    require(studies, "there is no run root under runs/; name one, or start one with `ablate run`")
    return RunRoot(max(studies, key=lambda path: path.stat().st_mtime).parent.absolute())


def print_status(root: RunRoot, lists_all: bool = False) -> None:
    runs, rows = _stages_by_run(root), []
    leading = [
        min(stages, key=lambda stage: _URGENCY.index(stage["state"])) for stages in runs if stages
    ]
    if lists_all:
        for stage in (stage for stages in runs for stage in stages):
            rows.append(
                [
                    *_cells(stage),
                    shown_path(stage["folder"]),
                    stage["log"] and shown_path(stage["log"]),
                ]
            )
    else:
        for stage, stages in zip(leading, runs, strict=True):
            done = sum(each["state"] == "done" for each in stages)
            stage = stages[-1] | {"stage": ""} if done == len(stages) else stage
            rows.append(
                [*_cells(stage), f"{done}/{len(stages)}", stage["log"] and shown_path(stage["log"])]
            )
    counts = Counter(stage["state"] for stage in leading)
    title = f"{root.shown}: " + ", ".join(
        f"{counts[state]} {state}" for state in _URGENCY if counts[state]
    )
    print_table(
        title,
        [
            "run",
            "state",
            "stage",
            "progress",
            "reason",
            "folder" if lists_all else "stages done",
            "log",
        ],
        rows,
    )


def _cells(stage: dict[str, Any]) -> list[Any]:
    progress = None if stage["progress"] is None else f"{stage['progress']:.0%}"
    return [stage["run"], stage["state"], stage["stage"], progress, stage["reason"]]


def _stages_by_run(root: RunRoot) -> list[list[dict[str, Any]]]:
    study = root.study()
    statuses = root.statuses({key: stage["parent"] for key, stage in study["stages"].items()})

    def described(run: dict[str, Any], name: str, key: str) -> dict[str, Any]:
        status = statuses[key]
        progress = {} if status.state in SETTLED else root.read(key, PROGRESS)
        share = progress["done"] / progress["of"] if progress else None
        return {
            "run": run["label"],
            "stage": name,
            "key": key,
            **status._asdict(),
            "progress": share,
            "folder": str(root.stage(key)),
        }

    return [
        [
            described(run, name, key)
            for stage in run["stages"]
            for name, key in (
                (stage["name"], stage["weights"]),
                (f"eval of {stage['name']}", stage["eval"]),
            )
            if key in statuses
        ]
        for run in study["runs"]
    ]
