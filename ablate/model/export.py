"""Write a decoder as a transformers folder, and prove that it reloads as the same function."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from transformers import AutoModelForCausalLM

from ablate.model.attention.blockwise import blockwise_attention
from ablate.model.attention.contract import Spans
from ablate.model.decoder import Decoder
from ablate.model.families import InexpressibleError
from ablate.model.own_class import LongablateConfig, LongablateForCausalLM
from ablate.model.weights import to_transformers

TOLERANCE = 1e-4
_COMPARED_TOKENS = 64
_STUB = "modeling_longablate"
_STUB_CODE = '''"""This architecture has no stock class. It needs the longablate package."""

from ablate.model.own_class import LongablateConfig, LongablateForCausalLM

__all__ = ["LongablateConfig", "LongablateForCausalLM"]
'''


def export_model(model: Decoder, folder: Path, **options: Any) -> tuple[str, float]:
    """Returns the class's name, and the reloaded model's largest error in a logit."""
    try:
        exported = to_transformers(model, **options)
    except InexpressibleError:
        exported = _in_own_class(model, **options)
        (folder / f"{_STUB}.py").write_text(_STUB_CODE)
    exported.save_pretrained(folder)
    name = type(exported).__name__
    del exported
    return name, _reload_error(model.float(), folder)


def _in_own_class(model: Decoder, **options: Any) -> Any:
    auto_map = {
        "AutoConfig": f"{_STUB}.LongablateConfig",
        "AutoModelForCausalLM": f"{_STUB}.LongablateForCausalLM",
    }
    config = LongablateConfig(asdict(model.config.effective()), auto_map=auto_map, **options)
    with torch.device("meta"):
        exported = LongablateForCausalLM(config)
    exported.decoder = model
    return exported


@torch.inference_mode()
def _reload_error(model: Decoder, folder: Path) -> float:
    """Compares the tokens past the window, where a lost window or RoPE setting shows."""
    length = max(spec.window or 0 for spec in model.config.layer_specs) + 2 * _COMPARED_TOKENS
    tokens = torch.randint(
        model.config.vocab_size, (length,), generator=torch.Generator().manual_seed(0)
    )
    spans = Spans.of((length,), tokens.device)

    def attend(query: Tensor, key: Tensor, value: Tensor, window: int | None) -> Tensor:
        return blockwise_attention(query, key, value, spans, window)

    expected = model(
        tokens, torch.arange(length), attend, lambda x, weight: x[-_COMPARED_TOKENS:] @ weight.T
    )
    reloaded = AutoModelForCausalLM.from_pretrained(
        folder, dtype=torch.float32, trust_remote_code=False
    )
    error = (
        (reloaded(tokens[None], logits_to_keep=_COMPARED_TOKENS).logits[0] - expected)
        .abs()
        .max()
        .item()
    )
    if not error <= TOLERANCE * max(1.0, expected.abs().max().item()):
        raise RuntimeError(f"the export reloads with logits off by {error:.2g}, so it was not kept")
    return error
