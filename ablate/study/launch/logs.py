"""Show or keep our own progress lines, and leave the caller's logging as it was."""

import logging
import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

_PACKAGES = ("ablate", "evals", "analysis")
_FORMAT = logging.Formatter("%(asctime)s %(message)s", "%H:%M:%S")
_LOCK = threading.Lock()
_lowered: Counter[str] = Counter()


def log_to_terminal() -> None:
    """For a process of our own."""
    handler = logging.StreamHandler()
    handler.setFormatter(_FORMAT)
    logging.basicConfig(handlers=[handler], level="WARNING", force=True)
    for package in _PACKAGES:
        logging.getLogger(package).setLevel("INFO")


@contextmanager
def showing_progress() -> Iterator[None]:
    """On stderr, unless the caller has set up logging."""
    if logging.getLogger("ablate").handlers or logging.getLogger().handlers:
        yield
    else:
        with _copied_to(logging.StreamHandler()):
            yield


@contextmanager
def logged_to(path: Path) -> Iterator[None]:
    path.parent.mkdir(parents=True, exist_ok=True)
    with _copied_to(logging.FileHandler(path, encoding="utf-8")):
        yield


@contextmanager
def _copied_to(handler: logging.Handler) -> Iterator[None]:
    """This thread's lines alone. A level that the caller has set stays."""
    thread, loggers = threading.get_ident(), list(map(logging.getLogger, _PACKAGES))
    handler.setFormatter(_FORMAT)
    handler.addFilter(lambda record: record.thread == thread)
    with _LOCK:
        lowered = [each for each in loggers if not each.level or _lowered[each.name]]
        for logger in lowered:
            _lowered[logger.name] += 1
            logger.setLevel(min(logging.INFO, logger.getEffectiveLevel()))
        for logger in loggers:
            logger.addHandler(handler)
    try:
        yield
    finally:
        with _LOCK:
            for logger in loggers:
                logger.removeHandler(handler)
            for logger in lowered:
                _lowered[logger.name] -= 1
                if not _lowered[logger.name]:
                    logger.setLevel(logging.NOTSET)
        handler.close()
