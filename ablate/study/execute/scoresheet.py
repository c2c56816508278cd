"""What an evaluation stores: its scores, each item's scores, and each item's reply."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet

from ablate.model.accounting import kv_cache_bytes
from ablate.study.plan.stages.evaluation import Evaluation, Exam
from ablate.study.store.root import ITEM_SCORES, REPLIES, RESULT
from ablate_base.files import atomically, write_record
from evals.items import Item
from evals.runner import Output
from evals.scoring import TaskResult

_ITEM_COLUMNS = {
    "task": pa.string(),
    "length": pa.int64(),
    "item": pa.int32(),
    "cluster": pa.string(),
    "depth": pa.float64(),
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
        task, length = exam.items.questions.task, exam.items.questions.length
        self.add_plain(
            task.name,
            task.category,
            length,
            self._stage.protocol(exam),
            result.means(),
            result.headline,
            result.counts,
        )
        self._items += [(task.name, length, *row) for row in result.items]
        self._replies += [
            {"task": task.name, "length": length, "item": index, "answers": item.answers}
            | {"prompt_tokens": len(item.prompt), "is_truncated": item.is_truncated, **output}
            for index, (item, output) in enumerate(zip(items, outputs, strict=True))
            if "text" in output
        ]

    def save(self, folder: Path) -> None:
        columns = list(zip(*self._items, strict=True)) or [()] * len(_ITEM_COLUMNS)
        with atomically(folder / ITEM_SCORES) as scratch:
            pyarrow.parquet.write_table(pa.table(columns, pa.schema(_ITEM_COLUMNS)), scratch)
        with atomically(folder / REPLIES) as scratch:
            size = scratch.write_text("".join(json.dumps(reply) + "\n" for reply in self._replies))
        write_record(
            folder / RESULT,
            {"state": "done", "scores": self._scores, "probes": self.probes, "replies_bytes": size},
        )
