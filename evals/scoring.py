"""From raw outputs to item scores, and from those to a task's scores."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from evals.graders import Graders
from evals.items import Item
from evals.metrics import as_points, score_reply
from evals.perplexity import perplexity_scores
from evals.runner import Output
from evals.task import Task

LIKELIHOOD = "answer_log_likelihood"


class ItemScore(NamedTuple):
    item: int
    cluster: str
    depth: float | None
    metric: str
    value: float
    weight: float = 1.0
    """Losses are pooled over tokens, so a document weighs as many as it has."""


@dataclass(frozen=True)
class TaskResult:
    items: list[ItemScore]
    headline: tuple[str, ...]
    """The metrics, all from 0 to 100, that enter the category's mean."""
    counts: dict[str, int]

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
        "unusable": 0,
    }
    graded: list[dict[str, float]] = [{}] * len(items)
    if graders.handles(task):
        graded, counts["unusable"] = graders.grade(task, items, [out["text"] for out in outputs])
    rows = []
    for index, (item, output) in enumerate(zip(items, outputs, strict=True)):
        values: dict[str, Any]
        if task.kind == "perplexity":
            values = perplexity_scores(item, output["losses"])
        else:
            shares = score_reply(task.kind, output["text"], item.answers, not is_chat)
            values = {name: (points,) for name, points in as_points(shares | graded[index]).items()}
            if task.likelihood:
                values[LIKELIHOOD] = (output["log_likelihood"],)
        rows += [
            ItemScore(index, item.cluster, item.depth, metric, *value)
            for metric, value in values.items()
        ]
    return TaskResult(rows, graders.headline(task), counts)
