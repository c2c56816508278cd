"""Batched greedy decoding."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

import torch
from torch import Tensor

from ablate.infer.caches.contract import LayerCache, Row
from ablate.infer.prefill import Context
from ablate.infer.quantise import Codec
from ablate.model.decoder import Decoder
from ablate.model.layers import project


class DecodeBatch:
    def __init__(
        self,
        model: Decoder,
        contexts: Sequence[Context],
        steps: int,
        codec: Codec,
        cache: type[LayerCache],
    ) -> None:
        self._model, device = model, model.output_weight.device
        self._positions = torch.tensor([context.length for context in contexts], device=device)
        self.caches = [
            cache([Row(c.length, c.layers[layer]) for c in contexts], steps, spec.window, codec)
            for layer, spec in enumerate(model.config.layer_specs)
        ]
        self._can_replay = cache.reads_in_place and device.type == "cuda"
        self._is_warm = False
        self._replay: Callable[[Tensor], Tensor] | None = None

    def step(self, tokens: Tensor) -> Tensor:
        """Feed one token to each row, and return the final states until the next step."""
        if not (self._can_replay and self._is_warm):
            self._is_warm = True
            return self._step(tokens)
        self._replay = self._replay or _recorded(self._step, tokens)
        return self._replay(tokens)

    def _step(self, tokens: Tensor) -> Tensor:
        x = self._model.embedding(tokens)
        rotations = self._model.rotations(self._positions)
        for (block, _), by, cache in zip(self._model.layers(), rotations, self.caches, strict=True):
            query, memory = block.queries_and_memory(x, by)
            attended = block.attention.decode(query, partial(cache.attend, memory))
            x = block.after_attention(x, attended)
        self._positions += 1
        return self._model.final_norm(x)

    def keep(self, rows: list[int]) -> None:
        self._positions, self._is_warm, self._replay = self._positions[rows], False, None
        for cache in self.caches:
            cache.keep(rows)


def _recorded(step: Callable[[Tensor], Tensor], like: Tensor) -> Callable[[Tensor], Tensor]:
    """As a CUDA graph: launching a step's hundreds of kernels takes longer than running them."""
    graph, fed = torch.cuda.CUDAGraph(), torch.empty_like(like)
    with torch.cuda.graph(graph, capture_error_mode="thread_local"):
        states = step(fed)

    def replay(tokens: Tensor) -> Tensor:
        fed.copy_(tokens)
        graph.replay()
        return states

    return replay


def generate(
    model: Decoder,
    start: Callable[[], DecodeBatch],
    states: Tensor,
    new_tokens: int,
    is_finished: Callable[[list[int]], bool],
) -> Iterator[tuple[int, list[int]]]:
    """Yield (row, tokens) as each row ends. `states` are the final states of the contexts."""
    outputs: list[list[int]] = [[] for _ in states]
    rows, active = list(range(len(states))), set(range(len(states)))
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
        batch = batch or start()
        if 2 * len(active) <= len(rows):  # Dropping rows has a price, so wait until it pays.
            places = [place for place, row in enumerate(rows) if row in active]
            batch.keep(places)
            tokens, rows = tokens[places], sorted(active)
        states = batch.step(tokens)
