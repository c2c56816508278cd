"""Choose a kernel by trying it: one that imports but fails or miscomputes is not usable."""

import logging
from collections.abc import Callable
from functools import cache, partial
from typing import NamedTuple

import torch
from torch import Tensor

from ablate.model.attention.blockwise import blockwise_attention
from ablate.model.attention.contract import Kernel, Spans
from ablate.model.attention.cudnn import SHORTEST_DOCUMENT, cudnn_kernel
from ablate.model.attention.flash import flash_attn_kernel, torch_varlen_kernel
from ablate.model.devices import deterministic
from ablate_base.errors import UsageError

log = logging.getLogger(__name__)

# Fastest first, by their authors' figures. `python -m benchmarks gpu_kernels` times them.
KERNELS: dict[str, tuple[str, Callable[[], Kernel]]] = {
    "flash4": ("cuda", partial(flash_attn_kernel, 4)),
    "flash3": ("cuda", partial(flash_attn_kernel, 3)),
    "cudnn": ("cuda", lambda: cudnn_kernel(torch_varlen_kernel())),
    "flash2": ("cuda", partial(flash_attn_kernel, 2)),
    "torch_varlen": ("cuda", torch_varlen_kernel),
    "blockwise": ("cpu", lambda: blockwise_attention),
}
# Kernels have other code for one tile and for several, and for one query a document. Only a small
# window shows an error of one key.
_TRIALS = [
    (queries, keys, window)
    for window in (4, 130, None)
    for queries, keys in (((300, 5), (300, 140)), ((1, 1), (700, 40)))
]
_LONG_TRIAL = ((SHORTEST_DOCUMENT + 1,), (SHORTEST_DOCUMENT + 1,), None)


class NamedKernel(NamedTuple):
    name: str
    attend: Kernel


@cache
def select_kernel(
    request: str,
    device: torch.device,
    dtype: torch.dtype,
    head_dim: int,
    is_deterministic: bool = False,
) -> NamedKernel:
    """`request` is `auto`, `flash` (any version of the package) or a name in KERNELS."""
    refusals = []
    for name, (device_type, load) in KERNELS.items():
        if request != "auto" and not name.startswith(request):
            continue
        if device_type != device.type:
            refusals.append(f"{name} runs only on {device_type}")
            continue
        trials = [*_TRIALS, _LONG_TRIAL] if name == "cudnn" else _TRIALS
        try:
            kernel = load()
            with deterministic(is_deterministic):
                for queries, keys, window in trials:
                    _try_out(kernel, Spans(queries, keys, device), window, dtype, head_dim)
        except Exception as error:  # A mismatched wheel or an old GPU can raise anything.
            refusals.append(f"{name}: {type(error).__name__}: {error}".splitlines()[0])
            if not isinstance(error, ModuleNotFoundError):
                log.warning("Attention kernel passed over. %s", refusals[-1])
        else:
            return NamedKernel(name, kernel)
    raise UsageError(
        f"runtime.kernel={request} cannot run on {device} in {dtype} ({'; '.join(refusals)}). "
        "On a GPU use precision=bf16 and runtime.kernel=auto"
    )


def _try_out(
    kernel: Kernel, spans: Spans, window: int | None, dtype: torch.dtype, head_dim: int
) -> None:
    """Compare a small case of grouped heads with the CPU kernel, gradients too."""
    generator = torch.Generator().manual_seed(0)
    queries, keys = spans.query_lengths, spans.key_lengths

    def results(attend: Kernel, tensors: list[Tensor]) -> list[Tensor]:
        query, key, value = leaves = [tensor.requires_grad_() for tensor in tensors[1:]]
        outputs = [attend(query, key, value, Spans(queries, keys, query.device), window)]
        if max(queries) > 1:  # Only inference sends single queries.
            outputs += torch.autograd.grad(outputs[0], leaves, tensors[0])
        return [tensor.detach().float().cpu() for tensor in outputs]

    with torch.inference_mode(False), torch.enable_grad():
        shapes = [(sum(queries), 4, head_dim)] * 2 + [(sum(keys), 2, head_dim)] * 2
        drawn = [torch.randn(shape, generator=generator).to(dtype) for shape in shapes]
        actual = results(kernel, [x.to(spans.device, copy=True) for x in drawn])
        expected = results(blockwise_attention, [x.float() for x in drawn])
        torch.testing.assert_close(actual, expected, atol=0.08, rtol=0.05)
