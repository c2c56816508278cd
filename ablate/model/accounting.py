"""Parameters, FLOPs and cache size by arithmetic, without allocating anything."""

import math
from collections.abc import Iterable

from ablate.model.config import ModelConfig

GPU_LOGITS = 1 << 28
"""How many a GPU works on at once."""


def parameter_count(model: ModelConfig) -> int:
    embeddings = model.vocab_size * model.width * (1 if model.tie_embeddings else 2)
    per_layer = _layer_matrix_parameters(model) + _layer_norm_parameters(model)
    return embeddings + model.layers * per_layer + model.width


def _layer_matrix_parameters(model: ModelConfig) -> int:
    values = model.heads * model.head_dim
    query_inputs = model.width
    if model.latent_rank:
        query_inputs = model.latent_query_rank or model.width
        memory = model.width * (model.latent_rank + model.rope_dim) + model.latent_rank * 2 * values
        memory += model.width * (model.latent_query_rank or 0)
    else:
        memory = 2 * model.width * model.kv_heads * model.head_dim
    attention = query_inputs * model.heads * model.key_dim + memory + values * model.width
    return attention + 3 * model.width * model.mlp_width


def _layer_norm_parameters(model: ModelConfig) -> int:
    if model.latent_rank:
        return 2 * model.width + model.latent_rank + (model.latent_query_rank or 0)
    gains = {"none": 0, "headwise": 2, "layerwise": model.heads + model.kv_heads}
    return 2 * model.width + gains[model.qk_norm] * model.head_dim


def attended_pairs(length: int, window: int | None) -> int:
    """Query-key pairs that causal attention computes in one document."""
    reach = min(window or length, length)
    return reach * (reach + 1) // 2 + (length - reach) * reach


def forward_flops(
    model: ModelConfig, document_lengths: Iterable[int], predicted_tokens: int | None = None
) -> int:
    """Matrix FLOPs of a forward pass. Pairs that a window or boundary hides are not counted."""
    lengths = list(document_lengths)
    tokens = sum(lengths)
    windows = [spec.window for spec in model.layer_specs]
    pairs = sum(
        windows.count(window) * attended_pairs(length, window)
        for window in set(windows)
        for length in lengths
    )
    predicted = tokens if predicted_tokens is None else predicted_tokens
    return (
        2 * tokens * model.layers * _layer_matrix_parameters(model)
        + 2 * pairs * model.heads * (model.key_dim + model.head_dim)
        + 2 * predicted * model.width * model.vocab_size
    )


def training_flops(
    model: ModelConfig, document_lengths: Iterable[int], predicted_tokens: int | None = None
) -> int:
    """Forward and backward. Recomputation is not useful work, so it is not counted."""
    return 3 * forward_flops(model, document_lengths, predicted_tokens)


def kv_cache_bytes(model: ModelConfig, tokens: int, bits: int = 16) -> int:
    """Cache of one sequence: a windowed layer keeps only its window. Under 16 bits it is coded."""
    kept = sum(min(spec.window or tokens, tokens) for spec in model.layer_specs)
    vectors, heads, dim = model.memory_shape
    return kept * vectors * heads * vector_bytes(dim, bits)


def vector_bytes(dim: int, bits: int) -> int:
    grids = 4 * dim // quantisation_group(dim) if bits < 16 else 0
    return dim * bits // 8 + grids


def quantisation_group(dim: int) -> int:
    """Channels that share an offset and a step, each of two bytes."""
    return math.gcd(dim, 32) if dim % 16 == 0 else dim
