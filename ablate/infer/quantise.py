"""How the cache is stored: as it is, or in 8 or 4 bits a value."""

from dataclasses import dataclass
from itertools import chain

import torch
from torch import Tensor

from ablate.model.accounting import quantisation_group
from ablate.model.projections import Memory


@dataclass(frozen=True)
class Codec:
    """Each group of one token's channels is rounded to even steps between its extremes.

    A token is coded on its own, so scores do not depend on chunks or batches.
    """

    bits: int | None = None

    def encode(self, memory: Memory) -> Memory:
        return tuple(chain(*map(self._encode, memory))) if self.bits else memory

    def decode(self, stored: Memory, dtype: torch.dtype) -> Memory:
        if not self.bits:
            return stored
        pairs = zip(stored[::2], stored[1::2], strict=True)
        return tuple(self._decode(codes, grids).to(dtype) for codes, grids in pairs)

    def _encode(self, tensor: Tensor) -> tuple[Tensor, Tensor]:
        assert self.bits is not None
        top = 2**self.bits - 1
        groups = tensor.float().unflatten(-1, (-1, quantisation_group(tensor.shape[-1])))
        low, high = groups.aminmax(dim=-1, keepdim=True)
        grids = torch.cat([low, (high - low) / top], -1).half()
        low, step = grids.float().chunk(2, -1)
        codes = ((groups - low) / step.clamp_min(1e-12)).round().clamp(0, top).byte().flatten(-2)
        if self.bits == 4:
            codes = codes[..., ::2] | codes[..., 1::2] << 4
        return codes, grids.flatten(-2)

    def _decode(self, codes: Tensor, grids: Tensor) -> Tensor:
        if self.bits == 4:
            codes = torch.stack([codes & 15, codes >> 4], -1).flatten(-2)
        low, step = grids.float().unflatten(-1, (-1, 2)).chunk(2, -1)
        return torch.addcmul(low, codes.unflatten(-1, (low.shape[-2], -1)), step).flatten(-2)
