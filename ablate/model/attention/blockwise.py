"""The CPU kernel: torch's fused CPU attention, called only on the tiles that a query can see.

The ATen operators are used directly because they return the log-sum-exp, which merges tiles, and
because one backward pass can then add each tile's gradients in place.
"""

from collections.abc import Iterator
from functools import lru_cache
from itertools import groupby
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ablate.model.attention.contract import Spans

_forward_tile = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu
_backward_tile = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu_backward


class _Tile(NamedTuple):
    queries: slice
    keys: slice
    is_causal: bool = False
    bias: Tensor | None = None
    merges: bool = False
    """Whether an earlier tile covered the same queries."""


class _Run(NamedTuple):
    """Neighbouring documents of one shape, which go through the operator as a batch."""

    documents: int
    queries: slice
    keys: slice
    tiles: list[_Tile]

    def query_view(self, packed: Tensor) -> Tensor:
        return packed[self.queries].unflatten(0, (self.documents, -1)).transpose(1, 2)

    def key_view(self, packed: Tensor) -> Tensor:
        return packed[self.keys].unflatten(0, (self.documents, -1)).transpose(1, 2)


def blockwise_attention(
    query: Tensor, key: Tensor, value: Tensor, spans: Spans, window: int | None
) -> Tensor:
    return _BlockwiseAttention.apply(query, key, value, list(_runs(spans, window, query.dtype)))


def _runs(spans: Spans, window: int | None, dtype: torch.dtype) -> Iterator[_Run]:
    first_query = first_key = 0
    for (queries, keys), group in groupby(zip(spans.query_lengths, spans.key_lengths, strict=True)):
        documents = len(list(group))
        if queries:
            yield _Run(
                documents,
                slice(first_query, first_query + documents * queries),
                slice(first_key, first_key + documents * keys),
                list(_tiles(queries, keys, window, dtype)),
            )
        first_query += documents * queries
        first_key += documents * keys


def _tiles(queries: int, keys: int, window: int | None, dtype: torch.dtype) -> Iterator[_Tile]:
    past = keys - queries
    if window is None or window >= keys:
        yield _Tile(slice(0, queries), slice(past, keys), is_causal=True)
        if past:
            yield _Tile(slice(0, queries), slice(0, past), merges=True)
        return
    # A block computes block / window more pairs than it needs; a smaller one costs more calls.
    block = min(max(window // 4, 64), 256)
    band = _band(block, window, dtype)
    for start in range(0, queries, block):
        stop = min(start + block, queries)
        reach = past + start - window + 1
        first_key = max(reach, 0)
        bias = band[: stop - start, first_key - reach : past + stop - reach]
        yield _Tile(slice(start, stop), slice(first_key, past + stop), bias=bias)


@lru_cache(maxsize=8)
def _band(block: int, window: int, dtype: torch.dtype) -> Tensor:
    """Additive mask of one block of queries: row i sees columns i to i + window - 1."""
    distance = torch.arange(block + window - 1) - torch.arange(block)[:, None]
    return torch.where((distance >= 0) & (distance < window), 0.0, -torch.inf).to(dtype)


class _BlockwiseAttention(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, query: Tensor, key: Tensor, value: Tensor, runs: list[_Run]) -> Tensor:
        output = query.new_empty(query.shape)
        log_sum = query.new_empty(
            query.shape[:2], dtype=torch.promote_types(query.dtype, torch.float32)
        )
        for run in runs:
            q, out, lse = map(run.query_view, (query, output, log_sum))
            k, v = map(run.key_view, (key, value))
            for rows, columns, is_causal, bias, merges in run.tiles:
                tile_out, tile_lse = _forward_tile(
                    q[:, :, rows],
                    k[:, :, columns],
                    v[:, :, columns],
                    0.0,
                    is_causal,
                    attn_mask=bias,
                )
                if merges:
                    share = torch.sigmoid(tile_lse - lse[:, :, rows])[..., None]
                    tile_out = out[:, :, rows] * (1 - share) + tile_out * share
                    tile_lse = torch.logaddexp(lse[:, :, rows], tile_lse)
                out[:, :, rows], lse[:, :, rows] = tile_out, tile_lse
        ctx.save_for_backward(query, key, value, output, log_sum)
        ctx.runs = runs
        return output

    @staticmethod
    def backward(ctx: Any, grad_output: Tensor) -> tuple[Tensor, Tensor, Tensor, None]:
        query, key, value, output, log_sum = ctx.saved_tensors
        grad_output = grad_output.contiguous()
        grad_query = query.new_zeros(query.shape)
        # Many tiles add to one key, which bf16 would round each time.
        grad_key, grad_value = log_sum.new_zeros(key.shape), log_sum.new_zeros(value.shape)
        for run in ctx.runs:
            grad_out, q, out, lse, dq = map(
                run.query_view, (grad_output, query, output, log_sum, grad_query)
            )
            k, v, dk, dv = map(run.key_view, (key, value, grad_key, grad_value))
            for rows, columns, is_causal, bias, _ in run.tiles:
                tile_dq, tile_dk, tile_dv = _backward_tile(
                    *(grad_out[:, :, rows], q[:, :, rows], k[:, :, columns], v[:, :, columns]),
                    *(out[:, :, rows], lse[:, :, rows], 0.0, is_causal),
                    attn_mask=bias,
                )
                dq[:, :, rows].add_(tile_dq)
                dk[:, :, columns].add_(tile_dk)
                dv[:, :, columns].add_(tile_dv)
        return grad_query, grad_key.to(key.dtype), grad_value.to(value.dtype), None
