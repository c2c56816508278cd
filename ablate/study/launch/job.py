"""A job runs one stage. It carries all that it needs, so later edits to a study do not reach it."""

import pickle
from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from graphlib import TopologicalSorter
from pathlib import Path

from ablate.study.plan.plan import Plan
from ablate.study.plan.resources import Resources
from ablate.study.plan.stages.base import Stage
from ablate.study.store.launches import Launch
from ablate.study.store.root import RunRoot
from ablate.study.tracking.mirror import Mirror, mirror_of
from ablate_base.files import Json, atomically

_JOBS = "jobs.pickle"


@dataclass(frozen=True, eq=False)
class Job:
    launch: Launch
    number: int
    study: str
    root: RunRoot
    stage: Stage
    resources: Resources
    waits: list[str]
    """The unfinished stages that must succeed first."""
    label: str
    mirrors: list[Mirror]
    """Of the runs that share the stage."""
    log_file: Path

    def record(self) -> Json:
        return {"stages": [self.stage.id], "waits": self.waits, "slurm_id": None, "log": None}


def waits_of(plan: Plan, left: Collection[str]) -> dict[str, list[str]]:
    """What each unfinished stage waits for: its needs, its earlier stop, and earlier turns."""
    data = [plan.stages[key] for key in left if plan.stages[key].is_data]
    waits = {}
    for stage in map(plan.stages.__getitem__, left):
        before = [*stage.needs, *filter(None, [plan.earlier_stops.get(stage.id)])]
        before = [each for each in before if each.id in left]
        if not any(each.turn == stage.turn for each in before):
            before += [each for each in data if each.turn < stage.turn]
        waits[stage.id] = list(dict.fromkeys(each.id for each in before))
    return waits


def jobs_for(
    plan: Plan, waits: Mapping[str, list[str]], resources: Mapping[str, Resources]
) -> list[Job]:
    """One new launch. Slurm gets it level by level; a machine finishes a run before the next."""
    launch, order = Launch.new(plan.root.path), list(waits)
    if plan.launcher.kind == "slurm":
        order = [key for key in TopologicalSorter(waits).static_order() if key in waits]
    mirrors = defaultdict(list)
    for run in plan.runs:
        if keys := [stage.id for stage in run.stages if stage.id in waits]:
            mirror = mirror_of(plan, run)
            for key in keys:
                mirrors[key].append(mirror)
    logs = Path(plan.launcher.log_folder or launch.folder.parent).absolute() / launch.folder.name
    return [
        Job(
            launch,
            number,
            plan.name,
            plan.root,
            plan.stages[key],
            resources[key],
            waits[key],
            mirrors[key][0].record["label"] if mirrors[key] else plan.name,
            mirrors[key],
            logs / str(number) / "job.log",
        )
        for number, key in enumerate(order)
    ]


def save_jobs(jobs: list[Job]) -> None:
    with atomically(jobs[0].launch.folder / _JOBS) as scratch:
        scratch.write_bytes(pickle.dumps(jobs))


def load_jobs(launch: Path) -> list[Job]:
    return pickle.loads((launch / _JOBS).read_bytes())
