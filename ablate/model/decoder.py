"""The decoder: RMSNorm, SwiGLU and RoPE over packed tokens, with no batch dimension."""

from collections.abc import Callable
from typing import cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ablate.model.attention.contract import Spans
from ablate.model.attention.select import select_kernel
from ablate.model.config import LayerSpec, ModelConfig
from ablate.model.layers import RMSNorm, SwiGLU, linear
from ablate.model.projections import GroupedAttention, LatentAttention, Memory
from ablate.model.rope import Rotation, rotation

Attend = Callable[[Tensor, Tensor, Tensor, int | None], Tensor]
"""A kernel bound to a batch: (query, key, value, window) to the attended values."""


def _for_matmul(x: Tensor) -> Tensor:
    """Cast once where autocast would cast, and keep, one copy for each projection."""
    device = x.device.type
    return x.to(torch.get_autocast_dtype(device)) if torch.is_autocast_enabled(device) else x


class Block(nn.Module):
    """One layer, in two halves around the kernel so that each compiles to a static graph."""

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.is_pre_norm = config.norm_order == "pre"
        self.attention = LatentAttention(config) if config.latent_rank else GroupedAttention(config)
        self.mlp = SwiGLU(config)
        self.attention_norm = RMSNorm(config.width, config.norm_eps)
        self.mlp_norm = RMSNorm(config.width, config.norm_eps)

    def forward(self, x: Tensor, by: Rotation, attend: Attend, window: int | None) -> Tensor:
        query, key, value = self.before_attention(x, by)
        return self.after_attention(x, attend(query, key, value, window))

    def queries_and_memory(self, x: Tensor, by: Rotation) -> tuple[Tensor, Memory]:
        x = _for_matmul(self.attention_norm(x) if self.is_pre_norm else x)
        memory = self.attention.memory(x, by)
        return self.attention.queries(x, by), memory

    def before_attention(self, x: Tensor, by: Rotation) -> tuple[Tensor, Tensor, Tensor]:
        query, memory = self.queries_and_memory(x, by)
        return query, *self.attention.keys_and_values(memory)

    def after_attention(self, x: Tensor, attended: Tensor) -> Tensor:
        mixed = self.attention.output(attended[..., : self.attention.head_dim].flatten(1))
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

    @property
    def output_weight(self) -> Tensor:
        return (self.head or self.embedding).weight

    def layers(self) -> list[tuple[Block, LayerSpec]]:
        blocks = cast(list[Block], self.blocks)
        return list(zip(blocks, self.config.layer_specs, strict=True))

    def rotations(self, positions: Tensor) -> list[Rotation]:
        """Each layer's rotation, computed once for all the layers that share it."""
        ropes = [spec.rope for spec in self.config.layer_specs]
        shared = {rope: rotation(rope, self.config.rope_dim, positions) for rope in set(ropes)}
        return [shared[rope] for rope in ropes]

    def forward(
        self,
        tokens: Tensor,
        positions: Tensor | None = None,
        attend: Attend | None = None,
        readout: Callable[[Tensor, Tensor], Tensor] = F.linear,
    ) -> Tensor:
        """By default, the logits of one document.

        `readout` takes the final states and the output weight, so a loss needs no logits.
        """
        if positions is None:
            positions = torch.arange(len(tokens), device=tokens.device)
        attend = attend or self._within_one_document
        x = self.embedding(tokens)
        if torch.is_autocast_enabled(x.device.type):  # Sharded weights arrive in bf16.
            x = x.float()
        for (block, spec), by in zip(self.layers(), self.rotations(positions), strict=True):
            x = block(x, by, attend, spec.window)
        return readout(_for_matmul(self.final_norm(x)), self.output_weight)

    def _within_one_document(
        self, query: Tensor, key: Tensor, value: Tensor, window: int | None
    ) -> Tensor:
        kernel = select_kernel("auto", query.device, query.dtype, self.config.key_dim, False)
        return kernel.attend(query, key, value, Spans.of((len(query),), query.device), window)
