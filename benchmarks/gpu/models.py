"""The bundled shapes, with random weights that are drawn on the GPU."""

import gc
import zlib
from collections.abc import Sequence
from dataclasses import replace

import torch

from ablate.model.config import ModelConfig

_1B = ModelConfig(49152, 2048, 16, 16, 128, 4, 6528, window=4096, qk_norm="headwise")
_7B = ModelConfig(100352, 4096, 32, 32, 128, 32, 11008, window=4096)
MODELS = {
    "1b": _1B,
    "1b_windowed": replace(_1B, window_ratio=0.75),
    "7b_mha": _7B,
    "7b_gqa": replace(_7B, kv_heads=8, mlp_width=13056),
}


def random_weights(name: str, shape: Sequence[int], _: range) -> torch.Tensor:
    if len(shape) == 1:
        return torch.ones(shape, device="cuda")
    generator = torch.Generator("cuda").manual_seed(zlib.crc32(name.encode()))
    return 0.02 * torch.randn(shape, device="cuda", generator=generator)


def clear_gpu() -> None:
    gc.collect()
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()


def peak_gigabytes() -> float:
    return torch.cuda.max_memory_allocated() / 1e9
