"""The stage that scores a model."""

from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import NamedTuple

from ablate.infer.batching import pass_bytes
from ablate.model.accounting import forward_flops, kv_cache_bytes, parameter_count
from ablate.model.config import ModelConfig
from ablate.model.folders import is_ours
from ablate.study.identity.editions import Edition, names_of
from ablate.study.identity.problems import Answering, Problem, Reading, Replying, Scoring, shrunk
from ablate.study.inputs.controls import Control
from ablate.study.inputs.questions import Grading
from ablate.study.plan.stages.base import Cost, Stage
from ablate.study.plan.stages.items import Items
from ablate.study.plan.stages.tokens import Data, Tokens
from ablate.study.plan.stages.weights import WEIGHT_BYTES, Given, ModelStage
from ablate.study.settings.config import Eval
from ablate.study.store.keys import key_of
from ablate.study.store.root import ITEM_SCORES, REPLIES, RunRoot
from ablate.train.config import Runtime
from ablate_base.files import reading
from evals.kinds import kind_of

# About an hour of one H100. With less to do, a process would spend much of its time loading.
_FLOPS_PER_PROCESS = 10**18

PROBES = Reading(("ablate.infer.probes",))
CONTROLS = Reading(
    ("ablate_base.benchmarks", "evals.harness.controls", "evals.harness.model"), ("lm_eval",)
)
_FALLBACK = Reading(("ablate.infer.fallback",), ("transformers",))
_ADOPTION = Reading(("ablate.infer.fallback", "ablate.model.adoption", "ablate.model.pretrained"))
_METRICS = Reading(("evals.matching", "evals.metrics", "evals.scoring"))
_GRADERS = Reading(
    ("evals.graders", "evals.graders.citations", "evals.graders.judge", "evals.graders.rubrics")
)


@dataclass(frozen=True)
class Validation:
    data: Data
    length: int
    tokens: int
    trained_before: tuple[Tokens, ...]
    """The sources of earlier stages. The weights' own key covers them."""

    @property
    def key(self) -> str:
        return key_of(self.data.identity, self.length, self.tokens)


class Exam(NamedTuple):
    """Items, and how their replies are scored."""

    items: Items
    protocol: str
    """Of its settings. Scores with different protocols measure different things."""
    scoring: tuple[Problem, ...]

    @classmethod
    def of(cls, items: Items, grading: Grading) -> "Exam":
        questions, task = items.questions, items.questions.task
        unit = questions.vocabulary.key if kind_of(task).is_per_token(task) else None
        protocol = key_of(questions.identity, task.metrics, grading.identity(task), unit)[:8]
        graders = [_GRADERS] * grading.graders.handles(task)
        trial = [Scoring(task.kind, bool(task.whole_words))] * kind_of(task).is_self_contained
        return cls(items, protocol, (_METRICS, *trial, *graders))


