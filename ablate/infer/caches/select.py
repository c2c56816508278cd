"""A GPU reads its cache in place, once that has agreed with the plain cache on this shape."""

import logging
from functools import cache

import torch

from ablate.infer.caches.contract import LayerCache, Row
from ablate.infer.caches.padded import PaddedCache
from ablate.infer.quantise import Codec
from ablate.model.config import ModelConfig
from ablate.model.projections import Memory

log = logging.getLogger(__name__)


@cache
def select_cache(
    model: ModelConfig, codec: Codec, device: torch.device, dtype: torch.dtype
) -> type[LayerCache]:
    if device.type != "cuda":
        return PaddedCache
    try:
        from ablate.infer.caches.in_place import InPlaceCache

        for window in (None, 4):
            try_out(InPlaceCache, model, codec, window, device, dtype)
    except Exception as error:  # Triton needs a C compiler, and a card with enough shared memory.
        reason = f"{type(error).__name__}: {error}".splitlines()[0]
        log.warning("Decoding copies each context, and is slower. %s", reason)
        return PaddedCache
    return InPlaceCache


def try_out(
    candidate: type[LayerCache],
    model: ModelConfig,
    codec: Codec,
    window: int | None,
    device: torch.device,
    dtype: torch.dtype,
) -> None:
    """Decode from shared and unshared contexts of several pieces, and drop rows on the way."""
    generator = torch.Generator().manual_seed(0)
    vectors, kv_heads, dim = model.memory_shape

    def draw(*shape: int) -> torch.Tensor:
        return torch.randn(shape, generator=generator).to(device, dtype)

    def memory(tokens: int) -> Memory:
        return tuple(draw(tokens, kv_heads, dim) for _ in range(vectors))

    shared = codec.encode(memory(window - 2 if window else 300))
    rows = [Row(301, [shared, codec.encode(memory(1))]) for _ in range(17)]
    rows.append(Row(2, [codec.encode(memory(2))]))
    caches = [kind(rows, 4, window, codec) for kind in (candidate, PaddedCache)]
    for kept in (list(range(18)), [0, 17]):
        for each in caches:
            each.keep(kept)
        for _ in range(2):
            # Sharp attention, so that a missed key shows among hundreds.
            inputs = memory(len(kept)), draw(len(kept), model.heads, dim), 3 * dim**-0.5
            actual, expected = (each.attend(*inputs) for each in caches)
            torch.testing.assert_close(actual, expected, atol=0.08, rtol=0.05)
