"""What surrounds the attention kernel: grouped heads, or a latent that all heads share."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ablate.model.config import ModelConfig
from ablate.model.layers import RMSNorm, linear
from ablate.model.rope import Rotation, rotate

Memory = tuple[Tensor, ...]
"""What a layer keeps of some tokens, such as keys and values. Each is (tokens, heads, dim)."""

ReadCache = Callable[[Tensor, float], Tensor]
"""Attention over cached `Memory`, for one query a row and the scale of its scores."""

# DeepSeek's latent norms use this, whatever the other norms use.
_LATENT_EPS = 1e-6


class GroupedAttention(nn.Module):
    """MHA, GQA and MQA."""

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.head_dim = config.head_dim
        query_size, key_size = config.heads * self.head_dim, config.kv_heads * self.head_dim
        self.query = linear(config.width, query_size)
        self.key = linear(config.width, key_size)
        self.value = linear(config.width, key_size)
        self.output = linear(query_size, config.width)
        self.query_norm = self._qk_norm(config, query_size)
        self.key_norm = self._qk_norm(config, key_size)

    @staticmethod
    def _qk_norm(config: ModelConfig, projection_size: int) -> RMSNorm | None:
        size = {"layerwise": projection_size, "headwise": config.head_dim}.get(config.qk_norm)
        return RMSNorm(size, config.norm_eps) if size else None

    def _heads(self, projected: Tensor, norm: RMSNorm | None = None) -> Tensor:
        if norm is not None:
            # The size of the gain decides what is normalised together: a head or all of them.
            projected = norm(projected.unflatten(1, (-1, len(norm.weight)))).flatten(1)
        return projected.unflatten(1, (-1, self.head_dim))

    def queries(self, x: Tensor, by: Rotation) -> Tensor:
        return rotate(self._heads(self.query(x), self.query_norm), by)

    def memory(self, x: Tensor, by: Rotation) -> Memory:
        return rotate(self._heads(self.key(x), self.key_norm), by), self._heads(self.value(x))

    def keys_and_values(self, memory: Memory) -> tuple[Tensor, Tensor]:
        """Turn `memory` into a kernel's inputs."""
        keys, values = memory
        return keys, values

    def decode(self, query: Tensor, read: ReadCache) -> Tensor:
        return read(query, self.head_dim**-0.5)


class LatentAttention(nn.Module):
    """Multi-head latent attention (DeepSeek-V2). Its methods are those of GroupedAttention."""

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        assert config.latent_rank is not None
        self.heads, self.head_dim = config.heads, config.head_dim
        self.rank, self.rope_dim = config.latent_rank, config.rope_dim
        self.query_down, self.query_latent_norm = None, None
        if query_rank := config.latent_query_rank:
            self.query_down = linear(config.width, query_rank)
            self.query_latent_norm = RMSNorm(query_rank, _LATENT_EPS)
        self.query = linear(query_rank or config.width, self.heads * config.key_dim)
        self.latent_down = linear(config.width, self.rank + self.rope_dim)
        self.latent_norm = RMSNorm(self.rank, _LATENT_EPS)
        self.latent_up = linear(self.rank, self.heads * 2 * self.head_dim)
        self.output = linear(self.heads * self.head_dim, config.width)

    def queries(self, x: Tensor, by: Rotation) -> Tensor:
        if self.query_down is not None and self.query_latent_norm is not None:
            x = self.query_latent_norm(self.query_down(x))
        heads = self.query(x).unflatten(1, (self.heads, -1))
        content, position = heads.split([self.head_dim, self.rope_dim], -1)
        return torch.cat([content, rotate(position, by)], -1)

    def memory(self, x: Tensor, by: Rotation) -> Memory:
        latent, position = self.latent_down(x)[:, None].split([self.rank, self.rope_dim], -1)
        return (torch.cat([self.latent_norm(latent), rotate(position, by)], -1),)

    def keys_and_values(self, memory: Memory) -> tuple[Tensor, Tensor]:
        latent, position = memory[0].split([self.rank, self.rope_dim], -1)
        content, values = self.latent_up(latent[:, 0]).unflatten(1, (self.heads, -1)).chunk(2, -1)
        keys = torch.cat([content, position.expand(-1, self.heads, -1)], -1)
        # The fused kernels want values as wide as keys. The block drops the padding again.
        return keys, F.pad(values, (0, self.rope_dim))

    def decode(self, query: Tensor, read: ReadCache) -> Tensor:
        """The up-projections move to the query and the output, so the cache is never expanded."""
        key_up, value_up = self.latent_up.weight.unflatten(0, (self.heads, 2, -1)).unbind(1)
        content, position = query.split([self.head_dim, self.rope_dim], -1)
        absorbed = torch.cat([torch.einsum("bhd,hdr->bhr", content, key_up), position], -1)
        mixed = read(absorbed, query.shape[-1] ** -0.5)
        return torch.einsum("bhr,hdr->bhd", mixed[..., : self.rank], value_up)
