"""The order in which an ingredient's documents are trained on, in little memory at any size."""

from collections.abc import Iterator, Sequence
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from ablate.data.config import Ingredient
from ablate.data.store import Entries, Flags, Integers, TokenStore
from ablate_base.errors import UsageError

BUCKET_DOCUMENTS = 1 << 21


def fitting(entries: Entries, part: Ingredient, held_out: bool = False) -> Flags:
    chosen = entries.held_out if held_out else entries.trained
    if part.min_length:
        chosen = chosen & (entries.lengths >= part.min_length)
    return chosen & (entries.lengths <= part.max_length) if part.max_length else chosen


def no_documents(store: TokenStore, part: Ingredient) -> UsageError:
    longest = max(each.lengths.max(initial=0, where=each.trained) for each in store.entries())
    return UsageError(
        f"{part.label} leaves no training document (the longest has {longest:,} tokens); widen "
        "min_length and max_length"
    )


class Stream:
    """Its documents end to end, sorted in each epoch by fresh random ranks.

    Only one bucket of ranks is ever sorted. Finding it takes a pass over the store's index.
    """

    def __init__(self, store: TokenStore, part: Ingredient, seed: Sequence[int]) -> None:
        self._store, self._part, self._seed = store, part, seed
        self._bits = max(1, (store.size // BUCKET_DOCUMENTS).bit_length())
        # A row overlaps the next by a token, so reading may step back over a bucket's edge.
        self._bucket, self._bucket_ends = lru_cache(2)(self._sorted), lru_cache(2)(self._summed)
        if not (tokens := int(self._bucket_ends(0)[-1])):
            raise no_documents(store, part)
        self._epoch_tokens = tokens

    def pieces(self, start: int, count: int) -> Iterator[tuple[Integers, Flags]]:
        """`count` tokens from `start`, one piece for each document."""
        while count:
            epoch, offset = divmod(start, self._epoch_tokens)
            bucket = int(self._bucket_ends(epoch).searchsorted(offset, side="right"))
            stops, ends = self._bucket(epoch, bucket)
            index = ends.searchsorted(offset, side="right")
            left = int(ends[index]) - offset
            first, taken = int(stops[index]) - left, min(left, count)
            yield self._store.read(first, first + taken)
            start, count = start + taken, count - taken

    def _ranked(self, epoch: int) -> Iterator[tuple[Entries, Flags, NDArray[np.uint64]]]:
        # NumPy keeps raw bit streams fixed across releases; it does not promise that of shuffles.
        generator = np.random.PCG64([*self._seed, epoch])
        for entries in self._store.entries():
            chosen = fitting(entries, self._part)
            yield entries, chosen, generator.random_raw(np.count_nonzero(chosen))

    def _buckets_of(self, ranks: NDArray[np.uint64]) -> Integers:
        return (ranks >> np.uint64(64 - self._bits)).view(np.int64)

    def _summed(self, epoch: int) -> Integers:
        """Where in the epoch each bucket ends."""
        tokens = np.zeros(1 << self._bits, np.int64)
        for entries, chosen, ranks in self._ranked(epoch):
            np.add.at(tokens, self._buckets_of(ranks), entries.lengths[chosen])
        return tokens.cumsum()

    def _sorted(self, epoch: int, bucket: int) -> tuple[Integers, Integers]:
        """Where each of its documents ends: in the store, and in the epoch."""
        found = []
        for entries, chosen, ranks in self._ranked(epoch):
            inside = np.flatnonzero(self._buckets_of(ranks) == bucket)
            places = np.flatnonzero(chosen)[inside]
            found.append((ranks[inside], entries.starts[places], entries.lengths[places]))
        ranks, starts, lengths = map(np.concatenate, zip(*found, strict=True))
        order = np.argsort(ranks, kind="stable")
        before = self._bucket_ends(epoch)[bucket] - lengths.sum()
        return (starts + lengths)[order], before + lengths[order].cumsum()
