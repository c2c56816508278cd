"""Packed batches from a weighted mixture. Row n is a pure function of the seed and n."""

import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from itertools import chain

import numpy as np
from numpy.typing import NDArray

from ablate.data.config import Ingredient
from ablate.data.store import TokenStore
from ablate_base.errors import require

IGNORED = -100
Integers = NDArray[np.int64]


@dataclass(frozen=True)
class Batch:
    """Rows laid end to end. `lengths` divides them into spans that attend only to themselves."""

    tokens: Integers
    targets: Integers
    lengths: tuple[int, ...]

    @property
    def positions(self) -> Integers:
        starts = np.cumsum(self.lengths) - self.lengths
        return np.arange(len(self.tokens)) - np.repeat(starts, self.lengths)

    def without_targets(self) -> "Batch":
        return Batch(self.tokens, np.full_like(self.targets, IGNORED), self.lengths)

    @property
    def target_count(self) -> int:
        return int((self.targets != IGNORED).sum())


def eligible_documents(store: TokenStore, part: Ingredient, held_out: bool = False) -> Integers:
    lengths = store.document_lengths
    fits = (lengths >= (part.min_length or 0)) & (lengths <= (part.max_length or np.inf))
    documents = np.flatnonzero(fits & (store.held_out == held_out))
    require(
        held_out or len(documents),
        f"{part.label} leaves no training document (lengths run from {lengths.min():,} to "
        f"{lengths.max():,} tokens); widen min_length and max_length",
    )
    return documents


def shares(parts: Sequence[Ingredient]) -> dict[Ingredient, Fraction]:
    """Exact shares that sum to 1, without the parts that weigh nothing."""
    weights: dict[Ingredient, Fraction] = {}
    for part in parts:
        if part.weight:
            weights[part] = weights.get(part, 0) + Fraction(part.weight).limit_denominator(10**9)
    return {part: weight / sum(weights.values()) for part, weight in weights.items()}


class _Stream:
    """One ingredient's documents end to end, shuffled afresh in each epoch."""

    def __init__(self, store: TokenStore, part: Ingredient, seed: Sequence[int]) -> None:
        self._store, self._seed = store, seed
        self._documents = eligible_documents(store, part)
        self._shuffle(0)

    def _shuffle(self, epoch: int) -> None:
        # NumPy keeps raw bit streams fixed across releases; it does not promise that of shuffles.
        ranks = np.random.PCG64([*self._seed, epoch]).random_raw(len(self._documents))
        self._epoch, self._order = epoch, self._documents[np.argsort(ranks, kind="stable")]
        self._ends = np.cumsum(self._store.document_lengths[self._order])

    def pieces(self, start: int, count: int) -> Iterator[tuple[Integers, NDArray[np.bool_]]]:
        """`count` tokens from `start`, one piece for each document."""
        while count:
            epoch, offset = divmod(start, int(self._ends[-1]))
            if epoch != self._epoch:
                self._shuffle(epoch)
            index = np.searchsorted(self._ends, offset, side="right")
            left = int(self._ends[index]) - offset
            first = int(self._store.offsets[self._order[index] + 1]) - left
            taken = min(left, count)
            yield self._store.read(first, first + taken)
            start, count = start + taken, count - taken


class Mixture:
    def __init__(
        self,
        parts: Sequence[Ingredient],
        stores: Mapping[str, TokenStore],
        length: int,
        document_masking: bool,
        stream: str,
    ) -> None:
        self._length, self._document_masking = length, document_masking
        self._streams: list[tuple[_Stream, Fraction]] = []
        remaining = Fraction(1)
        for index, (part, share) in enumerate(shares(parts).items()):
            seed = [zlib.crc32(stream.encode()), index]
            self._streams.append((_Stream(stores[part.source], part, seed), share / remaining))
            remaining -= share

    def batch(self, rows: Iterable[int]) -> Batch:
        tokens, targets, lengths = zip(*map(self._row, rows), strict=True)
        return Batch(np.concatenate(tokens), np.concatenate(targets), tuple(chain(*lengths)))

    def _locate(self, row: int) -> tuple[_Stream, int]:
        """Each stream takes an evenly spaced share of the rows that earlier streams left."""
        for stream, share in self._streams:
            taken = int(row * share)
            if int((row + 1) * share) > taken:
                return stream, taken
            row -= taken
        raise AssertionError("the last stream takes every row that is left")

    def _row(self, row: int) -> tuple[Integers, Integers, tuple[int, ...]]:
        stream, index = self._locate(row)
        pieces, masks = zip(*stream.pieces(index * self._length, self._length + 1), strict=True)
        tokens = np.concatenate(pieces)
        targets = np.where(np.concatenate(masks), tokens, IGNORED)[1:]
        if not self._document_masking:
            return tokens[:-1], targets, (self._length,)
        lengths = [len(piece) for piece in pieces]
        # A document's last token cannot know how the next one starts.
        targets[np.cumsum(lengths[:-1], dtype=np.int64) - 1] = IGNORED
        lengths[-1] -= 1
        return tokens[:-1], targets, tuple(filter(None, lengths))


def validation_pieces(
    parts: Sequence[Ingredient], stores: Mapping[str, TokenStore], length: int, tokens: int
) -> Iterator[tuple[Integers, NDArray[np.bool_]]]:
    """Held-out documents cut to `length`, up to each part's share of `tokens`, never repeated."""
    for part, share in shares(parts).items():
        store, budget = stores[part.source], int(share * tokens)
        for document in eligible_documents(store, part, held_out=True):
            first, end = map(int, store.offsets[document : document + 2])
            end = min(end, first + budget)
            for start in range(first, end - 1, length):
                yield store.read(start, min(start + length, end))
            budget -= end - first
            if budget <= 1:
                break
