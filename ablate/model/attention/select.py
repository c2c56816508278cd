"""Choose a kernel by trying it: one that imports but fails or miscomputes is not usable."""

import logging
from collections.abc import Callable
from functools import cache, partial
from typing import NamedTuple

import torch

from ablate.errors import UsageError
from ablate.model.attention.blockwise import blockwise_attention
from ablate.model.attention.contract import Kernel, Spans
from ablate.model.attention.flash import flash_attn_kernel, torch_varlen_kernel

log = logging.getLogger(__name__)

# Fastest first, by their authors' figures.
KERNELS: dict[str, tuple[str, Callable[[], Kernel]]] = {
    "flash4": ("cuda", partial(flash_attn_kernel, 4)),
    "flash3": ("cuda", partial(flash_attn_kernel, 3)),
    "flash2": ("cuda", partial(flash_attn_kernel, 2)),
    "torch_varlen": ("cuda", torch_varlen_kernel),
    "blockwise": ("cpu", lambda: blockwise_attention),
}


class NamedKernel(NamedTuple):
    name: str
    attend: Kernel


@cache
def select_kernel(
    request: str, device: torch.device, dtype: torch.dtype, head_dim: int
) -> NamedKernel:
    """`request` is `auto`, `flash` (any version of the package) or a name in KERNELS."""
    refusals = []
    for name, (device_type, load) in KERNELS.items():
        if request != "auto" and not name.startswith(request):
            continue
        if device_type != device.type:
            refusals.append(f"{name} runs only on {device_type}")
            continue
        try:
            kernel = load()
            for window in (4, None):
                _try_out(kernel, device, dtype, head_dim, window)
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
    kernel: Kernel, device: torch.device, dtype: torch.dtype, head_dim: int, window: int | None
) -> None:
    """Compare a small packed, grouped, partly cached case with the CPU kernel, gradients too."""
    queries, keys = (19, 5), (19, 12)
    generator = torch.Generator().manual_seed(0)

    def results(attend: Kernel, inputs: list[torch.Tensor]) -> list[torch.Tensor]:
        query, key, value = leaves = [tensor.requires_grad_() for tensor in inputs]
        output = attend(query, key, value, Spans(queries, keys, query.device), window)
        gradients = torch.autograd.grad(output.sum(), leaves)
        return [tensor.detach().float().cpu() for tensor in (output, *gradients)]

    with torch.inference_mode(False), torch.enable_grad():
        shapes = [(sum(queries), 4, head_dim), *[(sum(keys), 2, head_dim)] * 2]
        inputs = [torch.randn(shape, generator=generator) for shape in shapes]
        actual = results(kernel, [tensor.to(device, dtype, copy=True) for tensor in inputs])
        expected = results(blockwise_attention, inputs)
    torch.testing.assert_close(actual, expected, atol=0.1, rtol=0.05)
