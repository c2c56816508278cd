"""Trade compute for memory, and compile, without touching the model's definition."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from ablate.model.decoder import Block, Decoder
from ablate.model.rope import Rotation
from ablate.train.config import Runtime

_HALVES = ("before_attention", "after_attention")
_CHUNK_VALUES = 1 << 19
_SMALLEST_CHUNK = 1024


def optimise_blocks(model: Decoder, runtime: Runtime) -> None:
    for block in model.blocks:
        for name in _HALVES:
            half = partial(_compiled(name) if runtime.compile else getattr(Block, name), block)
            if runtime.activation_checkpointing == "selective":
                half = _recomputed(half)
            if not runtime.compile:
                half = partial(_in_chunks, half)
            setattr(block, name, half)
        if runtime.activation_checkpointing == "full":
            block.forward = _recomputed(block.forward)


def _in_chunks(half: Callable[..., Any], x: Tensor, other: Tensor | Rotation) -> Any:
    """On a CPU, small temporaries stay in the cache, and their memory is reused without faults."""
    size = max(_SMALLEST_CHUNK, _CHUNK_VALUES // x.shape[1])
    if x.is_cuda or len(x) <= size:
        return half(x, other)
    results = list(map(half, x.split(size), other.split(size)))
    if isinstance(results[0], Tensor):
        return torch.cat(results)
    return tuple(map(torch.cat, zip(*results, strict=True)))


def _recomputed(function: Callable[..., Any]) -> partial[Any]:
    return partial(checkpoint, function, use_reentrant=False, preserve_rng_state=False)


@cache
def _compiled(name: str) -> Callable[..., Any]:
    """One compiled function serves every layer, and every cell of the same shape."""
    # A process runs many shapes. With fullgraph, passing the limit raises and never goes eager.
    torch._dynamo.config.recompile_limit = torch._dynamo.config.accumulated_recompile_limit = 4096
    return torch.compile(getattr(Block, name), fullgraph=True, dynamic=False)
