"""The engine's interface over any transformers causal LM, for models that our decoder lacks."""

import copy
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from ablate.infer.engine import Completion, Tokens

_CHUNK_TOKENS = 2048
# A model with code of its own may use the older names.
_CACHE_NAMES = ("cache", "past_key_values", "cache_params")


class TransformersEngine:
    def __init__(self, model: Any) -> None:
        self._model = model.eval()

    @classmethod
    def load(
        cls,
        name: str | Path,
        revision: str | None,
        trust_code: bool,
        device: torch.device,
        dtype: torch.dtype,
    ) -> Self:
        from transformers import AutoModelForCausalLM

        model, report = AutoModelForCausalLM.from_pretrained(
            name,
            revision=revision,
            dtype=dtype,
            trust_remote_code=trust_code,
            use_safetensors=None if trust_code else True,
            output_loading_info=True,
        )
        if missing := sorted(report["missing_keys"]):  # transformers would fill them at random.
            raise ValueError(f"{name} lacks the weight {missing[0]}; is it a whole causal LM?")
        for weight in model.parameters():  # On a CPU they would stay maps of the files.
            weight.data = weight.data.to(device, copy=True)
        return cls(model.to(device))

    @torch.inference_mode()
    def complete(
        self,
        prompts: Sequence[Tokens],
        golds: Sequence[Tokens],
        new_tokens: int,
        is_finished: Callable[[list[int]], bool] = lambda _: False,
    ) -> Iterator[Completion]:
        for index, (prompt, gold) in enumerate(zip(prompts, golds, strict=True)):
            state: dict[str, Any] = {}
            logits = self._feed(prompt, state, keep=1)
            predicting = logits[: len(gold)]
            if len(gold) > 1:
                later = self._feed(gold[:-1], copy.deepcopy(state), keep=len(gold) - 1)
                predicting = torch.cat([logits, later])
            targets = self._tensor(gold)
            log_likelihood = -F.cross_entropy(predicting, targets, reduction="sum").item()
            tokens: list[int] = []
            while len(tokens) < new_tokens and not (tokens and is_finished(tokens)):
                logits = self._feed(tokens[-1:], state, keep=1) if tokens else logits
                tokens.append(int(logits.argmax()))
            yield index, tokens, log_likelihood, bool((predicting.argmax(1) == targets).all())

    @torch.inference_mode()
    def token_losses(self, sequences: Sequence[Tokens]) -> list[NDArray[np.float32]]:
        results = []
        for sequence in sequences:
            state: dict[str, Any] = {}
            losses = []
            for start in range(0, len(sequence) - 1, _CHUNK_TOKENS):
                chunk = sequence[start : start + _CHUNK_TOKENS + 1]
                logits = self._feed(chunk[:-1], state, keep=len(chunk) - 1)
                losses.append(F.cross_entropy(logits, self._tensor(chunk[1:]), reduction="none"))
            results.append(torch.cat(losses).cpu().numpy())
        return results

    def _feed(self, tokens: Tokens, state: dict[str, Any], keep: int) -> Tensor:
        """The last `keep` logits. `state` holds the cache, under the name that the model uses."""
        output = self._model(
            self._tensor(tokens)[None], use_cache=True, logits_to_keep=keep, **state
        )
        name = next((name for name in _CACHE_NAMES if name in output), None)
        if name is None:
            raise ValueError("this model returns no cache, so it cannot be scored")
        state[name] = output[name]
        logits = output.logits[0, -keep:].float()
        if logits.isnan().any():
            raise FloatingPointError("the model's outputs are not finite, so it cannot be scored")
        return logits

    def _tensor(self, tokens: Tokens) -> Tensor:
        return torch.tensor(tokens, dtype=torch.long, device=self._model.device)
