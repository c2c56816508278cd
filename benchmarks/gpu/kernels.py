"""Each usable attention kernel, forward and backward, against the FlashAttention 2 in torch."""

import statistics
from contextlib import suppress

import torch

from ablate.model.accounting import attended_pairs
from ablate.model.attention.contract import Kernel, Spans
from ablate.model.attention.select import KERNELS, select_kernel
from ablate_base.errors import UsageError
from benchmarks.measure import Options, Row, timed
from benchmarks.training import EIGHT_DOCUMENTS

_HEADS, _KV_HEADS, _DIM = 16, 4, 128
_SHAPES = {
    "8k": ((8192,) * 4, None),
    "64k": ((65_536,), None),
    "packed": (EIGHT_DOCUMENTS, None),
    "window": ((65_536,), 4096),
}


def kernel_rates(options: Options) -> list[Row]:
    rates = {}
    for name in KERNELS:
        with suppress(UsageError):
            kernel = select_kernel(name, options.device, options.dtype, _DIM).attend
            rates[name] = {key: _tflops(kernel, *_SHAPES[key], options) for key in _SHAPES}
    return [
        {"case": f"kernel_{name}_{key}", "ratio": rate / rates["torch_varlen"][key], "tflops": rate}
        for name, by_shape in rates.items()
        for key, rate in by_shape.items()
    ]


def _tflops(
    kernel: Kernel, lengths: tuple[int, ...], window: int | None, options: Options
) -> float:
    upstream, *inputs = (
        torch.randn(sum(lengths), heads, _DIM, device=options.device, dtype=options.dtype)
        for heads in (_HEADS, _HEADS, _KV_HEADS, _KV_HEADS)
    )
    inputs, spans = [x.requires_grad_() for x in inputs], Spans.of(lengths, options.device)

    def both_ways() -> None:
        for _ in range(4):
            torch.autograd.grad(kernel(*inputs, spans, window), inputs, upstream)

    seconds = statistics.median([timed(both_ways)[0] for _ in range(options.repeats + 1)][1:]) / 4
    return 12 * _HEADS * _DIM * sum(attended_pairs(n, window) for n in lengths) / seconds / 1e12
