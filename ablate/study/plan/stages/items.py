"""The stage that builds a task's items. Studies share them through the data root."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

from ablate.study.identity.editions import Editions
from ablate.study.identity.problems import Drawing, Problem, Reading
from ablate.study.identity.sources import with_siblings
from ablate.study.inputs.questions import Questions
from ablate.study.plan.stages.base import TOKENS_PER_CORE_SECOND, Cost, Stage
from ablate.study.store.keys import key_of
from ablate.study.store.root import RunRoot
from ablate.train.config import Runtime
from ablate_base.files import reading
from ablate_base.spelling import format_length
from evals.items import Item, load_items, reached_length
from evals.kinds import kind_of
from evals.kinds.base import Kind
from evals.sources import source_of
from evals.sources.base import Generated

# Generous figures, for the size of a job alone.
_TEXT_BYTES = 12 * 10**9
_EVALUATOR_PARAMETERS = 8 * 10**9

_ITEM_MODULES = (
    "ablate.data.chat",
    "ablate.data.encoder",
    "ablate.data.tokenizer",
    "evals.fitting",
    "evals.items",
    "evals.key_tokens",
    "evals.prompts",
)


def code_of(kind: Kind) -> Reading:
    return Reading(tuple(with_siblings(type(kind).__module__)))


@dataclass(frozen=True, kw_only=True, eq=False)
class Items(Stage):
    kind: str = "items"
    questions: Questions

    runner = "items:build"
    turn = 0
    resumes = False

    @classmethod
    def of(cls, questions: Questions, editions: Editions) -> Self:
        task, source = questions.task, source_of(questions.task)
        function = source.draw if isinstance(source, Generated) else source.records
        problems: list[Problem] = [
            Reading(_ITEM_MODULES),
            code_of(kind_of(task)),
            Reading(tuple(with_siblings(getattr(function, "func", function).__module__))),
        ]
        if isinstance(source, Generated) and not questions.assets:
            problems.append(Drawing(task.source, task.options))
        return cls(questions=questions, code=editions.of(*problems))

    @property
    def settings_key(self) -> str:
        return key_of(self.questions.identity, self.questions.vocabulary.key)

    @property
    def title(self) -> str:
        return f"items of {self.questions.task.name} at {format_length(self.questions.length)}"

    @property
    def section(self) -> str:
        return "eval" if self.questions.key_tokens else "data"

    @property
    def missing(self) -> list[str]:
        task = self.questions.task
        return [f"{task.name}: there is no file {p}" for p in task.files if not p.is_file()]

    def cost(self, runtime: Runtime, start: int = 0) -> Cost:
        questions = self.questions
        tokens = questions.task.samples * questions.length
        host = _TEXT_BYTES if questions.assets or questions.task.files else 0
        if questions.key_tokens:  # Each token is read once whole, and five times in short windows.
            return Cost(12 * _EVALUATOR_PARAMETERS * tokens, host_bytes=4 * _EVALUATOR_PARAMETERS)
        return Cost(host_bytes=host, core_seconds=4 * tokens / TOKENS_PER_CORE_SECOND)

    def runtime_within(self, offered: Runtime) -> Runtime:
        device = offered.device if self.questions.key_tokens else "cpu"
        return replace(offered, processes=1, device=device)

    def check_stored(self, root: RunRoot) -> None:
        import pyarrow

        with reading(path := root.product(self.id)), pyarrow.memory_map(str(path)) as file:
            pyarrow.ipc.open_file(file)

    def open(self, root: RunRoot) -> list[Item]:
        with reading(path := root.product(self.id)):
            return list(load_items(path))

    def scored_length(self, items: Sequence[Item]) -> int:
        """A user's rows are not made to measure, so their score stands at the length they reach."""
        questions = self.questions
        is_own = questions.task.source == "file"
        return reached_length(items, questions.length) if is_own and items else questions.length
