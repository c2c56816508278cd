"""File locks that the kernel frees when their owner dies, so that none goes stale."""

import fcntl
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ablate_base.errors import require

# Mount options under which a lock holds on one node only.
_NODE_LOCAL_OPTIONS = {"nolock", "localflock", "noflock", "local_lock=all", "local_lock=flock"}


@contextmanager
def locked(path: Path, patience: float | None = None) -> Iterator[bool]:
    """Yield whether the lock was won within `patience` seconds. None waits for ever."""
    path.parent.mkdir(parents=True, exist_ok=True)
    deadline = None if patience is None else time.monotonic() + patience
    with path.open("a") as file:
        while not (is_won := _try_lock(file.fileno(), fcntl.LOCK_EX)):
            if deadline is not None and time.monotonic() >= deadline:
                break
            time.sleep(0.05)
        yield is_won


def is_locked(path: Path) -> bool:
    """It takes a shared lock for a moment, which is why a real owner needs some patience."""
    try:
        with path.open() as file:
            return not _try_lock(file.fileno(), fcntl.LOCK_SH)
    except FileNotFoundError:
        return False


def _try_lock(descriptor: int, kind: int) -> bool:
    try:
        fcntl.flock(descriptor, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def require_shared_locks(folder: Path, mounts: Path = Path("/proc/mounts")) -> None:
    entries = [line.split() for line in mounts.read_text().splitlines()]
    holders = [entry for entry in entries if folder.resolve().is_relative_to(entry[1])]
    _, mount, _, options, *_ = max(reversed(holders), key=lambda entry: len(entry[1]))
    local = _NODE_LOCAL_OPTIONS & set(options.split(","))
    require(
        not local,
        f"{mount} is mounted with {', '.join(local)}, so jobs on two nodes could write one stage "
        "at once; put `root` on a file system with shared locks",
    )
