"""Locks that hold across nodes on any shared file system, and that a dead owner does not keep.

`flock` settles a lock on one node, and the kernel frees it at once when its owner dies. On GPFS and
BeeGFS it may reach no further, so an owner also keeps a claim file fresh for other nodes to see.
"""

import errno
import fcntl
import math
import random
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ablate_base.errors import require

_HEARTBEAT_SECONDS = 10
_LAPSE_SECONDS = 120
_JITTER = random.SystemRandom()


@contextmanager
def locked(path: Path, patience: float = math.inf) -> Iterator[bool]:
    """Yield whether the lock was won within `patience` seconds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    deadline = time.monotonic() + patience
    with path.open("a") as file:
        while not (_try_flock(file.fileno(), fcntl.LOCK_EX) and _try_claim(path)):
            fcntl.flock(file.fileno(), fcntl.LOCK_UN)
            if time.monotonic() >= deadline:
                break
            time.sleep(_JITTER.uniform(0.02, 0.1))
        else:
            with _kept_fresh(_own_claim(path)):
                yield True
            return
    yield False


def is_locked(path: Path) -> bool:
    """It takes a shared lock for a moment, which is why a real owner needs some patience."""
    try:
        with path.open() as file:
            if not _try_flock(file.fileno(), fcntl.LOCK_SH):
                return True
    except FileNotFoundError:
        return False
    return _is_claimed_elsewhere(path, time.time())


def _try_flock(descriptor: int, kind: int) -> bool:
    try:
        fcntl.flock(descriptor, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    except OSError as error:
        require(
            error.errno != errno.ENOSYS,
            "this file system has no flock; put `root` and `data_root` on another, or mount it "
            "with flock or localflock",
        )
        raise
    return True


def _own_claim(path: Path) -> Path:
    return path.with_name(f"{path.name}@{socket.gethostname()}")


def _try_claim(path: Path) -> bool:
    """Each node claims before it looks, so two can both give way but never both win."""
    claim = _own_claim(path)
    claim.touch()
    if _is_claimed_elsewhere(path, claim.stat().st_mtime):  # By the file server's clock.
        claim.unlink()
        return False
    return True


def _is_claimed_elsewhere(path: Path, now: float) -> bool:
    for claim in set(path.parent.glob(f"{path.name}@*")) - {_own_claim(path)}:
        with suppress(FileNotFoundError):
            if now - claim.stat().st_mtime < _LAPSE_SECONDS:
                return True
    return False


@contextmanager
def _kept_fresh(claim: Path) -> Iterator[None]:
    is_over = threading.Event()

    def beat() -> None:
        while not is_over.wait(_HEARTBEAT_SECONDS):
            with suppress(OSError):  # A short outage must not end the heartbeat.
                claim.touch()

    heart = threading.Thread(target=beat, daemon=True)
    heart.start()
    try:
        yield
    finally:
        is_over.set()
        heart.join()
        claim.unlink(missing_ok=True)
