"""Convert weights to fewer KV heads (Ainslie et al., 2023) and a wider MLP."""

from collections.abc import Sequence

import torch
from torch import Tensor

from ablate.model.config import ModelConfig
from ablate.model.initialisation import Weights, weight_shapes

_KV_WEIGHTS = ("attention.key.weight", "attention.value.weight")


def converted_weights(
    old: Weights, before: ModelConfig, after: ModelConfig, method: str, fresh: Weights
) -> Weights:
    """`method` is `mean`, `first` or `random`. New MLP units start silent."""
    old_shapes = weight_shapes(before)

    def whole(name: str, shape: Sequence[int]) -> Tensor:
        tensor = old(name, old_shapes[name], range(old_shapes[name][0])).float()
        if tensor.shape == tuple(shape):
            return tensor
        if ".mlp." in name:
            wider = torch.zeros(shape) if ".down." in name else fresh(name, shape, range(shape[0]))
            wider[: tensor.shape[0], : tensor.shape[1]] = tensor
            return wider
        if method == "random" and name.endswith(_KV_WEIGHTS):
            return fresh(name, shape, range(shape[0]))
        groups = tensor.unflatten(0, (after.kv_heads, -1, after.head_dim))
        return (groups[:, 0] if method == "first" else groups.mean(1)).flatten(0, 1)

    return lambda name, shape, rows: whole(name, shape)[rows.start : rows.stop]
