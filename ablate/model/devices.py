"""Turn the names in a config into a device and a dtype."""

import torch

from ablate.errors import require

DTYPES = {"bf16": torch.bfloat16, "fp32": torch.float32}


def resolve_device(name: str) -> torch.device:
    has_gpu = torch.cuda.is_available()
    require(name != "cuda" or has_gpu, "runtime.device=cuda, but torch sees no GPU; use cpu")
    if name == "cpu" or not has_gpu:
        return torch.device("cpu")
    return torch.device("cuda", torch.cuda.current_device())


def device_name(device: torch.device) -> str:
    return torch.cuda.get_device_name(device) if device.type == "cuda" else "cpu"
