"""Spread one model over many processes: FSDP2 for its weights, Ulysses for long rows."""

import math
from functools import cache
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from ablate.model.config import ModelConfig
from ablate.model.decoder import Attend, Decoder
from ablate.model.initialisation import Weights
from ablate.train.layout import Layout


def sharded_model(
    config: ModelConfig, weights: Weights, layout: Layout, device: torch.device, dtype: torch.dtype
) -> Decoder:
    """Each rank allocates and reads only its own rows of each weight."""
    from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard

    mesh = _mesh(device.type, layout.processes // layout.shards, layout.shards)
    if layout.shards == layout.processes:  # Two dimensions would add an all-reduce of one rank.
        mesh = mesh["inner"]
    # Casting the inputs would round RoPE's cosines and the residual stream.
    policy = MixedPrecisionPolicy(dtype, torch.float32, cast_forward_inputs=False)
    with torch.device("meta"):
        model = Decoder(config)
    for module in (*model.blocks, model):
        fully_shard(module, mesh=mesh, mp_policy=policy)
    model.to_empty(device=device)
    with torch.no_grad():
        for name, weight in model.named_parameters():
            local = weight.to_local()  # type: ignore[attr-defined]
            first = dist.get_rank() % layout.shards * math.ceil(len(weight) / layout.shards)
            if len(local):
                local.copy_(weights(name, weight.shape, range(first, first + len(local))))
    return model


@cache
def _mesh(device_type: str, outer: int, inner: int) -> Any:
    """Neighbouring ranks, which share a node, form the inner groups."""
    from torch.distributed.device_mesh import init_device_mesh

    return init_device_mesh(device_type, (outer, inner), mesh_dim_names=("outer", "inner"))


def whole(tensor: Tensor) -> Tensor:
    """Gather a sharded tensor on every rank."""
    return tensor.full_tensor() if hasattr(tensor, "full_tensor") else tensor


def across_context(attend: Attend, layout: Layout, device: torch.device) -> Attend:
    """Trade a share of the tokens for a share of the heads around the kernel.

    The kernel sees whole rows, so windows and document boundaries need no special handling.
    """
    degree = layout.context
    group = _mesh(device.type, layout.processes // degree, degree).get_group("inner")

    def by_head(tensor: Tensor) -> Tensor:
        heads = tensor.shape[1]
        # With fewer KV heads than ranks, each rank gets a copy of the ones its queries use.
        tensor = tensor.repeat_interleave(math.lcm(heads, degree) // heads, 1)
        return _Exchange.apply(tensor.unflatten(1, (degree, -1)).movedim(1, 0), group).flatten(0, 1)

    def shared(query: Tensor, key: Tensor, value: Tensor, window: int | None) -> Tensor:
        attended = attend(by_head(query), by_head(key), by_head(value), window)
        by_token = _Exchange.apply(attended.unflatten(0, (degree, -1)), group)
        return by_token.movedim(0, 1).flatten(1, 2)

    return shared


class _Exchange(torch.autograd.Function):
    """Send slice i to rank i. The exchange is its own transpose."""

    @staticmethod
    def forward(ctx: Any, tensor: Tensor, group: Any) -> Tensor:
        ctx.group, received = group, tensor.new_empty(tensor.shape)
        dist.all_to_all_single(received, tensor.contiguous(), group=group)
        return received

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return _Exchange.apply(gradient, ctx.group), None
