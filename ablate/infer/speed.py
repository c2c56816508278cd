"""Time prefill and decoding for one sequence."""

import statistics
import time
from itertools import pairwise

from ablate.infer.engine import Engine
from ablate.infer.fallback import TransformersEngine

_DECODED_TOKENS = 16
_REPEATS = 3


def measured_speed(engine: Engine | TransformersEngine, length: int) -> dict[str, float]:
    """Medians, so that the first pass's warm-up does not count."""
    decoded = min(_DECODED_TOKENS, length // 2)
    prompt = [position % 256 for position in range(length - decoded)]
    prefills, steps, times = [], [], []

    def note_time(_: list[int]) -> bool:
        times.append(time.perf_counter())
        return False

    for _ in range(_REPEATS):
        times[:] = [time.perf_counter()]
        list(engine.complete([prompt], [[]], decoded, note_time))
        prefill, *later = (end - start for start, end in pairwise(times))
        prefills.append(prefill)
        steps += later
    return {
        "prefill_tokens_per_second": len(prompt) / statistics.median(prefills),
        "decode_tokens_per_second": 1 / statistics.median(steps),
    }
