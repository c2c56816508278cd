"""Ask jobs to stop. A job looks between steps or items, saves, and ends."""

import logging
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

log = logging.getLogger(__name__)

# Ctrl-C, a closed terminal, Slurm's cancelling or preempting, and its warning of the time limit.
_ENDING_SIGNALS = (signal.SIGINT, signal.SIGHUP, signal.SIGTERM, signal.SIGUSR2)
_LOOK_SECONDS = 0.05


class Stop:
    """True once this process has had a signal, or its launch's stop file is there."""

    def __init__(self, file: Path) -> None:
        self._file, self._next_look = file, 0.0
        self._is_requested = self._was_interrupted = False

    def __call__(self) -> bool:
        if not self._is_requested and time.monotonic() >= self._next_look:
            self._next_look = time.monotonic() + _LOOK_SECONDS
            if self._file.exists():
                self._is_requested = True
        return self._is_requested

    @contextmanager
    def listening(self, tells_jobs: bool = False) -> Iterator[None]:
        """Only the main thread can hear signals. A second Ctrl-C does not wait for a save."""

        def hear(number: int, _: object) -> None:
            if number == signal.SIGINT and self._was_interrupted:
                raise KeyboardInterrupt
            self._is_requested, self._was_interrupted = True, number == signal.SIGINT
            if tells_jobs:
                self._file.touch()
                log.warning("Stopping once each job has saved. Press Ctrl-C again to stop now")

        is_main = threading.current_thread() is threading.main_thread()
        heard = [n for n in _ENDING_SIGNALS if is_main and signal.getsignal(n) != signal.SIG_IGN]
        usual = {number: signal.signal(number, hear) for number in heard}
        try:
            yield
        finally:
            for number, handler in usual.items():
                signal.signal(number, handler)
