"""The engine's interface over any transformers causal LM, for models that our decoder lacks."""

import copy
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from ablate.infer.engine import Completion, Tokens, require_known_tokens

_CHUNK_TOKENS = 2048
_LENGTH_DEPENDENT_ROPES = ("dynamic", "longrope")


class TransformersEngine:
    name = "transformers"

    def __init__(self, model: Any, device: torch.device | None = None) -> None:
        from transformers import GenerationConfig

        if device:
            for weight in model.parameters():  # On a CPU they would stay maps of the files.
                weight.data = weight.data.to(device, copy=True)
            model.to(device)
        model.generation_config = GenerationConfig()  # Greedy, with no penalty.
        self._model = model.eval()
        self._vocab_size = len(model.get_input_embeddings().weight)

    @torch.inference_mode()
    def complete(
        self,
        prompts: Sequence[Tokens],
        golds: Sequence[Tokens],
        new_tokens: int,
        is_finished: Callable[[list[int]], bool] = lambda _: False,
    ) -> Iterator[Completion]:
        require_known_tokens([*prompts, *golds], self._vocab_size)
        if not self._can_fork_cache:
            for index, (prompt, gold) in enumerate(zip(prompts, golds, strict=True)):
                chunks = self._logits([*prompt, *gold[:-1]], keep=len(gold))
                score = self._score(list(chunks), gold)
                yield index, self._generated(prompt, new_tokens, is_finished), *score
            return
        first, prefilled = torch.empty(0), None
        for index, (prompt, gold) in enumerate(zip(prompts, golds, strict=True)):
            # The options of one question follow each other, and generate nothing.
            if new_tokens or not (index and np.array_equal(prompt, prompts[index - 1])):
                prefilled = None
                first, prefilled = self._fed(prompt, None, keep=1)
            predicting = [first]
            if len(gold) > 1:
                predicting.append(self._fed(gold[:-1], copy.deepcopy(prefilled), len(gold) - 1)[0])
            tokens: list[int] = []
            while len(tokens) < new_tokens and not (tokens and is_finished(tokens)):
                logits = self._fed(tokens[-1:], prefilled, keep=1)[0] if tokens else first
                tokens.append(int(logits.argmax()))
            yield index, tokens, *self._score(predicting, gold)

    @torch.inference_mode()
    def token_losses(self, sequences: Sequence[Tokens]) -> list[NDArray[np.float32]]:
        require_known_tokens(sequences, self._vocab_size)
        results = []
        for sequence in sequences:
            targets, losses, start = self._tensor(sequence).roll(-1), [], 0
            for logits in self._logits(sequence, keep=len(sequence)):
                wanted = targets[start : (start := start + len(logits))]
                losses.append(F.cross_entropy(logits, wanted, reduction="none"))
            results.append(torch.cat(losses)[:-1].cpu().numpy())
        return results

    @cached_property
    def _can_fork_cache(self) -> bool:
        """Whether feeding a sequence in pieces is known to equal feeding it whole."""
        from transformers.cache_utils import DynamicLayer, DynamicSlidingWindowLayer

        ropes = str([getattr(module, "rope_type", "") for module in self._model.modules()])
        cache = self._model(self._tensor([0, 0])[None], use_cache=True).get("cache")
        kinds = {type(layer) for layer in getattr(cache, "layers", [None])}
        is_plain = kinds <= {DynamicLayer, DynamicSlidingWindowLayer}
        return is_plain and not any(kind in ropes for kind in _LENGTH_DEPENDENT_ROPES)

    def _fed(self, tokens: Tokens, cache: Any, keep: int) -> tuple[Tensor, Any]:
        inputs = self._tensor(tokens)[None]
        output = self._model(inputs, cache=cache, use_cache=True, logits_to_keep=keep)
        return _finite(output.logits[0, -keep:]), output.cache

    def _logits(self, tokens: Tokens, keep: int) -> Iterator[Tensor]:
        """The last `keep` logits of one pass over all the tokens, a chunk at a time."""
        if not keep:
            return
        states: list[Tensor] = []

        def hold_back(given: Tensor) -> Tensor:
            states.append(given[:, -keep:])
            return given[:, -1:]

        self._forget_length()
        whole = self._with_head_input(tokens, hold_back)
        if not states:  # Its head is no module, so it has made them all.
            yield _finite(whole[-keep:])
            return
        for chunk in states[0].split(_CHUNK_TOKENS, dim=1):
            # Through the model, since some scale or cap their logits after the head.
            yield _finite(self._with_head_input(tokens[:1], lambda _: chunk))  # noqa: B023

    def _with_head_input(self, tokens: Tokens, change: Callable[[Tensor], Tensor]) -> Tensor:
        head = self._model.get_output_embeddings() or torch.nn.Identity()
        with head.register_forward_pre_hook(lambda _, inputs: change(inputs[0])):
            return self._model(self._tensor(tokens)[None], use_cache=False).logits[0]

    def _generated(
        self, prompt: Tokens, new_tokens: int, is_finished: Callable[[list[int]], bool]
    ) -> list[int]:
        if not new_tokens:
            return []

        def has_ended(tokens: Tensor, *_: Any, **__: Any) -> Tensor:
            return tokens.new_tensor([is_finished(tokens[0, len(prompt) :].tolist())]).bool()

        self._forget_length()
        inputs = self._tensor(prompt)[None]
        output = self._model.generate(
            inputs,
            attention_mask=torch.ones_like(inputs),
            max_new_tokens=new_tokens,
            stopping_criteria=[has_ended],
        )
        return output[0, len(prompt) :].tolist()

    def _forget_length(self) -> None:
        """Dynamic RoPE keeps the frequencies of the longest input until it sees a short one."""
        self._model(self._tensor([0])[None], use_cache=False)

    def _score(self, predicting: list[Tensor], gold: Tokens) -> tuple[float, bool]:
        if not len(gold):
            return 0.0, True
        logits, targets = torch.cat(predicting), self._tensor(gold)
        loss = F.cross_entropy(logits, targets, reduction="sum").item()
        return -loss, bool((logits.argmax(1) == targets).all())

    def _tensor(self, tokens: Tokens) -> Tensor:
        return torch.tensor(tokens, dtype=torch.long, device=self._model.device)


def _finite(logits: Tensor) -> Tensor:
    if logits.isnan().any():
        raise FloatingPointError("the model's outputs are not finite, so it cannot be scored")
    return logits.float()
