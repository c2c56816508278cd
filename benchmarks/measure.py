"""Time two implementations of one job in turn."""

import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

from ablate.model.devices import compute_dtype

Row = dict[str, Any]
# Past this, warming up is lost in the noise, and repeating the peer would take most of an hour.
_LONG_SECONDS = 60


@dataclass(frozen=True)
class Options:
    device: torch.device
    repeats: int
    compile: bool
    kernel: Any = "auto"

    @property
    def dtype(self) -> torch.dtype:
        return compute_dtype("bf16", self.device)


def timed(work: Callable[[], Any]) -> tuple[float, Any]:
    start = time.perf_counter()
    result = work()
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    return time.perf_counter() - start, result


def command_seconds(*arguments: object) -> float:
    """Of a Python module, start-up included."""
    command = [sys.executable, "-m", *map(str, arguments)]
    return timed(lambda: subprocess.run(command, check=True, stdout=subprocess.DEVNULL))[0]


def race(
    ours: Callable[[], Any],
    peer: Callable[[], Any],
    compare: Callable[[Any, Any], Row],
    options: Options,
) -> Row:
    """The first calls warm up and compile. `compare` raises if their results differ."""
    (our_first, our_result), (peer_first, peer_result) = timed(ours), timed(peer)
    agreement = compare(our_result, peer_result)
    is_timed_once = peer_first > _LONG_SECONDS and not options.compile
    rounds = [
        (timed(ours)[0], peer_first if is_timed_once else timed(peer)[0])
        for _ in range(options.repeats)
    ]
    row = ratio_row(*map(statistics.median, zip(*rounds, strict=True)), "s")
    return row | {"ours_first": our_first, "peer_first": peer_first, **agreement}


def ratio_row(ours: float, peer: float, unit: str) -> Row:
    return {"ratio": peer / ours, "ours": ours, "peer": peer, "unit": unit}
