"""Hold back the signals that end a job until the step is finished and saved."""

import signal
import threading
from types import TracebackType
from typing import Any, Self

# Ctrl-C, Slurm's preemption, and submitit's warning of preemption or the time limit.
_ENDING_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGUSR2)


class HeldSignals:
    def __init__(self) -> None:
        self.received = 0
        self._handlers: dict[int, Any] = {}

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            self._handlers = {
                number: signal.signal(number, self._hold) for number in _ENDING_SIGNALS
            }
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None
    ) -> None:
        for number, handler in self._handlers.items():
            signal.signal(number, handler)
        if self.received and error is None:
            signal.raise_signal(self.received)

    def _hold(self, number: int, _: object) -> None:
        if number == self.received == signal.SIGINT:
            raise KeyboardInterrupt
        # Slurm may send both; only submitit's leads to a requeue.
        if self.received != signal.SIGUSR2:
            self.received = number

    def deliver(self, number: int) -> None:
        """Pass a signal to its usual handler, which may end the process. Then hold again."""
        if self.received == signal.SIGUSR2:
            number = self.received
        self.received = 0
        signal.signal(number, self._handlers[number])
        signal.raise_signal(number)
        signal.signal(number, self._hold)
