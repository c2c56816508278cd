"""Estimate one process's peak memory in training. Imports without torch."""

from typing import NamedTuple

from ablate.model.accounting import parameter_count
from ablate.model.config import ModelConfig
from ablate.train.config import Runtime, StageConfig
from ablate.train.layout import plan_layout


class MemoryUse(NamedTuple):
    """In bytes."""

    state: int
    """Weights, gradients and Adam's two moments in fp32, divided among the shards."""
    working_weights: int
    """Copies in the compute precision, and gradients before they are summed or sharded."""
    activations: int


def training_memory(
    model: ModelConfig, stage: StageConfig, runtime: Runtime, precision: str
) -> MemoryUse:
    layout = plan_layout(model, stage, runtime, runtime.processes)
    tokens = layout.rows_per_pass * stage.length // layout.context
    parameters, size = parameter_count(model), 2 if precision == "bf16" else 4
    table = model.vocab_size * model.width
    block = (parameters - table * (1 if model.tie_embeddings else 2)) // model.layers
    if layout.processes > 1:  # Both tables, and two blocks with their gradients, are whole at once.
        working = 2 * size * table + 2 * (2 * size + 4) * block
    else:
        working = 2 * parameters * (precision == "bf16")
    return MemoryUse(
        16 * parameters // layout.shards,
        working + 8 * table,
        tokens * _activation_bytes(model, runtime, size),
    )


def _activation_bytes(model: ModelConfig, runtime: Runtime, size: int) -> int:
    """For one token: what every layer keeps for the backward pass, and one layer at work."""
    queries, keys = model.heads * model.key_dim, model.kv_heads * model.key_dim
    kernel = size * (2 * queries + 2 * keys)
    norms = 2 * (8 + size) * model.width + 8 * (queries + keys) * (model.qk_norm != "none")
    mlp = 4 * size * model.mlp_width
    layer = kernel + norms + mlp
    kept = {"none": layer, "selective": 4 * model.width + kernel, "full": 4 * model.width}
    return model.layers * kept[runtime.activation_checkpointing] + layer + mlp // 2
