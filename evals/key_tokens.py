"""LongPPL's key tokens (Fang et al., 2024): those that only far context predicts."""

from dataclasses import dataclass

import numpy as np

from evals.errors import TaskError
from evals.protocols import LanguageModel, Tokenizer


@dataclass(frozen=True)
class KeyTokenRule:
    """A token is key if far context saves the evaluator over `alpha` nats and its loss is then
    below `-beta`. Each `block` of tokens shares a short context of `short_context` before it."""

    evaluator: str = "meta-llama/Llama-3.1-8B"
    alpha: float = 2.0
    beta: float = -2.0
    short_context: int = 4096
    block: int = 1024

    def __post_init__(self) -> None:
        if min(self.short_context, self.block) < 1:
            raise TaskError("short_context and block must be 1 or more")


def key_spans(
    text: str, model: LanguageModel, tokenizer: Tokenizer, rule: KeyTokenRule
) -> list[list[int]]:
    """The [start, end) characters of each run of key tokens."""
    [tokens], [offsets] = tokenizer.encode([text]), tokenizer.offsets([text])
    starts = range(rule.short_context, len(tokens), rule.block)
    if not starts:
        return []
    windows = [tokens[start - rule.short_context : start + rule.block] for start in starts]
    full, *blocks = model.token_losses([tokenizer.prefix + part for part in [tokens, *windows]])
    skipped = len(tokenizer.prefix) + rule.short_context - 1
    full, short = full[skipped:], np.concatenate([losses[skipped:] for losses in blocks])
    spans: list[list[int]] = []
    for index in np.flatnonzero((short - full > rule.alpha) & (full < -rule.beta)):
        start, end = offsets[rule.short_context + index]
        if spans and start <= spans[-1][1]:
            spans[-1][1] = end
        else:
            spans.append([start, end])
    return spans
