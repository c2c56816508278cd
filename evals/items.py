"""Items: prompts in tokens, built once and then identical for every model."""

import hashlib
import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import count, islice
from pathlib import Path
from typing import Any

import numpy as np

from evals.errors import TaskError
from evals.metrics import flatten
from evals.prompts import Prompt, Prompter
from evals.protocols import Tokens
from evals.sources import source_of
from evals.sources.base import Generated, Request
from evals.task import Record

_FORMAT = b"1"
_SIZING_ROUNDS = 12
_SIZING_MARGIN = 0.005


@dataclass(frozen=True)
class Item:
    cluster: str
    prompt: Tokens
    gold: Tokens = ()
    answers: Any = None
    depth: float | None = None
    is_truncated: bool = False
    lost_answer: bool = False
    """Truncation removed the part of the context that holds the answer."""
    grading: dict[str, Any] = field(default_factory=dict)
    needle: str = ""

    @property
    def digest(self) -> str:
        tokens = np.concatenate([self.prompt, [-1], self.gold]).astype("<i4")
        return hashlib.sha256(tokens.tobytes()).hexdigest()[:24]


def build_items(prompter: Prompter, data: Path) -> Iterator[tuple[Item, str]]:
    """Each item with its prompt as text. Raising `samples` keeps the earlier items as they are."""
    task = prompter.task
    source, request = source_of(task), Request(task, prompter.length, data)
    if isinstance(source, Generated):
        for prompt in islice(_filled(prompter, source, request), task.samples):
            yield _item(prompter, prompt, prompt.record), prompt.text
    else:
        for record in source.records(request):
            prompt = prompter.fitted(record)
            yield _item(prompter, prompt, record), prompt.text


def _filled(prompter: Prompter, source: Generated, request: Request) -> Iterator[Prompt]:
    """Contexts drawn at the largest size that fits, so that nothing is ever cut."""

    def draw(index: int, size: int, questions: int | None = None) -> tuple[list[Prompt], int]:
        prompts = prompter.prompts(source.draw(request, index, size)[:questions])
        return prompts, max(map(prompter.excess, prompts))

    size, tokens_per_unit = _largest_size(lambda n: draw(0, n, 1)[1], source.smallest, prompter)
    for index in count():
        trial = size
        while (drawn := draw(index, trial))[1] > 0:
            if trial == source.smallest:
                raise prompter.too_short()
            trial = max(source.smallest, trial - 1 - int(drawn[1] / tokens_per_unit))
        yield from drawn[0]


def _largest_size(excess_at: Any, smallest: int, prompter: Prompter) -> tuple[int, float]:
    """Tokens grow almost linearly with size, so a few secant steps find it."""
    base = excess_at(smallest)
    if base > 0:
        raise prompter.too_short()
    # The margin spares most later contexts a second draw.
    room = -base - int(_SIZING_MARGIN * prompter.length)
    size, tokens_per_unit = smallest + 16, 1.0
    for _ in range(_SIZING_ROUNDS):
        tokens_per_unit = max((excess_at(size) - base) / (size - smallest), 0.1)
        previous, size = size, smallest + max(0, int(room / tokens_per_unit))
        if size == smallest or abs(size - previous) <= _SIZING_MARGIN * size:
            break
    return size, tokens_per_unit


def _item(prompter: Prompter, prompt: Prompt, whole: Record) -> Item:
    task, shown = prompter.task, prompt.record
    answers, grading = shown.answers, shown.grading
    is_truncated, lost_answer = shown is not whole, False
    if task.kind == "rerank":  # A passage that the model never saw cannot be ranked.
        answers = {part["id"]: whole.answers[part["id"]] for part in shown.parts}
        lost_answer = sum(answers.values()) < sum(whole.answers.values())
    elif is_truncated and task.kind not in ("icl", "choice", "summary"):
        golds = [gold.lower() for gold in flatten(answers)]
        before, after = (prompter.context(record).lower() for record in (whole, shown))
        held, holds = (sum(gold in text for gold in golds) for text in (before, after))
        needs_all = task.kind in ("ruler", "asqa", "qampari")
        lost_answer = holds < held if needs_all else bool(held and not holds)
    if task.grader:
        grading = {**grading, "question": shown.fields.get("question", "")}
    if task.grader == "citations":
        grading["documents"] = [f"{part['title']}\n{part['text']}" for part in shown.parts]
    return Item(
        shown.cluster,
        prompt.tokens,
        prompt.gold,
        answers,
        shown.depth,
        is_truncated,
        lost_answer,
        grading,
        shown.needle or (flatten(answers)[0] if task.likelihood else ""),
    )


def save_items(path: Path, items: Iterable[Item]) -> None:
    import pyarrow as pa

    tokens = pa.list_(pa.int32())
    columns = {"prompt": tokens, "gold": tokens, "details": pa.large_string()}
    schema = pa.schema(columns, metadata={b"format": _FORMAT})
    saved = 0
    with pa.ipc.new_file(str(path), schema) as writer:
        for item in items:
            details = {name: value for name, value in vars(item).items() if name not in columns}
            writer.write(
                pa.record_batch([[item.prompt], [item.gold], [json.dumps(details)]], schema)
            )
            saved += 1
    if not saved:
        raise TaskError("a task has no usable record at this length; lower eval.lengths")


def load_items(path: Path) -> Sequence[Item]:
    """Prompts stay memory-mapped, so a large suite costs little memory."""
    import pyarrow as pa

    reader = pa.ipc.open_file(pa.memory_map(str(path)))
    if reader.schema.metadata[b"format"] != _FORMAT:
        raise TaskError(f"{path} was written by a newer release; upgrade longablate")
    return [
        Item(
            prompt=batch["prompt"].values.to_numpy(),
            gold=batch["gold"].values.to_numpy(),
            **json.loads(batch["details"][0].as_py()),
        )
        for batch in map(reader.get_batch, range(reader.num_record_batches))
    ]
