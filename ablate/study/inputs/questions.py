"""What a task's items are built from, and the models that help to build or grade them."""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from ablate.study.inputs.changes import require_unchanged
from ablate.study.inputs.corpora import Vocabulary
from ablate.study.inputs.outside import OutsideModel
from ablate.study.store.keys import content_digest, key_of
from evals.assets import Asset
from evals.catalog import assets_of
from evals.graders import Graders
from evals.key_tokens import KeyTokenRule
from evals.task import Task

_NO_PART_OF_ITEMS = ("name", "file", "category", "metrics", "chat", "chance", "checkout")


@dataclass(frozen=True)
class Questions:
    """One task at one length."""

    task: Task
    length: int
    is_chat: bool
    vocabulary: Vocabulary
    data: Path
    """The folder of benchmark files."""
    must_fill: bool
    """Whether it takes only those rows of a user's file that fill half of the length."""
    key_tokens: KeyTokenRule | None
    evaluator: OutsideModel | None
    """The model that finds key tokens, if it lies in a local folder."""

    @cached_property
    def assets(self) -> dict[Asset, Path]:
        return {a: a.path(self.data) for a in assets_of(self.task, self.length, self.data)}

    @cached_property
    def identity(self) -> list[object]:
        """All but the tokenizer. It is fixed on first use, when the study is planned."""
        rule, paths = self.key_tokens, [*self.assets.values(), *self.task.files]
        if rule and self.evaluator:
            rule = replace(rule, evaluator=str(self.evaluator.weights))
        return [
            vars(self.task) | dict.fromkeys(_NO_PART_OF_ITEMS) | {"must_fill": self.must_fill},
            [content_digest(path) if path.is_file() else None for path in paths],
            [self.length, self.is_chat, rule],
        ]

    def verify(self) -> None:
        what = f"a file of the task {self.task.name}"
        require_unchanged(what, self.identity, replace(self).identity)


@dataclass(frozen=True)
class Grading:
    graders: Graders
    nli_digest: str | None
    """Of an entailment model in a local folder, whose path says nothing of its weights."""

    @classmethod
    def of(cls, graders: Graders) -> "Grading":
        if not graders.nli or not Path(graders.nli).is_dir():
            return cls(graders, None)
        files = [path for path in sorted(Path(graders.nli).iterdir()) if path.is_file()]
        return cls(graders, key_of([content_digest(path) for path in files]))

    def identity(self, task: Task) -> str | None:
        return (task.grader == "citations" and self.nli_digest) or self.graders.identity(task)

    def verify(self) -> None:
        require_unchanged(self.graders.nli, self, self.of(self.graders))
