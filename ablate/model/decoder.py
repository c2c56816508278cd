"""The decoder: RMSNorm, SwiGLU and RoPE over packed tokens, with no batch dimension."""

from collections.abc import Callable
from typing import cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ablate.model.config import LayerSpec, ModelConfig
from ablate.model.rope import Rotation, rotate, rotation

Attend = Callable[[Tensor, Tensor, Tensor, int | None], Tensor]
"""A kernel bound to a batch: (query, key, value, window) to the attended values."""


class RMSNorm(nn.Module):
    def __init__(self, size: int, eps: float) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.ones(size))
        self.eps = eps

    def forward(self, x: Tensor) -> Tensor:
        normed = F.rms_norm(x.float(), self.weight.shape, self.weight.float(), self.eps)
        return normed.to(x.dtype)


def _for_matmul(x: Tensor) -> Tensor:
    """Cast once where autocast would cast, and keep, one copy for each projection."""
    device = x.device.type
    return x.to(torch.get_autocast_dtype(device)) if torch.is_autocast_enabled(device) else x


def linear(inputs: int, outputs: int) -> nn.Linear:
    return nn.Linear(inputs, outputs, bias=False)


class GroupedAttention(nn.Module):
    """The projections of MHA, GQA and MQA."""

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

    def memory(self, x: Tensor, by: Rotation) -> tuple[Tensor, Tensor]:
        """What a cache keeps of these tokens."""
        return rotate(self._heads(self.key(x), self.key_norm), by), self._heads(self.value(x))

    def keys_and_values(self, keys: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
        """Turn `memory` into a kernel's inputs."""
        return keys, values

    def decode(self, query: Tensor, cached: tuple[Tensor, ...], mask: Tensor | None) -> Tensor:
        """One query a row against cached `memory` of shape (rows, heads, tokens, dim)."""
        keys, values = cached
        # A group's heads act as several queries of one head, which reads the cache once.
        folded = query.unflatten(1, (keys.shape[1], -1))
        return F.scaled_dot_product_attention(folded, keys, values, mask).flatten(1, 2)


class SwiGLU(nn.Module):
    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.gate = linear(config.width, config.mlp_width)
        self.up = linear(config.width, config.mlp_width)
        self.down = linear(config.mlp_width, config.width)

    def forward(self, x: Tensor) -> Tensor:
        return self.down(F.silu(self.gate(x)) * self.up(x))


class Block(nn.Module):
    """One layer, in two halves around the kernel so that each compiles to a static graph."""

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.is_pre_norm = config.norm_order == "pre"
        self.attention = GroupedAttention(config)
        self.mlp = SwiGLU(config)
        self.attention_norm = RMSNorm(config.width, config.norm_eps)
        self.mlp_norm = RMSNorm(config.width, config.norm_eps)

    def forward(self, x: Tensor, by: Rotation, attend: Attend, window: int | None) -> Tensor:
        query, key, value = self.before_attention(x, by)
        return self.after_attention(x, attend(query, key, value, window))

    def attention_input(self, x: Tensor) -> Tensor:
        return _for_matmul(self.attention_norm(x) if self.is_pre_norm else x)

    def before_attention(self, x: Tensor, by: Rotation) -> tuple[Tensor, Tensor, Tensor]:
        x = self.attention_input(x)
        memory = self.attention.memory(x, by)
        return self.attention.queries(x, by), *self.attention.keys_and_values(*memory)

    def after_attention(self, x: Tensor, attended: Tensor) -> Tensor:
        mixed = self.attention.output(attended.flatten(1))
        if self.is_pre_norm:
            x = x + mixed
            return x + self.mlp(_for_matmul(self.mlp_norm(x)))
        x = x + self.attention_norm(mixed)
        return x + self.mlp_norm(self.mlp(_for_matmul(x)))


class Decoder(nn.Module):
    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.config = config
        self.embedding = nn.Embedding(config.vocab_size, config.width)
        self.blocks = nn.ModuleList(Block(config) for _ in range(config.layers))
        self.final_norm = RMSNorm(config.width, config.norm_eps)
        self.head = None if config.tie_embeddings else linear(config.width, config.vocab_size)

    @classmethod
    def from_weights(cls, config: ModelConfig, weights: dict[str, Tensor]) -> "Decoder":
        with torch.device("meta"):
            model = cls(config)
        model.load_state_dict(weights, assign=True)
        return model

    @property
    def output_weight(self) -> Tensor:
        return (self.head or self.embedding).weight

    def layers(self) -> list[tuple[Block, LayerSpec]]:
        blocks = cast(list[Block], self.blocks)
        return list(zip(blocks, self.config.layer_specs, strict=True))

    def rotations(self, positions: Tensor) -> list[Rotation]:
        """Each layer's rotation, computed once for all the layers that share it."""
        ropes = [spec.rope for spec in self.config.layer_specs]
        shared = {rope: rotation(rope, self.config.head_dim, positions) for rope in set(ropes)}
        return [shared[rope] for rope in ropes]

    def forward(
        self,
        tokens: Tensor,
        positions: Tensor,
        attend: Attend,
        readout: Callable[[Tensor, Tensor], Tensor] = F.linear,
    ) -> Tensor:
        """`readout` takes the final states and the output weight, so a loss needs no logits."""
        x = self.embedding(tokens)
        for (block, spec), by in zip(self.layers(), self.rotations(positions), strict=True):
            x = block(x, by, attend, spec.window)
        return readout(_for_matmul(self.final_norm(x)), self.output_weight)