@dataclass(frozen=True, kw_only=True, eq=False)
class Evaluation(Stage):
    kind: str = "eval"
    parent: ModelStage
    settings: Eval
    grading: Grading
    lengths: tuple[int, ...]
    exams: tuple[Exam, ...]
    validation: Validation | None
    controls: tuple[Control, ...]
    labels: tuple[Problem, ...]

    runner = "evaluation:evaluate"
    divides = True

    @cached_property
    def answering(self) -> tuple[Problem, ...]:
        weights, bits = self.parent, self.settings.cache_bits
        engines: list[Problem] = [
            Answering(shrunk(weights.model), bits) if weights.model else _FALLBACK
        ]
        if isinstance(weights, Given) and not is_ours(weights.outside.folder):
            engines.append(_ADOPTION)
        return *engines, Replying(has_specials=not weights.vocabulary.is_toy), *self.labels

    @property
    def problems(self) -> list[Problem]:
        scoring = {problem.key: problem for exam in self.exams for problem in exam.scoring}
        extras = [PROBES] * self.settings.probes + [CONTROLS] * bool(self.controls)
        return [*self.answering, *scoring.values(), *extras]

    def keyed(self, key: str, *problems: Problem, more: tuple[Edition, ...] = ()) -> str:
        """The key of a part of its work, which only the code of these problems can change."""
        names = names_of([*(each for each in self.code if each.problem in problems), *more])
        return key_of(key, names)[: len(key)] if names else key

    def protocol(self, exam: Exam) -> str:
        task = exam.items.questions.task
        key = self.keyed(exam.protocol, *exam.scoring, more=exam.items.code)
        return kind_of(task).origin(task) + key

    def subject(self, length: int | None = None) -> str:
        """Evaluations that share this get the same outputs, for inputs up to `length`."""
        return self.keyed(self._model_key(length), *self.answering)

    def _model_key(self, length: int | None = None) -> str:
        parent = self.parent
        model = parent.model and parent.model.effective(length)
        config = [parent.outside.config] if isinstance(parent, Given) else []
        more = (*parent.end_tokens, *filter(None, config))
        return key_of(parent.id, model, parent.precision, self.settings.cache_bits, *more)

    @property
    def settings_key(self) -> str:
        tasks = [(each.items.questions.task, each) for each in self.exams]
        controls = {control.name: control.protocol for control in self.controls}
        return key_of(
            self._model_key(),
            {
                "tasks": sorted((t.name, t.category, e.items.key, e.protocol) for t, e in tasks),
                "validation": self.validation and self.validation.key,
                "controls": controls and [controls, self.parent.vocabulary.key, self.lengths],
                "trained_length": self.parent.trained_length,
                "probes": self.settings.probes,
                "speed": self.settings.speed and self.lengths,
            },
        )

    @property
    def uses_chat(self) -> bool:
        return any(exam.items.questions.is_chat for exam in self.exams)

    @property
    def resumes(self) -> bool:
        return not self.controls  # lm-eval keeps nothing of a task that is cut short.

    @property
    def needs(self) -> tuple[Stage, ...]:
        check = self.validation
        tokens = (*check.data.sources.values(), *check.trained_before) if check else ()
        return (*self.parent.as_need, *tokens, *(exam.items for exam in self.exams))

    def cost(self, runtime: Runtime, start: int = 0) -> Cost:
        if not (model := self.parent.model):
            assert isinstance(self.parent, Given)
            size = sum(path.stat().st_size for path in self.parent.outside.files)
            return Cost(host_bytes=4 * size, is_complete=False)
        held = WEIGHT_BYTES * (self.parent.parameters or 0)
        if runtime.device == "cpu":
            held += 4 * kv_cache_bytes(model, self._longest, 32)
        has_helpers = self.controls or self.grading.graders.nli or self.grading.graders.judge
        return Cost(self._flops, host_bytes=held, is_complete=not has_helpers)

    def gpu_bytes(self, runtime: Runtime, room: int) -> int | None:
        """For the longest item alone. Batches take whatever room is left."""
        if not (model := self.parent.model):
            return None
        cache = kv_cache_bytes(model, self._longest, self.settings.cache_bits)
        return 2 * parameter_count(model) + cache + pass_bytes(model, self._longest)

    @property
    def _longest(self) -> int:
        return max([*self.lengths, *(exam.items.questions.length for exam in self.exams)])

    @cached_property
    def _flops(self) -> int:
        if not (model := self.parent.model):
            return 0
        asked = (exam.items.questions for exam in self.exams)
        flops = sum(each.task.samples * _prefill_flops(model, each.length) for each in asked)
        if check := self.validation:
            flops += check.tokens * forward_flops(model, [check.length]) // check.length
        return flops

    def runtime_within(self, offered: Runtime) -> Runtime:
        """Each process holds the whole model, so more of them only divide the items."""
        wanted = max(1, self._flops // _FLOPS_PER_PROCESS)
        return replace(offered, processes=min(offered.processes, wanted))

    def check_stored(self, root: RunRoot) -> None:
        import pyarrow.parquet

        with reading(path := root.stage(self.id) / ITEM_SCORES):
            pyarrow.parquet.read_metadata(path)
        with reading(path := root.stage(self.id) / REPLIES):
            size = path.stat().st_size
            if size != root.result(self.id).get("replies_bytes", size):
                raise EOFError


@cache
def _prefill_flops(model: ModelConfig, length: int) -> int:
    return forward_flops(model, [length], 1)
