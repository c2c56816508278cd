"""Loss by position, and LongPPL (Fang et al., 2024): the loss on tokens that need far context."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice

import numpy as np

from evals.errors import TaskError
from evals.items import Item
from evals.kinds.base import Kind, Order, Output, Scores, Value
from evals.prompts import MAX_CHARACTERS_PER_TOKEN
from evals.protocols import LanguageModel, Tokenizer
from evals.sources import source_of
from evals.sources.base import Stored
from evals.task import Record, Task

_FIRST_POSITION_BIN = 256


class Perplexity(Kind):
    has_prompt = False

    def check(self, task: Task) -> None:
        super().check(task)
        if not isinstance(source_of(task), Stored):
            raise TaskError(
                f"task {task.name} measures perplexity, so it needs a file of documents"
            )

    def interpret(self, task: Task, row: Record) -> Record:
        if len(row.parts) > 1 or not isinstance(row.parts[0].get("text"), str):
            raise ValueError("`context` must be one text")
        return replace(row, answers=None)

    def build(self, order: Order) -> Iterator[tuple[Item, str]]:
        """Documents that fill at least half of the length, cut to it."""
        task, tokenizer, length = (
            order.prompter.task,
            order.prompter.tokenizer,
            order.prompter.length,
        )
        source, key_tokens = source_of(task), 0
        assert isinstance(source, Stored)

        def start_of(record: Record) -> str:
            return record.parts[0]["text"][: length * MAX_CHARACTERS_PER_TOKEN]

        def is_long(record: Record) -> bool:
            return order.prompter.fills_half(start_of(record))

        request = replace(self.request(task, length, order.data), is_wanted=is_long)
        for record in islice(filter(is_long, source.records(request)), task.samples):
            text, grading = start_of(record), {}
            tokens = tokenizer.encode([text])[0][: length - len(tokenizer.prefix)]
            if order.find_key_spans:
                offsets = np.array(tokenizer.offsets([text])[0][: len(tokens)])
                is_key = np.zeros(len(tokens), dtype=bool)
                for start, end in order.find_key_spans(text[: offsets[-1, 1]]):
                    is_key |= (offsets[:, 0] >= start) & (offsets[:, 1] <= end)
                grading["key_positions"] = (np.flatnonzero(is_key) + len(tokenizer.prefix)).tolist()
                key_tokens += int(is_key.sum())
            prompt = tokenizer.prefix + tokens
            yield (
                Item(
                    record.cluster, prompt, grading=grading, row=record.row, fields=record.own or {}
                ),
                text,
            )
        if order.find_key_spans and not key_tokens:
            raise TaskError(
                f"task {task.name} has no key token at length {length}; use longer documents and "
                "lengths, or lower eval.key_tokens.short_context"
            )

    def key(self, task: Task, item: Item) -> str:
        return f"{item.digest} losses"

    def ask(
        self, model: LanguageModel, tokenizer: Tokenizer, task: Task, items: Sequence[Item]
    ) -> Iterator[tuple[int, Output]]:
        for index, item in enumerate(items):
            [losses] = model.token_losses([item.prompt])
            yield index, {"losses": losses.astype(float).round(5).tolist()}

    def score(
        self, task: Task, items: Sequence[Item], outputs: Sequence[Output], is_chat: bool = False
    ) -> list[Scores]:
        return [_losses(item, out["losses"]) for item, out in zip(items, outputs, strict=True)]

    def is_per_token(self, task: Task) -> bool:
        return not task.options.get("key_tokens")


def _losses(item: Item, losses: list[float]) -> Scores:
    """Mean losses with their token counts. `loss@N` covers positions from N / 2 up to N."""
    by_position = np.array([np.nan, *losses])
    groups = {"loss": by_position[1:]}
    start, stop = 1, _FIRST_POSITION_BIN
    while start < len(by_position):
        groups[f"loss@{stop}"] = by_position[start:stop]
        start, stop = stop, 2 * stop
    if positions := item.grading.get("key_positions"):
        groups["key_token_loss"] = by_position[positions]
    return {name: Value(float(values.mean()), len(values)) for name, values in groups.items()}
