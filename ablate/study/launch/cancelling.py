"""Stop every job of a root, on Slurm or on any machine."""

import time
from pathlib import Path

from ablate.study.launch import slurm
from ablate.study.store.launches import assignments
from ablate.study.store.locks import is_locked, locked
from ablate.study.store.root import LOCK
from ablate_base.files import atomically

_CANCELLED = "cancelled"


def last_cancellation(root: Path) -> str | None:
    """A command that sees this change stops too, where it would have taken over the stages."""
    return (root / _CANCELLED).read_text() if (root / _CANCELLED).exists() else None


def cancel(root: Path, patience: float) -> tuple[int, bool]:
    """Running jobs get `patience` seconds to save. Returns the jobs, and whether all have ended."""
    with locked(root / LOCK):
        with atomically(root / _CANCELLED) as scratch:
            scratch.write_text(str(time.time_ns()))
        # Ranks and workers can outlive the command that started them.
        jobs = {root / "stages" / key / LOCK: job for key, job in assignments(root).items()}
        live = {lock: job.launch for lock, job in jobs.items() if job.is_live or is_locked(lock)}
        for launch in set(live.values()):
            launch.stop_file.touch()
        locks = {*filter(is_locked, live), *(launch.lock for launch in live.values())}
        slurm.cancel(_slurm_ids(root), "--state=PENDING")
    deadline = time.monotonic() + patience
    while (_slurm_ids(root) or any(map(is_locked, locks))) and time.monotonic() < deadline:
        time.sleep(0.5)
    slurm.cancel(overdue := _slurm_ids(root))
    return len(live), bool(overdue) or not any(map(is_locked, locks))


def _slurm_ids(root: Path) -> list[str]:
    return [
        e.job["slurm_id"] for e in assignments(root).values() if e.is_live and e.job["slurm_id"]
    ]
