"""Batched greedy decoding over a preallocated cache."""

from collections.abc import Callable, Iterator, Sequence

import torch
from torch import Tensor

from ablate.infer.prefill import Context, joined, token_count
from ablate.infer.quantise import Codec
from ablate.model.decoder import Decoder
from ablate.model.layers import project, uses_plain_blas
from ablate.model.projections import Memory


def _buffer(like: Tensor, rows: int, capacity: int) -> Tensor:
    _, heads, dim = like.shape
    if uses_plain_blas(like):
        return like.new_zeros(rows, heads, dim, capacity).mT
    return like.new_zeros(rows, heads, capacity, dim)


class LayerCache:
    """Rows are aligned at their ends, so each step writes one column. A window is a ring."""

    def __init__(self, rows: Sequence[Sequence[Memory]], steps: int, window: int | None) -> None:
        counts = [token_count(segments) for segments in rows]
        self._written = max(counts)
        self._capacity = min(self._written + steps, window or self._written + steps)
        like = rows[0][0]
        self.buffers = [_buffer(tensor, len(rows), self._capacity) for tensor in like]
        self._visible = like[0].new_zeros(len(rows), 1, 1, self._capacity, dtype=torch.bool)
        self._is_padded = min(counts) < self._written
        for row, (segments, count) in enumerate(zip(rows, counts, strict=True)):
            columns = slice(self._written - count, self._written)
            self._visible[row, ..., columns] = True
            for buffer, tensor in zip(self.buffers, joined(segments), strict=True):
                buffer[row, :, columns] = tensor.transpose(0, 1)

    def append(self, memory: Memory) -> tuple[Memory, Tensor | None]:
        """Add a token to each row. Returns (rows, heads, columns, dim) views and their mask."""
        column = self._written % self._capacity
        self._written += 1
        for buffer, tensor in zip(self.buffers, memory, strict=True):
            buffer[:, :, column] = tensor
        views = tuple(buffer[:, :, : self._written] for buffer in self.buffers)
        if not self._is_padded:
            return views, None
        self._visible[..., column] = True
        return views, self._visible[..., : self._written]

    def keep(self, rows: Tensor) -> None:
        self.buffers = [buffer[rows] for buffer in self.buffers]
        self._visible = self._visible[rows]


class DecodeBatch:
    def __init__(
        self, model: Decoder, contexts: Sequence[Context], steps: int, codec: Codec
    ) -> None:
        self._model, self._codec = model, codec
        self._positions = torch.tensor(
            [context.length for context in contexts], device=model.output_weight.device
        )
        self.caches = [
            LayerCache([context.layers[layer] for context in contexts], steps, spec.window)
            for layer, spec in enumerate(model.config.layer_specs)
        ]

    def step(self, tokens: Tensor) -> Tensor:
        """Feed one token to each row, and return the final states."""
        x = self._model.embedding(tokens)
        rotations = self._model.rotations(self._positions)
        for (block, _), by, cache in zip(self._model.layers(), rotations, self.caches, strict=True):
            normed = block.attention_input(x)
            stored, mask = cache.append(self._codec.encode(block.attention.memory(normed, by)))
            memory = self._codec.decode(stored, x.dtype)
            attended = block.attention.decode(block.attention.queries(normed, by), memory, mask)
            x = block.after_attention(x, attended)
        self._positions += 1
        return self._model.final_norm(x)

    def keep(self, rows: Tensor) -> None:
        self._positions = self._positions[rows]
        for cache in self.caches:
            cache.keep(rows)


def generate(
    model: Decoder,
    codec: Codec,
    contexts: Sequence[Context],
    states: Tensor,
    new_tokens: int,
    is_finished: Callable[[list[int]], bool],
) -> Iterator[tuple[int, list[int]]]:
    """Yield (row, tokens) as each row ends. `states` are the final states of the contexts."""
    outputs: list[list[int]] = [[] for _ in contexts]
    rows, active = list(range(len(contexts))), set(range(len(contexts)))
    batch = None
    while True:
        tokens = project(states, model.output_weight).argmax(1)
        for row, token in zip(rows, tokens.tolist(), strict=True):
            if row in active:
                outputs[row].append(token)
                if len(outputs[row]) == new_tokens or is_finished(outputs[row]):
                    active.remove(row)
                    yield row, outputs[row]
        if not active:
            return
        batch = batch or DecodeBatch(model, contexts, new_tokens - 1, codec)
        if 2 * len(active) <= len(rows):  # Dropping rows copies the cache, so wait until it pays.
            places = torch.tensor([place for place, row in enumerate(rows) if row in active])
            batch.keep(places)
            tokens, rows = tokens[places], sorted(active)
        states = batch.step(tokens)
