"""Our decoder takes a transformers checkpoint only after computing the same logits from it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open
from torch import Tensor
from torch.overrides import TorchFunctionMode

from ablate.model.attention.blockwise import blockwise_attention
from ablate.model.attention.contract import Spans
from ablate.model.decoder import Decoder
from ablate.model.families import OWN_MODEL_TYPE
from ablate.model.pretrained import load_model
from ablate.model.weights import from_transformers
from ablate_base.errors import UsageError

_TOKENS = 96
_WINDOW = 24
_POSITION_STEP = 43
"""Spreads the few tokens over 4K positions, so that slow rotations show too."""
_TOLERANCE = 0.01
"""Of the logits' standard deviation. The rounding of far angles alone reaches a tenth of it."""
_HALF_DTYPES = {"BF16": torch.bfloat16, "F16": torch.float16}


class DisagreementError(UsageError):
    """The config reads as an architecture of ours, but transformers computes something else."""


def adopted(folder: Path, files: tuple[Path, ...], compares: bool = True) -> Decoder:
    """A decoder over the tensors that transformers loads, in the dtype in which they are stored."""
    reference = load_model(folder, _stored_dtype(files))
    if reference.config.model_type == OWN_MODEL_TYPE:
        return reference.decoder
    decoder = from_transformers(reference)
    if compares and not (error := _relative_error(decoder, reference)) <= _TOLERANCE:
        raise DisagreementError(
            f"our decoder's logits differ from transformers' on {folder}, by {error:.2g} standard "
            "deviations; it can only be scored as it is"
        )
    return decoder


def _stored_dtype(files: tuple[Path, ...]) -> torch.dtype:
    """The config's own word for it may be stale, and loading in that would round the weights."""
    readers = [safe_open(path, "pt") for path in files]
    kinds = {each.get_slice(name).get_dtype() for each in readers for name in each.keys()}  # noqa: SIM118
    return _HALF_DTYPES.get(kinds.pop(), torch.float32) if len(kinds) == 1 else torch.float32


@torch.inference_mode()
def _relative_error(decoder: Decoder, reference: Any) -> float:
    generator = torch.Generator().manual_seed(0)
    tokens = torch.randint(decoder.config.vocab_size, (_TOKENS,), generator=generator)
    positions, spans = _POSITION_STEP * torch.arange(_TOKENS), Spans.of((_TOKENS,), tokens.device)

    def attend(query: Tensor, key: Tensor, value: Tensor, window: int | None) -> Tensor:
        return blockwise_attention(query, key, value, spans, window and min(window, _WINDOW))

    with _InFullPrecision(), _narrowed_window(reference.config):
        ours = decoder(tokens, positions, attend, torch.nn.functional.linear)
        # Without a mask, transformers would take each jump in position for a new document.
        theirs = reference(
            tokens[None], torch.ones_like(tokens)[None], positions[None], use_cache=False
        ).logits[0]
    return ((ours - theirs).abs().max() / theirs.std().clamp(min=1e-6)).item()


@contextmanager
def _narrowed_window(config: Any) -> Iterator[None]:
    """A few tokens then show which layers have the window."""
    if window := getattr(config, "sliding_window", None):
        config.sliding_window = min(window, _WINDOW)
    yield
    if window:
        config.sliding_window = window


class _InFullPrecision(TorchFunctionMode):
    """Widens each weight as it is used, so that no second copy of the model is held."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        widened = (each.float() if isinstance(each, torch.nn.Parameter) else each for each in args)
        return func(*widened, **kwargs or {})
