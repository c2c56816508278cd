"""Divide a study's outstanding stages into jobs that never wait for each other."""

import pickle
from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path

from ablate.study.plan.stages import Stage, Training
from ablate.study.plan.study import Study
from ablate.study.store.root import BUSY, SETTLED, RunRoot, Status
from ablate.study.tracking.mirror import Mirror, mirror_of
from ablate.train.config import Runtime

STOP = "stop"
"""A file in the launch's folder. Jobs that find it do not begin."""


@dataclass(frozen=True)
class Job:
    root: RunRoot
    data_root: Path
    runtime: Runtime
    stages: list[Stage]
    """Parents first."""
    labels: dict[str, str]
    mirrors: list[Mirror]

    def save(self, launch: Path, number: int) -> None:
        """What a queued job will run is fixed here, whatever happens to the study's files."""
        job_file(launch, number).write_bytes(pickle.dumps(self))


def job_file(launch: Path, number: int) -> Path:
    return launch / f"job-{number}.pickle"


def launchable(
    study: Study, statuses: Mapping[str, Status], given_up: Collection[str]
) -> list[str]:
    """The stages that are not done or in hand, and whose parents are done or launchable too."""
    ready: dict[str, None] = {}
    for key, parent in study.parents.items():
        has_parent = parent is None or parent in ready or statuses[parent].state == "done"
        if has_parent and key not in given_up and statuses[key].state not in (*SETTLED, *BUSY):
            ready[key] = None
    return list(ready)


def plan_jobs(study: Study, stage_ids: Collection[str], runtime: Runtime) -> list[Job]:
    """A job holds a stage and all that follows from it, so a shared stage runs once."""
    ancestors: dict[str, Stage] = {}
    groups = defaultdict(list)
    for key in stage_ids:
        stage = study.stages[key]
        first = ancestors[key] = ancestors.get(study.parents[key] or "", stage)
        groups[first.trajectory if isinstance(first, Training) else first.id].append(stage)
    runs_of = defaultdict(list)
    for run in study.runs:
        for stage in run.stages:
            runs_of[stage.id].append(run)
    jobs = []
    for stages in groups.values():
        # An earlier stop of one pretraining goes first, and the later ones train on from it.
        stages.sort(key=lambda stage: getattr(ancestors[stage.id], "stop_step", 0))
        trained = {
            run.label: run for s in stages if isinstance(s, Training) for run in runs_of[s.id]
        }
        labels = {stage.id: runs_of[stage.id][0].label for stage in stages}
        mirrors = [mirror_of(study, run) for run in trained.values()]
        jobs.append(Job(study.root, study.inputs.data_root, runtime, stages, labels, mirrors))
    return jobs
