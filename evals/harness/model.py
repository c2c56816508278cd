"""Any `LanguageModel` as an lm-eval `LM`."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from lm_eval.api.model import TemplateLM
from lm_eval.models.utils import normalize_gen_kwargs
from lm_eval.utils import get_rolling_token_windows, make_disjoint_window

from evals.errors import TaskError
from evals.protocols import LanguageModel, Tokenizer
from evals.stopping import StopRule


class HarnessModel(TemplateLM):
    """Requests that share a context share its prefill. No prompt is ever cut."""

    def __init__(
        self, model: LanguageModel, tokenizer: Tokenizer, max_length: int, longest: int = 0
    ) -> None:
        """Rolling losses take windows of `max_length`. Other requests may reach `longest`."""
        super().__init__()
        self._model, self._tokenizer, self.max_length = model, tokenizer, max_length
        self._longest = max(longest, max_length)

    @property
    def eot_token_id(self) -> int:
        return self._tokenizer.eos

    @property
    def prefix_token_id(self) -> int:
        return (self._tokenizer.prefix or [self._tokenizer.eos])[0]

    def tok_encode(
        self, string: str, add_special_tokens: bool | None = None, **_: Any
    ) -> list[int]:
        prefix = [] if add_special_tokens is False else self._tokenizer.prefix
        return prefix + self._tokenizer.encode([string])[0]

    def _loglikelihood_tokens(self, requests: Sequence[Any], **_: Any) -> list[tuple[float, bool]]:
        prompts = [context or [self.prefix_token_id] for _, context, _ in requests]
        golds = [continuation for *_, continuation in requests]
        if not all(golds):
            raise TaskError(
                "one token spans the end of an lm-eval context and its continuation, which leaves "
                "that no token to score; change the task's target_delimiter"
            )
        self._require_fit([len(p) + len(g) - 1 for p, g in zip(prompts, golds, strict=True)])
        scored = sorted(self._model.complete(prompts, golds, 0, lambda _: True))
        return [(log_likelihood, is_greedy) for *_, log_likelihood, is_greedy in scored]

    def loglikelihood_rolling(self, requests: Sequence[Any], **_: Any) -> list[float]:
        totals = []
        for request in requests:
            tokens = self.tok_encode(request.args[0], add_special_tokens=False)
            spans = get_rolling_token_windows(tokens, self.prefix_token_id, self.max_length, 1)
            windows = [(None, *make_disjoint_window(span)) for span in spans]
            totals.append(sum(value for value, _ in self._loglikelihood_tokens(windows)))
        return totals

    def generate_until(self, requests: Sequence[Any], **_: Any) -> list[str]:
        by_rule = defaultdict(list)
        for index, request in enumerate(requests):
            options = normalize_gen_kwargs(request.args[1])
            if options["do_sample"] or options.get("num_beams", 1) > 1:
                raise TaskError(f"{request.task_name} samples its replies; our engine is greedy")
            by_rule[tuple(filter(None, options["until"])), options["max_gen_toks"]].append(index)
        replies = {}
        for (stops, new_tokens), indices in by_rule.items():
            rule = StopRule(self._tokenizer, stops, skips_leading_space=False)
            prompts = [
                self.tok_encode(requests[i].args[0]) or [self.prefix_token_id] for i in indices
            ]
            self._require_fit([len(prompt) + new_tokens for prompt in prompts])
            for place, tokens, *_scores in self._model.complete(
                prompts, [[]] * len(prompts), new_tokens, rule
            ):
                replies[indices[place]] = rule.text(tokens) or ""
        return [replies[index] for index in range(len(requests))]

    def _require_fit(self, lengths: list[int]) -> None:
        if max(lengths, default=0) > self._longest:
            raise TaskError(
                f"an lm-eval request has {max(lengths)} tokens, over the model's "
                f"{self._longest}; raise eval.lengths, or choose a shorter task"
            )
