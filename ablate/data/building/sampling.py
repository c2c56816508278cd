"""Which documents `max_tokens` keeps: those of the lowest ranks, found in a few rounds.

A rank is a part's group in its high bits, and in the rest a random number. A round tokenises a
range of ranks, and its count says how far the next must go.
"""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import count
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

GROUP_RANKS = 1 << 40
GROUP_PARTS = 1024
"""A larger source is sampled this many random parts at a time, so that not all of it is read."""
_MOST_GROWTH = 8
_MARGIN = 1.02

Keys = NDArray[np.uint64]


class Round(NamedTuple):
    start: int
    stop: int


@dataclass(frozen=True)
class Sampling:
    groups: list[int]
    """Of each part."""
    takes_shards: bool
    """A remote shard is taken from its start, since reading it whole is what costs."""

    @classmethod
    def of(cls, parts: int, takes_shards: bool) -> "Sampling":
        # Shards are often sorted by topic, so they are taken in a fixed random order.
        places = np.argsort(np.argsort(np.random.PCG64(0).random_raw(parts)))
        return cls((places if takes_shards else places // GROUP_PARTS).tolist(), takes_shards)

    @property
    def end(self) -> int:
        return (max(self.groups) + 1) * GROUP_RANKS

    def parts_in(self, ranks: Round) -> list[int]:
        first, last = ranks.start // GROUP_RANKS, (ranks.stop - 1) // GROUP_RANKS
        return [part for part, group in enumerate(self.groups) if first <= group <= last]

    def first_round(self, share: float) -> Round:
        """`share` is of the source, and should err on the low side."""
        return self._up_to(0, share * self.end)

    def next_round(self, last: Round, tokens: int, wanted: int) -> Round | None:
        """`tokens` is what all rounds so far have given."""
        if tokens >= wanted or last.stop == self.end:
            return None
        return self._up_to(
            last.stop, last.stop * min(_MARGIN * wanted / max(tokens, 1), _MOST_GROWTH)
        )

    def _up_to(self, start: int, stop: float) -> Round:
        step = GROUP_RANKS if self.takes_shards else 1
        return Round(start, min(max(math.ceil(stop / step) * step, start + step), self.end))


def ranks_of(part: int, group: int, in_order: bool) -> Iterator[int]:
    """Of a part's documents, without end."""
    if in_order:
        yield from count(group * GROUP_RANKS)
    generator = np.random.PCG64([1, part])
    while True:
        yield from (group * GROUP_RANKS + generator.random_raw(1024) % GROUP_RANKS).tolist()


def crossing(
    weighted: Callable[[], Iterable[tuple[Keys, NDArray[np.int64]]]], budget: float
) -> tuple[int, float, float] | None:
    """The key at which the weights' running sum passes `budget`, the sum below it, and its weight.

    It is found 16 bits at a time, so that the keys need not fit in memory. None if all fit.
    """
    key, below = 0, 0.0
    for shift in (48, 32, 16, 0):
        sums = np.zeros(1 << 16)
        for keys, weights in weighted():
            is_inside = keys >> shift >> 16 == key
            np.add.at(sums, (keys[is_inside] >> shift & 0xFFFF).astype(int), weights[is_inside])
        totals = below + sums.cumsum()
        if (digit := int(totals.searchsorted(budget, side="right"))) == len(totals):
            return None
        key, below = key << 16 | digit, totals[digit] - sums[digit]
    return key, below, sums[digit]
