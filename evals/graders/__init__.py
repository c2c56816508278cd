"""Metrics that need a model: a judge behind an API, and an entailment model for citations."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from evals.errors import TaskError
from evals.graders.citations import CITATION_METRICS, Entails, citation_scores, load_entailment
from evals.graders.judge import Judge, JudgeConfig
from evals.graders.rubrics import RUBRICS
from evals.items import Item
from evals.task import Task


@dataclass(frozen=True)
class Graders:
    judge: JudgeConfig | None = None
    nli: str | None = None
    cache: Path | None = None
    """Where the judge's replies are kept."""

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        """A loaded model or client stays behind."""
        return Graders, (self.judge, self.nli, self.cache)

    def handles(self, task: Task) -> bool:
        return bool(self.nli if task.grader == "citations" else task.grader and self.judge)

    def identity(self, task: Task) -> str | None:
        """What a protocol records of the grader: its model, not its address."""
        if not self.handles(task):
            return None
        return self.judge.model if self.judge and task.grader != "citations" else self.nli

    def headline(self, task: Task) -> tuple[str, ...]:
        if not self.handles(task):
            return task.metrics
        return task.metrics + CITATION_METRICS if task.grader == "citations" else ("judged",)

    def check(self, task: Task, items: Sequence[Item]) -> None:
        """Fail now, before any training, if the grader or what it needs is missing."""
        if not self.handles(task):
            return
        if task.grader == "citations":
            self._entails([("It rains.", "It rains.")])
            return
        self._judge.check()
        if task.grader == "judge_summary" and not all(i.grading.get("keypoints") for i in items):
            raise TaskError(f"task {task.name} has a record without `keypoints` for the judge")

    def grade(
        self, task: Task, items: Sequence[Item], replies: Sequence[str]
    ) -> tuple[list[dict[str, float]], int]:
        """Each item's scores from 0 to 1, and the number of items that the judge failed on."""
        pairs = list(zip(items, replies, strict=True))
        if task.grader == "citations":
            is_list = task.kind == "qampari"
            return [
                citation_scores(reply, item.grading, is_list, self._entails)
                for item, reply in pairs
            ], 0
        assert task.grader is not None
        scores, unusable = self._judge.grade_all(RUBRICS[task.grader], pairs)
        return [{"judged": score} for score in scores], unusable

    @cached_property
    def _judge(self) -> Judge:
        assert self.judge is not None
        assert self.cache is not None
        return Judge(self.judge, self.cache)

    @cached_property
    def _entails(self) -> Entails:
        assert self.nli is not None
        return load_entailment(self.nli)
