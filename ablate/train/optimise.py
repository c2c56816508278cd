"""Trade compute for memory, and compile, without touching the model's definition."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from ablate.model.compiling import compiled_half
from ablate.model.decoder import Block, Decoder
from ablate.model.rope import Rotation

_HALVES = ("before_attention", "after_attention")
_CHUNK_VALUES = 1 << 19
_SMALLEST_CHUNK = 1024


def optimise_blocks(model: Decoder, recomputed: tuple[str, ...], compiles: bool) -> None:
    for block, level in zip(model.blocks, recomputed, strict=True):
        for name in _HALVES:
            half = partial(compiled_half(name) if compiles else getattr(Block, name), block)
            if level == "selective":
                half = _recomputed(half)
            if not compiles:
                half = partial(_in_chunks, half)
            setattr(block, name, half)
        if level == "full":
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
