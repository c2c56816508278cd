"""The GPU kernels: the flash-attn packages and the FlashAttention 2 inside torch.

All of them take inclusive window bounds, so W visible keys is (W - 1, 0), and all align the causal
mask to the last key.
"""

import importlib
import inspect
from typing import Any

import torch
from torch import Tensor

from ablate.model.attention.contract import Kernel, Spans

_FLASH_MODULES = {2: "flash_attn", 3: "flash_attn_interface", 4: "flash_attn.cute"}


def flash_attn_kernel(version: int) -> Kernel:
    varlen = importlib.import_module(_FLASH_MODULES[version]).flash_attn_varlen_func
    unbounded = (None, None) if version == 4 else (-1, -1)

    def attend(
        query: Tensor, key: Tensor, value: Tensor, spans: Spans, window: int | None
    ) -> Tensor:
        # The versions order their parameters differently, so everything goes by keyword.
        result = varlen(
            q=query,
            k=key,
            v=value,
            cu_seqlens_q=spans.query_offsets,
            cu_seqlens_k=spans.key_offsets,
            max_seqlen_q=max(spans.query_lengths),
            max_seqlen_k=max(spans.key_lengths),
            causal=True,
            window_size=unbounded if window is None else (window - 1, 0),
            deterministic=torch.are_deterministic_algorithms_enabled(),
        )
        return result[0] if isinstance(result, tuple) else result

    return attend


def torch_varlen_kernel() -> Kernel:
    from torch.nn.attention.varlen import varlen_attn

    # torch 2.13 demands this flag for shared KV heads; 2.11 has no such parameter.
    has_gqa_flag = "enable_gqa" in inspect.signature(varlen_attn).parameters
    options: dict[str, Any] = {"enable_gqa": True} if has_gqa_flag else {}

    def attend(
        query: Tensor, key: Tensor, value: Tensor, spans: Spans, window: int | None
    ) -> Tensor:
        output = varlen_attn(
            query,
            key,
            value,
            spans.query_offsets,
            spans.key_offsets,  # Given one tensor twice, torch would plan each packing in cuDNN.
            max(spans.query_lengths),
            max(spans.key_lengths),
            # There is no causal flag: a right bound of 0 is what makes it causal.
            window_size=(-1 if window is None else window - 1, 0),
            **options,
        )
        assert isinstance(output, Tensor)
        return output

    return attend
