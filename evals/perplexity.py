"""Loss by position, and LongPPL (Fang et al., 2024): the loss on tokens that need far context."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np

from evals.errors import TaskError
from evals.items import Item
from evals.prompts import MAX_CHARACTERS_PER_TOKEN
from evals.protocols import LanguageModel, Tokenizer
from evals.sources import source_of
from evals.sources.base import Request, Stored
from evals.task import Task

_FIRST_POSITION_BIN = 256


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


def build_documents(
    task: Task,
    tokenizer: Tokenizer,
    length: int,
    data: Path,
    find_key_spans: Callable[[str], list[list[int]]] | None = None,
) -> Iterator[Item]:
    """The first documents that fill at least half of `length`, cut to it."""
    key_tokens = 0
    for cluster, text, tokens in islice(_long_texts(task, tokenizer, length, data), task.samples):
        grading = {}
        if find_key_spans:
            offsets = np.array(tokenizer.offsets([text])[0][: len(tokens)])
            is_key = np.zeros(len(tokens), dtype=bool)
            for start, end in find_key_spans(text[: offsets[-1, 1]]):
                is_key |= (offsets[:, 0] >= start) & (offsets[:, 1] <= end)
            grading["key_positions"] = (np.flatnonzero(is_key) + len(tokenizer.prefix)).tolist()
            key_tokens += is_key.sum()
        yield Item(cluster, tokenizer.prefix + tokens, grading=grading)
    if find_key_spans and not key_tokens:
        raise TaskError(
            f"task {task.name} has no key token at length {length}; use longer documents and "
            "lengths, or lower eval.key_tokens.short_context"
        )


def _long_texts(
    task: Task, tokenizer: Tokenizer, length: int, data: Path
) -> Iterator[tuple[str, str, list[int]]]:
    source = source_of(task)
    if not isinstance(source, Stored):
        raise TaskError(f"task {task.name} measures perplexity, so it needs a file of documents")
    for record in source.records(Request(task, length, data)):
        text = record.parts[0]["text"][: length * MAX_CHARACTERS_PER_TOKEN]
        [tokens] = tokenizer.encode([text])
        if 2 * len(tokens) >= length:
            yield record.cluster, text, tokens[: length - len(tokenizer.prefix)]


def perplexity_scores(item: Item, losses: list[float]) -> dict[str, tuple[float, int]]:
    """Mean losses with their token counts. `loss@N` covers positions from N / 2 up to N."""
    by_position = np.array([np.nan, *losses])
    groups = {"loss": by_position[1:]}
    start, stop = 1, _FIRST_POSITION_BIN
    while start < len(by_position):
        groups[f"loss@{stop}"] = by_position[start:stop]
        start, stop = stop, 2 * stop
    if positions := item.grading.get("key_positions"):
        groups["key_token_loss"] = by_position[positions]
    return {name: (float(values.mean()), len(values)) for name, values in groups.items()}
