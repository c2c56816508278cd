"""The small modules that attention and the decoder are built from."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ablate.model.config import ModelConfig

_FEW_ROWS = 64


def uses_plain_blas(tensor: Tensor) -> bool:
    """fp32 on a CPU, where the speed of a thin product depends much on its layout."""
    return tensor.is_cpu and tensor.dtype == torch.float32


def project(x: Tensor, weight: Tensor) -> Tensor:
    """x times the transposed weight. For a few rows, each thread streams a block of the weight."""
    if weight.requires_grad or not (uses_plain_blas(x) and 0 < len(x) <= _FEW_ROWS):
        return F.linear(x, weight)
    blocks = weight.unflatten(0, (math.gcd(len(weight), torch.get_num_threads()), -1))
    return torch.bmm(blocks, x.T.expand(len(blocks), -1, -1)).flatten(0, 1).T.contiguous()


class _Linear(nn.Linear):
    def forward(self, x: Tensor) -> Tensor:
        return project(x, self.weight)


def linear(inputs: int, outputs: int) -> nn.Linear:
    return _Linear(inputs, outputs, bias=False)


class RMSNorm(nn.Module):
    def __init__(self, size: int, eps: float) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.ones(size))
        self.eps = eps

    def forward(self, x: Tensor) -> Tensor:
        normed = F.rms_norm(x.float(), self.weight.shape, self.weight.float(), self.eps)
        return normed.to(x.dtype)


class SwiGLU(nn.Module):
    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.gate = linear(config.width, config.mlp_width)
        self.up = linear(config.width, config.mlp_width)
        self.down = linear(config.mlp_width, config.width)

    def forward(self, x: Tensor) -> Tensor:
        return self.down(F.silu(self.gate(x)) * self.up(x))
