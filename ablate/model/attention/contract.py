"""What every attention kernel computes."""

from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from typing import Protocol, Self

import torch
from torch import Tensor


@dataclass(frozen=True)
class Spans:
    """How packed tokens divide into documents that cannot see each other.

    A document may have more keys than queries: its queries are then its last tokens.
    """

    query_lengths: tuple[int, ...]
    key_lengths: tuple[int, ...]
    device: torch.device

    @classmethod
    def of(cls, lengths: tuple[int, ...], device: torch.device) -> Self:
        return cls(lengths, lengths, device)

    @cached_property
    def query_offsets(self) -> Tensor:
        return self._offsets(self.query_lengths)

    @cached_property
    def key_offsets(self) -> Tensor:
        return self._offsets(self.key_lengths)

    def _offsets(self, lengths: tuple[int, ...]) -> Tensor:
        return torch.tensor([0, *accumulate(lengths)], dtype=torch.int32, device=self.device)


class Kernel(Protocol):
    def __call__(
        self, query: Tensor, key: Tensor, value: Tensor, spans: Spans, window: int | None
    ) -> Tensor:
        """Causal attention within each document, scaled by 1 / sqrt(dim).

        Tensors are (tokens, heads, dim); consecutive query heads share a key head. A query sees
        `window` keys including its own. Hidden pairs are skipped, not computed and masked.
        """
