"""Estimate one process's peak memory in training, and make it fit. Imports without torch."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from ablate.model.accounting import GPU_LOGITS, parameter_count
from ablate.model.config import ModelConfig
from ablate.train.config import Runtime, StageConfig
from ablate.train.layout import Layout, plan_layout

# Under this, a pass spends more on casting and gathering weights than recomputing would cost.
_SMALLEST_PASS = 8192


class Fit(NamedTuple):
    layout: Layout
    recomputed: tuple[str, ...]
    """For each layer: none, selective or full."""
    peak_bytes: int


def fit_training(
    model: ModelConfig, stage: StageConfig, runtime: Runtime, precision: str, gpu_bytes: int | None
) -> Fit:
    """The fastest way that needs at most `gpu_bytes`, or else the smallest. None means a CPU."""
    size = 2 if precision == "bf16" else 4
    for layout, recomputed in _fastest_first(model, stage, runtime):
        tokens = layout.pass_tokens(stage.length)
        peak = _weight_bytes(model, layout, size)
        peak += tokens * _token_bytes(model, recomputed, size, runtime.compile)
        if gpu_bytes is None:
            break
        peak += min(GPU_LOGITS, tokens * model.vocab_size) * (4 if runtime.compile else 12)
        if peak <= gpu_bytes:
            break
    return Fit(layout, recomputed, peak)


def _fastest_first(
    model: ModelConfig, stage: StageConfig, runtime: Runtime
) -> Iterator[tuple[Layout, tuple[str, ...]]]:
    layout, layers = plan_layout(model, stage, runtime), model.layers
    if runtime.activation_checkpointing != "auto":
        yield layout, (runtime.activation_checkpointing,) * layers
        return
    yield layout, ("none",) * layers
    while layout.rows_per_pass > 1 and layout.pass_tokens(stage.length) >= 2 * _SMALLEST_PASS:
        layout = replace(layout, rows_per_pass=layout.rows_per_pass // 2)
        yield layout, ("none",) * layers
    # The first layers, since by their turn the backward pass has freed what the others kept.
    for more, less in (("selective", "none"), ("full", "selective")):
        for count in range(1, layers + 1):
            yield layout, (more,) * count + (less,) * (layers - count)


def _weight_bytes(model: ModelConfig, layout: Layout, size: int) -> int:
    """Weights, gradients and Adam's moments in fp32, and their copies while they are at work."""
    parameters, table = parameter_count(model), model.vocab_size * model.width
    block = (parameters - table * (1 if model.tie_embeddings else 2)) // model.layers
    if layout.processes > 1:  # Both tables, and two blocks with their gradients, are whole at once.
        working = 2 * size * table + 2 * (2 * size + 4) * block
    else:
        working = 2 * parameters * (size == 2)
    return 16 * parameters // layout.shards + working + 8 * table


def _token_bytes(
    model: ModelConfig, recomputed: tuple[str, ...], size: int, is_compiled: bool
) -> int:
    """What every layer keeps for the backward pass, and one layer at work."""
    queries, keys = model.heads * model.key_dim, model.kv_heads * model.key_dim
    kernel = size * (2 * queries + 2 * keys)
    normed_heads = (queries + keys) * (model.qk_norm != "none")
    if is_compiled:  # It works a norm or an activation out again, and keeps only their inputs.
        norms = (4 + 4 * size) * model.width + size * normed_heads
        mlp = 3 * size * model.mlp_width
    else:
        norms = 2 * (8 + size) * model.width + 8 * normed_heads
        mlp = 4 * size * model.mlp_width
    latents = 2 * size * ((model.latent_rank or 0) + (model.latent_query_rank or 0))
    layer = kernel + norms + latents + mlp
    kept = {"none": layer, "selective": 4 * model.width + kernel, "full": 4 * model.width}
    return sum(kept[level] for level in recomputed) + layer + 2 * size * model.mlp_width
