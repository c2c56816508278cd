"""Which prompts run together, so that their caches fit. Imports without torch."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ablate.model.accounting import kv_cache_bytes
from ablate.model.config import ModelConfig

MAX_BATCH_ROWS = 64
GPU_CHUNK_TOKENS = 16_384
GPU_UNSPLIT_TOKENS = 131_072
"""Up to this length a GPU takes a prompt in one pass, which the fastest kernels need."""


class Need(NamedTuple):
    place: int
    group: int
    shared: int
    """Tokens of its group's prefix."""
    prompt: int
    added: int
    """Tokens that follow the prompt."""


def pass_bytes(model: ModelConfig, tokens: int) -> int:
    """What a GPU needs in bf16 beside weights and caches, to prefill a prompt of this length."""
    whole = min(max(tokens, GPU_CHUNK_TOKENS), GPU_UNSPLIT_TOKENS)
    heads = model.heads * model.key_dim
    attention = whole * (8 * model.width + 14 * heads) + (tokens - min(tokens, whole)) * 4 * heads
    return attention + GPU_CHUNK_TOKENS * (12 * model.width + 6 * model.mlp_width)


@dataclass(frozen=True)
class Batcher:
    model: ModelConfig
    bits: int
    reads_in_place: bool

    def batches(self, needs: Sequence[Need], budget: int) -> Iterator[list[int]]:
        """Consecutive indices. A prompt that exceeds the budget goes alone."""
        batch: list[Need] = []
        for need in needs:
            if batch and (len(batch) == MAX_BATCH_ROWS or self.size([*batch, need]) > budget):
                yield [each.place for each in batch]
                batch = []
            batch.append(need)
        if batch:
            yield [each.place for each in batch]

    def size(self, batch: Sequence[Need]) -> int:
        if not self.reads_in_place:  # The contexts, their padded copy, and half of that again.
            longest = max(need.prompt + need.added for need in batch)
            return 5 * len(batch) * kv_cache_bytes(self.model, longest, self.bits) // 2
        prefixes = {need.group: need.shared for need in batch}.values()
        stored = sum(kv_cache_bytes(self.model, tokens, self.bits) for tokens in prefixes)
        layer_token = kv_cache_bytes(self.model, 1, self.bits) // self.model.layers
        return stored + layer_token * sum(map(self._own_tokens, batch))

    def _own_tokens(self, need: Need) -> int:
        """In all layers. A row has its own copy of each window, and another to score its gold."""
        return sum(
            need.added
            + (2 * min(spec.window, need.prompt) if spec.window else need.prompt - need.shared)
            for spec in self.model.layer_specs
        )
