"""Get a model's raw outputs for items. Scoring is apart, so outputs can be rescored."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from evals.items import Item
from evals.protocols import LanguageModel, Tokenizer
from evals.task import Task

Output = dict[str, Any]
"""`text` and `log_likelihood`, or for perplexity `losses`."""


@dataclass(frozen=True)
class StopRule:
    """Stops on decoded text, so a stop string is found inside a merged token too."""

    tokenizer: Tokenizer
    strings: tuple[str, ...]
    skips_leading_space: bool = True
    """A reply may start on the line after the cue."""

    def __call__(self, tokens: list[int]) -> bool:
        if tokens[-1] in self.tokenizer.end_tokens:
            return True
        if not self.strings:
            return False
        text = self.tokenizer.decode(tokens)
        return cut_at_stop(text, self.strings, self.skips_leading_space) != text

    def text(self, tokens: list[int]) -> str:
        has_ended = bool(tokens) and tokens[-1] in self.tokenizer.end_tokens
        text = self.tokenizer.decode(tokens[:-1] if has_ended else tokens)
        return cut_at_stop(text, self.strings, self.skips_leading_space)


def cut_at_stop(text: str, stops: Sequence[str], skips_leading_space: bool = True) -> str:
    start = len(text) - len(text.lstrip()) if skips_leading_space else 0
    places = [text.find(stop, start) for stop in stops]
    return text[: min((place for place in places if place >= 0), default=None)]


def request_key(task: Task, item: Item) -> str:
    """Two requests with one key get one output from a given model."""
    decoding = "losses" if task.kind == "perplexity" else [task.new_tokens, *task.stop]
    return f"{item.digest} {decoding}"


def run_items(
    model: LanguageModel, tokenizer: Tokenizer, task: Task, items: Sequence[Item]
) -> Iterator[tuple[int, Output]]:
    """Yield each index and output as soon as it is ready, so that the caller can store it."""
    if task.kind == "perplexity":
        for index, item in enumerate(items):
            [losses] = model.token_losses([item.prompt])
            yield index, {"losses": losses.astype(float).round(5).tolist()}
        return
    stop = StopRule(tokenizer, task.stop)
    prompts, golds = [item.prompt for item in items], [item.gold for item in items]
    for index, tokens, log_likelihood, _ in model.complete(prompts, golds, task.new_tokens, stop):
        yield index, {"text": stop.text(tokens), "log_likelihood": log_likelihood}
