"""Turn the settings of a run into a device, a dtype and a mode of torch."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from ablate_base.errors import require

DTYPES = {"bf16": torch.bfloat16, "fp32": torch.float32}


def resolve_device(name: str) -> torch.device:
    has_gpu = torch.cuda.is_available()
    require(name != "cuda" or has_gpu, "runtime.device=cuda, but torch sees no GPU; use cpu")
    if name == "cpu" or not has_gpu:
        return torch.device("cpu")
    return torch.device("cuda", torch.cuda.current_device())


def compute_dtype(precision: str, device: torch.device) -> torch.dtype:
    """A CPU without bf16 instructions multiplies ten to a hundred times faster in fp32."""
    has_bf16 = device.type == "cuda" or torch.cpu._is_avx512_bf16_supported()
    return DTYPES[precision] if has_bf16 else torch.float32


def device_name(device: torch.device) -> str:
    return torch.cuda.get_device_name(device) if device.type == "cuda" else "cpu"


def usable_bytes(device: torch.device) -> int:
    """Of a GPU. The rest is for the driver, NCCL and the gaps between allocations."""
    return int(0.85 * torch.cuda.get_device_properties(device).total_memory)


@contextmanager
def deterministic(is_wanted: bool) -> Iterator[None]:
    """Inside, an operation repeats bit for bit or raises. The flash kernels follow this too."""
    if not is_wanted or torch.are_deterministic_algorithms_enabled():
        yield
        return
    torch.use_deterministic_algorithms(True)
    try:
        yield
    finally:
        torch.use_deterministic_algorithms(False)
