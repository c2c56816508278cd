"""The FLOP rate that MFU is a share of."""

import time
from functools import cache

import torch

from ablate.model.devices import device_name
from ablate.train.cards import find_card


@cache
def peak_flops(device: torch.device, dtype: torch.dtype) -> float:
    """A known card's published peak; elsewhere, the best rate of a large matrix product."""
    if card := find_card(device_name(device)):
        return card.tflops * 1e12
    size = 8192 if device.type == "cuda" else 1024
    matrix = torch.ones(size, size, device=device, dtype=dtype)

    def seconds() -> float:
        start = time.perf_counter()
        (matrix @ matrix)[0, 0].item()
        return time.perf_counter() - start

    return 2 * size**3 / min(seconds() for _ in range(5))
