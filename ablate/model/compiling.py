"""torch.compile for the halves of a block, without touching the model's definition."""

from collections.abc import Callable
from functools import cache
from typing import Any

import torch

from ablate.model.decoder import Block


@cache
def compiled_half(name: str, is_dynamic: bool = False) -> Callable[..., Any]:
    """One function serves every layer and cell of a shape; if dynamic, any number of tokens too."""
    # A process runs many shapes. With fullgraph, passing the limit raises and never goes eager.
    torch._dynamo.config.recompile_limit = torch._dynamo.config.accumulated_recompile_limit = 4096
    return torch.compile(getattr(Block, name), fullgraph=True, dynamic=is_dynamic)
