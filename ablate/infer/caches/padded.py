"""The plain cache: every row is copied into one buffer, and padding is masked."""

from collections.abc import Sequence
from typing import ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor

from ablate.infer.caches.contract import Row
from ablate.infer.prefill import joined, token_count
from ablate.infer.quantise import Codec
from ablate.model.layers import uses_plain_blas
from ablate.model.projections import Memory


class PaddedCache:
    """Rows are aligned at their ends, so each step writes one column. A window is a ring."""

    reads_in_place: ClassVar[bool] = False

    def __init__(self, rows: Sequence[Row], steps: int, window: int | None, codec: Codec) -> None:
        counts = [token_count(row.segments) for row in rows]
        self._codec, self._written = codec, max(counts)
        self._capacity = min(self._written + steps, window or self._written + steps)
        like = rows[0].segments[0]
        self.buffers = [_buffer(tensor, len(rows), self._capacity) for tensor in like]
        self._visible = like[0].new_zeros(len(rows), 1, 1, self._capacity, dtype=torch.bool)
        self._is_padded = min(counts) < self._written
        for place, (row, count) in enumerate(zip(rows, counts, strict=True)):
            columns = slice(self._written - count, self._written)
            self._visible[place, ..., columns] = True
            for buffer, tensor in zip(self.buffers, joined(row.segments), strict=True):
                buffer[place, :, columns] = tensor.transpose(0, 1)

    def attend(self, memory: Memory, query: Tensor, scale: float) -> Tensor:
        stored, mask = self._append(self._codec.encode(memory))
        cached = self._codec.decode(stored, query.dtype)
        keys, values = cached[0], cached[-1]
        # A group's heads act as several queries of one head, which reads the cache once.
        folded = query.unflatten(1, (keys.shape[1], -1))
        return _attend(folded, keys, values, mask, scale).flatten(1, 2)

    def _append(self, stored: Memory) -> tuple[Memory, Tensor | None]:
        """Returns (rows, heads, columns, dim) views and their mask."""
        column = self._written % self._capacity
        self._written += 1
        for buffer, tensor in zip(self.buffers, stored, strict=True):
            buffer[:, :, column] = tensor
        views = tuple(buffer[:, :, : self._written] for buffer in self.buffers)
        if not self._is_padded:
            return views, None
        self._visible[..., column] = True
        return views, self._visible[..., : self._written]

    def keep(self, rows: list[int]) -> None:
        self.buffers = [buffer[rows] for buffer in self.buffers]
        self._visible = self._visible[rows]


def _buffer(like: Tensor, rows: int, capacity: int) -> Tensor:
    _, heads, dim = like.shape
    if uses_plain_blas(like):
        return like.new_zeros(rows, heads, dim, capacity).mT
    return like.new_zeros(rows, heads, capacity, dim)


def _attend(
    query: Tensor, keys: Tensor, values: Tensor, mask: Tensor | None, scale: float
) -> Tensor:
    if keys.stride(-1) == 1:
        return F.scaled_dot_product_attention(query, keys, values, mask, scale=scale)
    scores = (query * scale) @ keys.mT  # The cache runs along its tokens, as BLAS likes it.
    return (scores if mask is None else scores.where(mask, -torch.inf)).softmax(-1) @ values
