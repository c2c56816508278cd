"""Parameters, FLOPs and cache size by arithmetic, without allocating anything."""

from collections.abc import Iterable

from ablate.model.config import ModelConfig


def parameter_count(model: ModelConfig) -> int:
    embeddings = model.vocab_size * model.width * (1 if model.tie_embeddings else 2)
    per_layer = _layer_matrix_parameters(model) + _layer_norm_parameters(model)
    return embeddings + model.layers * per_layer + model.width


def _layer_matrix_parameters(model: ModelConfig) -> int:
    attention = 2 * model.width * (model.heads + model.kv_heads) * model.head_dim
    return attention + 3 * model.width * model.mlp_width


def _layer_norm_parameters(model: ModelConfig) -> int:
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
        + 4 * pairs * model.heads * model.head_dim
        + 2 * predicted * model.width * model.vocab_size
    )


def training_flops(
    model: ModelConfig, document_lengths: Iterable[int], predicted_tokens: int | None = None
) -> int:
    """Forward and backward. Recomputation is not useful work, so it is not counted."""
    return 3 * forward_flops(model, document_lengths, predicted_tokens)


def kv_cache_bytes(model: ModelConfig, tokens: int, bytes_per_value: int = 2) -> int:
    """Cache of one sequence: a windowed layer keeps only its window."""
    kept = sum(min(spec.window or tokens, tokens) for spec in model.layer_specs)
    return kept * 2 * model.kv_heads * model.head_dim * bytes_per_value
