"""Packed batches from a weighted mixture. Row n is a pure function of the seed and n."""

import zlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from itertools import chain

import numpy as np

from ablate.data.config import Ingredient
from ablate.data.order import Stream
from ablate.data.store import Integers, TokenStore

IGNORED = -100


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


def shares(parts: Sequence[Ingredient]) -> dict[Ingredient, Fraction]:
    """Exact shares that sum to 1, without the parts that weigh nothing."""
    weights: dict[Ingredient, Fraction] = {}
    for part in parts:
        if part.weight:
            weights[part] = weights.get(part, 0) + Fraction(part.weight).limit_denominator(10**9)
    return {part: weight / sum(weights.values()) for part, weight in weights.items()}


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
        self._streams: list[tuple[Stream, Fraction]] = []
        remaining = Fraction(1)
        for index, (part, share) in enumerate(shares(parts).items()):
            seed = [zlib.crc32(stream.encode()), index]
            self._streams.append((Stream(stores[part.source], part, seed), share / remaining))
            remaining -= share

    def batch(self, rows: Iterable[int]) -> Batch:
        tokens, targets, lengths = zip(*map(self._row, rows), strict=True)
        return Batch(np.concatenate(tokens), np.concatenate(targets), tuple(chain(*lengths)))

    def _locate(self, row: int) -> tuple[Stream, int]:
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
