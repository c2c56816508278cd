"""The run root: where stages are stored, and what state each is in. Imports quickly."""

import shlex
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple

from ablate.study.store.locks import is_locked
from ablate.study.store.slurm_queue import queued_jobs
from ablate_base.errors import require
from ablate_base.files import read_record

State = Literal["done", "diverged", "skipped", "running", "queued", "failed", "dead", "pending"]
SETTLED = ("done", "diverged", "skipped")
BUSY = ("running", "queued")

STUDY = "study.json"
RESULT = "result.json"
ATTEMPT = "attempt.json"
PROGRESS = "progress.json"
METRICS = "metrics.jsonl"
MODEL = "model"
CHECKPOINTS = "checkpoints"
LAUNCH = "launch.json"
LOCK = "lock"


class Status(NamedTuple):
    state: State
    reason: str | None = None
    log: str | None = None


class _Assignment(NamedTuple):
    launch: str
    is_live: bool
    lost_job_log: str | None
    """Set if a Slurm job should have begun with this stage, and has left the queue."""


def shown_path(path: Path | str) -> str:
    """Relative to the working folder, if it lies there."""
    path = Path(path)
    return str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)


@dataclass(frozen=True)
class RunRoot:
    path: Path

    @property
    def shown(self) -> str:
        return shlex.quote(shown_path(self.path))

    def stage(self, stage_id: str) -> Path:
        return self.path / "stages" / stage_id

    @property
    def launches(self) -> Path:
        return self.path / "launches"

    def has_study(self) -> bool:
        return (self.path / STUDY).exists()

    def study(self) -> dict[str, Any]:
        require(self.has_study(), f"{self.path} is not a run root: it has no {STUDY}")
        return read_record(self.path / STUDY)

    def has_begun(self, stage_id: str) -> bool:
        return self.stage(stage_id).exists()

    def has_result(self, stage_id: str) -> bool:
        return (self.stage(stage_id) / RESULT).exists()

    def read(self, stage_id: str, name: str) -> dict[str, Any]:
        """A stage's record, or nothing if it has not been written."""
        try:
            return read_record(self.stage(stage_id) / name)
        except FileNotFoundError:
            return {}

    def statuses(self, parents: Mapping[str, str | None]) -> dict[str, Status]:
        """`parents` lists each stage after its parent."""
        unfinished = {key for key in parents if not self.has_result(key)}
        assignments = self._assignments(unfinished)
        statuses: dict[str, Status] = {}
        for key, parent in parents.items():
            parent_state = statuses[parent].state if parent else "done"
            statuses[key] = self._status(key, parent_state, assignments.get(key))
        return statuses

    def _status(self, key: str, parent_state: State, assignment: _Assignment | None) -> Status:
        # In this order, a stage that finishes meanwhile is never taken for dead.
        is_running = is_locked(self.stage(key) / LOCK)
        result, attempt = self.read(key, RESULT), self.read(key, ATTEMPT)
        log = attempt.get("log") and str(self.path / attempt["log"])
        if result:
            return Status(result["state"], result.get("reason"), log)
        if is_running:
            return Status("running", None, log)
        if parent_state in ("diverged", "skipped"):
            return Status("skipped", "an earlier stage diverged")
        is_current = not assignment or attempt.get("launch", "") >= assignment.launch
        if attempt.get("error") and is_current:
            return Status("failed", attempt["error"], log)
        if assignment and assignment.is_live and parent_state in ("done", *BUSY):
            return Status("queued")
        if attempt and is_current:
            saved = max(self.stage(key).glob(f"{CHECKPOINTS}/step-*[0-9]"), default=None)
            point = f"step {int(saved.name.removeprefix('step-'))}" if saved else "what it stored"
            return Status("dead", f"stopped or killed; running again goes on from {point}", log)
        if assignment and assignment.lost_job_log:
            return Status("dead", "its job ended before it began", assignment.lost_job_log)
        return Status("pending")

    def _assignments(self, stage_ids: set[str]) -> dict[str, _Assignment]:
        """The newest launch of each of these stages."""
        assignments: dict[str, _Assignment] = {}
        for path in sorted(self.launches.glob(f"*/{LAUNCH}"), reverse=True):
            if len(assignments) == len(stage_ids):
                break
            is_attended = is_locked(path.parent / LOCK)
            launch = read_record(path)
            wanted = stage_ids - assignments.keys()
            jobs = [job for job in launch["jobs"] if wanted.intersection(job["stages"])]
            queue = queued_jobs(launch["user"]) if any(job["slurm_id"] for job in jobs) else set()
            for job in jobs:
                slurm_id = job["slurm_id"]
                is_live = (queue is None or slurm_id in queue) if slurm_id else is_attended
                for key in wanted.intersection(job["stages"]):
                    is_lost = slurm_id and not is_live and key == job["stages"][0]
                    assignments[key] = _Assignment(
                        path.parent.name, is_live, job["log"] if is_lost else None
                    )
        return assignments
