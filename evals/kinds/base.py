"""What every kind of task does."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from evals.errors import TaskError
from evals.items import Item
from evals.prompts import Prompter
from evals.protocols import LanguageModel, Tokenizer
from evals.sources import source_of
from evals.sources.base import Request, Stored
from evals.task import Record, Task

LIKELIHOOD = "answer_log_likelihood"

Output = dict[str, Any]
"""What a model gave for one item. It is stored, so that scoring can be redone without the model."""


def reply_output(answer: str | None, log_likelihood: float) -> Output:
    """`answer` is None if the model was still thinking."""
    output: Output = {"text": answer or "", "log_likelihood": log_likelihood}
    return output if answer is not None else output | {"is_thinking": True}


class Value(NamedTuple):
    value: float
    weight: float = 1.0
    """Losses are pooled over tokens, so a document weighs as many as it has."""


Scores = dict[str, Value]


@dataclass(frozen=True)
class Order:
    """The items to build: one task at one length."""

    prompter: Prompter
    data: Path
    """The folder of benchmark files."""
    must_fill: bool = False
    """Leave out a user's rows that a shorter length already holds."""
    find_key_spans: Callable[[str], list[list[int]]] | None = None


class Kind:
    metrics: tuple[str, ...] = ()
    """Those that can enter the headline score. The first is the default."""
    has_prompt = True
    """Whether an item is a question, which a chat template can hold and a probe can follow."""
    is_self_contained = True
    """False if another program builds and scores its items, which is too slow for a trial."""

    def check(self, task: Task) -> None:
        """Raises if the task's settings do not fit this kind."""
        if wrong := sorted(set(task.metrics) - set(self.metrics)):
            raise TaskError(
                f"task {task.name} of kind {task.kind} has no {wrong[0]}; use one of "
                f"{', '.join(self.metrics)}"
            )

    def check_file(self, task: Task) -> None:
        """Raises if the first row does not fit. The others are checked as items are built."""
        if isinstance(source := source_of(task), Stored):
            source.check(self.request(task, 0, Path()))

    def request(self, task: Task, length: int, data: Path) -> Request:
        return Request(task, length, data, interpret=lambda row: self.interpret(task, row))

    def interpret(self, task: Task, row: Record) -> Record:
        """A user's row, with its answers as this kind scores them. Raises ValueError if unfit."""
        raise NotImplementedError

    def build(self, order: Order) -> Iterator[tuple[Item, str]]:
        """Each item, with its prompt as text. More `samples` keep the earlier items."""
        raise NotImplementedError

    def key(self, task: Task, item: Item) -> str:
        """Two items with one key get one output from a given model."""
        raise NotImplementedError

    def ask(
        self, model: LanguageModel, tokenizer: Tokenizer, task: Task, items: Sequence[Item]
    ) -> Iterator[tuple[int, Output]]:
        """Each index and output as soon as it is ready, so that the caller can store it."""
        raise NotImplementedError

    def score(
        self, task: Task, items: Sequence[Item], outputs: Sequence[Output], is_chat: bool = False
    ) -> list[Scores]:
        raise NotImplementedError

    def chance(self, task: Task, items: Sequence[Item]) -> float | None:
        """The headline score of a guess, where it is known."""
        return task.chance

    def is_per_token(self, task: Task) -> bool:
        """Whether a score depends on what a token is, so that tokenizers cannot be compared."""
        return False

    def origin(self, task: Task) -> str:
        """What its protocols start with."""
        return ""
