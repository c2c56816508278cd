"""What an evaluation stores: its scores, each item's scores, and each item's reply."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet

from ablate.model.accounting import kv_cache_bytes
from ablate.study.plan.stages.evaluation import Evaluation, Exam
from ablate.study.store.keys import key_of
from ablate.study.store.root import ITEM_SCORES, REPLIES, RESULT
from ablate_base.benchmarks import HarnessScore
from ablate_base.files import atomically, write_record
from ablate_base.runs import is_lower_better
from evals.items import Item
from evals.kinds.base import Output
from evals.scoring import TaskResult

_ITEM_COLUMNS = {
    "task": pa.string(),
    "length": pa.int64(),
    "item": pa.int32(),
    "cluster": pa.string(),
    "depth": pa.float64(),
    "prompt_tokens": pa.int32(),
    "fields": pa.string(),
    "metric": pa.string(),
    "value": pa.float64(),
    "weight": pa.float64(),
}


class ScoreSheet:
    def __init__(self, stage: Evaluation) -> None:
        self._stage = stage
        self._scores: list[dict[str, Any]] = []
        self._items: list[tuple[Any, ...]] = []
        self._replies: list[dict[str, Any]] = []
        self.probes: list[dict[str, Any]] = []

    def add_plain(
        self,
        task: str,
        category: str,
        length: int | None,
        protocol: str,
        values: dict[str, float],
        headline: Sequence[str] = (),
        counts: dict[str, int] | None = None,
        chance: float | None = None,
    ) -> None:
        weights, bits = self._stage.parent, self._stage.settings.cache_bits
        shared = {"task": task, "category": category, "length": length, "protocol": protocol}
        shared["beyond_training"] = bool(
            weights.trained_length and (length or 0) > weights.trained_length
        )
        shared["kv_cache_bytes"] = (
            kv_cache_bytes(weights.model, length, bits) if weights.model and length else None
        )
        self._scores += [
            {
                **shared,
                "metric": metric,
                "value": value,
                "headline": metric in headline,
                "chance": chance if metric in headline else None,
                "higher_is_better": not is_lower_better(metric),
                **(counts or {}),
            }
            for metric, value in values.items()
        ]

    def add_task(
        self,
        exam: Exam,
        items: Sequence[Item],
        outputs: Sequence[Output],
        result: TaskResult,
    ) -> None:
        task, length = exam.items.questions.task, exam.items.scored_length(items)
        protocol = self._stage.protocol(exam)
        if exam.items.questions.must_fill:  # Which rows do depends on the tokenizer.
            protocol = key_of(protocol, [item.row for item in items])[:8]
        first = len(self._scores)
        self.add_plain(
            task.name,
            task.category,
            length,
            protocol,
            result.means(),
            result.headline,
            result.counts,
            result.chance,
        )
        for row in self._scores[first:]:
            row["asked_length"] = exam.items.questions.length
        facts = [
            (item.cluster, item.depth, len(item.prompt), json.dumps(item.fields)) for item in items
        ]
        self._items += [(task.name, length, n, *facts[n], *score) for n, *score in result.items]
        self._replies += [
            {"task": task.name, "length": length, "item": index, "answers": item.answers}
            | {"prompt_tokens": len(item.prompt), "is_truncated": item.is_truncated, **output}
            for index, (item, output) in enumerate(zip(items, outputs, strict=True))
            if "text" in output
        ]

    def add_control(self, score: HarnessScore, protocol: str) -> None:
        task, length, metric, value, items = score
        counts = {"items": len(items)} if items else None
        self.add_plain(task, "control", length, protocol, {metric: value}, counts=counts)
        self._items += [
            (task, length, number, document, None, None, None, metric, points, 1.0)
            for number, (document, points) in enumerate(items.items())
        ]

    def save(self, folder: Path, engine: str) -> None:
        columns = list(zip(*self._items, strict=True)) or [()] * len(_ITEM_COLUMNS)
        with atomically(folder / ITEM_SCORES) as scratch:
            pyarrow.parquet.write_table(pa.table(columns, pa.schema(_ITEM_COLUMNS)), scratch)
        with atomically(folder / REPLIES) as scratch:
            size = scratch.write_text("".join(json.dumps(reply) + "\n" for reply in self._replies))
        scores = [row | {"engine": engine} for row in self._scores]
        write_record(
            folder / RESULT,
            {"state": "done", "scores": scores, "probes": self.probes, "replies_bytes": size},
        )
