"""Rotary position embeddings. Frequencies are not buffers, so no cast can round them."""

import math
from functools import cache
from typing import NamedTuple

import torch
from torch import Tensor

from ablate.model.config import Rope

# Between these numbers of turns in the original context, a dimension blends from
# interpolated (few turns) to untouched (many).
YARN_TURNS = (1.0, 32.0)
LLAMA3_TURNS = (1.0, 4.0)


class Rotation(NamedTuple):
    """Cosines and sines in fp32, each (tokens, 1, dim / 2)."""

    cos: Tensor
    sin: Tensor

    def split(self, size: int) -> list["Rotation"]:
        return list(map(Rotation, self.cos.split(size), self.sin.split(size)))


@cache
def frequencies(rope: Rope, dim: int, device: torch.device) -> Tensor:
    base = 1.0 / rope.theta ** (torch.arange(0, dim, 2, dtype=torch.float32, device="cpu") / dim)
    interpolated = _interpolated_share(rope, base)
    return (base * (1 - interpolated) + base / rope.factor * interpolated).to(device)


def _interpolated_share(rope: Rope, base: Tensor) -> Tensor | float:
    if rope.scaling in ("none", "linear"):
        return float(rope.scaling == "linear")
    assert rope.original_length is not None
    full_turns = rope.original_length / (2 * math.pi)
    if rope.scaling == "llama3":
        few, many = LLAMA3_TURNS
        return ((many - base * full_turns) / (many - few)).clamp(0, 1)
    pairs = len(base)
    slow, fast = (pairs * math.log(full_turns / turns, rope.theta) for turns in YARN_TURNS)
    start, stop = max(math.floor(fast), 0), min(math.ceil(slow), 2 * pairs - 1)
    return ((torch.arange(pairs, device="cpu") - start) / (stop - start or 1e-3)).clamp(0, 1)


def rotation(rope: Rope, dim: int, positions: Tensor) -> Rotation:
    angles = positions.float()[:, None, None] * frequencies(rope, dim, positions.device)
    return Rotation(angles.cos() * rope.gain, angles.sin() * rope.gain)


def rotate(heads: Tensor, by: Rotation) -> Tensor:
    """Rotate (tokens, heads, dim), pairing dimension i with i + dim / 2."""
    first, second = heads.chunk(2, dim=-1)
    rotated = (first * by.cos - second * by.sin, second * by.cos + first * by.sin)
    return torch.cat([half.to(heads.dtype) for half in rotated], dim=-1)
