"""A launch is a set of jobs that one command handed out. Its record says who holds which stage."""

import getpass
import uuid
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cache
from pathlib import Path
from typing import NamedTuple, Self

from ablate.study.store.locks import is_locked
from ablate.study.store.root import LOCK
from ablate.study.store.slurm_queue import queued_jobs
from ablate_base.errors import DamagedError
from ablate_base.files import Json, read_record, write_record

_RECORD = "launch.json"


@dataclass(frozen=True)
class Launch:
    folder: Path

    @classmethod
    def new(cls, root: Path) -> Self:
        name = f"{datetime.now(UTC):%Y%m%d-%H%M%S-%f}-{uuid.uuid4().hex[:4]}"
        return cls(root / "launches" / name)

    @property
    def lock(self) -> Path:
        """Held while a command submits the jobs, or runs them on its own machine."""
        return self.folder / LOCK

    @property
    def stop_file(self) -> Path:
        """Jobs that find it save their work and end."""
        return self.folder / "stop"

    def read(self) -> Json:
        return read_record(self.folder / _RECORD)

    def write(self, jobs: list[Json]) -> None:
        write_record(self.folder / _RECORD, {"user": getpass.getuser(), "jobs": jobs})


class Assignment(NamedTuple):
    launch: Launch
    job: Json
    """Its `stages`, the stages that it `waits` for, its `slurm_id` and its `log`."""
    is_live: bool
    queue_reason: str | None


def assignments(root: Path, stage_ids: Collection[str] | None = None) -> dict[str, Assignment]:
    """The newest job of each of these stages, or of every stage."""
    found: dict[str, Assignment] = {}
    queue_of = cache(queued_jobs)
    for launch, is_attended, record in _newest_first(root):
        if stage_ids is not None and len(found) == len(stage_ids):
            break
        wanted = [
            (key, job)
            for job in record["jobs"]
            for key in job["stages"]
            if key not in found and (stage_ids is None or key in stage_ids)
        ]
        submitted = [job["slurm_id"] for job in record["jobs"] if job["slurm_id"]]
        queue = queue_of(record["user"]) if wanted and submitted else {}
        queue = dict.fromkeys(submitted) if queue is None else queue
        # Jobs past Slurm's submission limit are submitted by those that end before them.
        goes_on = is_attended or not queue.keys().isdisjoint(submitted)
        goes_on = goes_on and not launch.stop_file.exists()
        for key, job in wanted:
            is_live = job["slurm_id"] in queue if job["slurm_id"] else goes_on
            found[key] = Assignment(launch, job, is_live, queue.get(job["slurm_id"]))
    return found


def _newest_first(root: Path) -> Iterator[tuple[Launch, bool, Json]]:
    for path in sorted(root.glob(f"launches/*/{_RECORD}"), reverse=True):
        launch = Launch(path.parent)
        with suppress(DamagedError):  # Its running stages still hold their own locks.
            yield launch, is_locked(launch.lock), launch.read()
