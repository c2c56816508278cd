"""From raw outputs to item scores, and from those to a task's scores."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from evals.errors import TaskError
from evals.graders import Graders
from evals.items import Item
from evals.kinds import kind_of
from evals.kinds.base import Output, Value
from evals.task import Task


class ItemScore(NamedTuple):
    item: int
    metric: str
    value: float
    weight: float


@dataclass(frozen=True)
class TaskResult:
    items: list[ItemScore]
    headline: tuple[str, ...]
    """The metrics, all from 0 to 100, that enter the category's mean."""
    counts: dict[str, int]
    chance: float | None

    def means(self) -> dict[str, float]:
        by_metric = defaultdict(list)
        for row in self.items:
            by_metric[row.metric].append(row)
        means = {
            metric: sum(row.value * row.weight for row in rows) / sum(row.weight for row in rows)
            for metric, rows in by_metric.items()
        }
        if "key_token_loss" in means:
            means["longppl"] = math.exp(means["key_token_loss"])
        return means


def score_outputs(
    task: Task,
    items: Sequence[Item],
    outputs: Sequence[Output],
    graders: Graders,
    is_chat: bool = False,
) -> TaskResult:
    counts = {
        "items": len(items),
        "truncated": sum(item.is_truncated for item in items),
        "lost_answers": sum(item.lost_answer for item in items),
        "unusable": sum("is_thinking" in output for output in outputs),
    }
    if 2 * counts["unusable"] > len(items):
        raise TaskError(
            f"the model is still thinking after {task.new_tokens} tokens on most items of "
            f"{task.name}; raise eval.define.{task.name}.new_tokens"
        )
    kind = kind_of(task)
    scores = kind.score(task, items, outputs, is_chat)
    if graders.handles(task):
        graded, failures = graders.grade(task, items, [output["text"] for output in outputs])
        counts["unusable"] += failures
        for values, shares in zip(scores, graded, strict=True):
            values |= {metric: Value(100 * share) for metric, share in shares.items()}
    rows = [
        ItemScore(index, metric, *value)
        for index, values in enumerate(scores)
        for metric, value in values.items()
    ]
    return TaskResult(rows, graders.headline(task), counts, kind.chance(task, items))
