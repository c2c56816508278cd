"""Find a study's inputs from the names in its settings."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import wraps
from pathlib import Path
from typing import Any

from ablate.data.config import Source, TokenizerConfig
from ablate.study.inputs.controls import Control
from ablate.study.inputs.corpora import Corpus, Vocabulary
from ablate.study.inputs.outside import OutsideModel, open_outside
from ablate.study.inputs.questions import Grading, Questions
from ablate.study.settings.config import TOY, Eval, Start
from ablate.study.store.root import RunRoot
from ablate_base.errors import require
from ablate_base.spelling import format_length
from evals.catalog import resolve_tasks
from evals.graders import Graders
from evals.kinds import kind_of
from evals.sources.ruler_files import ruler_tasks
from evals.task import Task


def _once[T](method: Callable[..., T]) -> Callable[..., T]:
    @wraps(method)
    def once(self: "Finder", *arguments: object) -> T:
        return self.remembered((method.__name__, arguments), lambda: method(self, *arguments))

    return once


@dataclass(frozen=True)
class Finder:
    """Fingerprints each input once for the whole study."""

    study_folder: Path | None
    root: RunRoot
    download: bool
    found: dict[str, Any] = field(default_factory=dict)

    def remembered[T](self, arguments: object, find: Callable[[], T]) -> T:
        """By the arguments' repr, since settings hold dicts and so have no hash."""
        if (key := repr(arguments)) not in self.found:
            self.found[key] = find()
        return self.found[key]

    def path(self, name: str) -> str:
        """A relative path may lie in the working folder or beside the study. Others stay as is."""
        given = Path(name).expanduser()
        places = {(base / given).absolute() for base in (Path(), self.study_folder) if base}
        found = {place.resolve(): place for place in places if _matches_something(place)}
        require(
            len(found) < 2,
            f"{name} is both in the working folder and beside the study; give an absolute path",
        )
        return str(next(iter(found.values()), given))

    @_once
    def outside(self, start: Start) -> OutsideModel:
        return open_outside(replace(start, model=self.path(str(start.model))), self.download)

    @_once
    def vocabulary(self, config: TokenizerConfig) -> Vocabulary:
        name = TOY if config.name.lower() == TOY else self.path(config.name)
        return Vocabulary.of(replace(config, name=name))

    @_once
    def corpus(self, name: str, source: Source, vocabulary: Vocabulary) -> Corpus:
        located = replace(source, files=tuple(map(self.path, source.files)))
        return Corpus.of(name, located, vocabulary)

    @_once
    def grading(self, settings: Eval) -> Grading:
        nli = settings.nli and self.path(settings.nli)
        return Grading.of(Graders(settings.judge, nli, self.root.data / "verdicts"))

    @_once
    def controls(self, settings: Eval) -> tuple[Control, ...]:
        folder = settings.lm_eval_path and self.path(settings.lm_eval_path)
        names = dict.fromkeys(settings.lm_eval)
        return tuple(Control.of(name, settings.lm_eval_limit, folder) for name in names)

    @_once
    def questions(
        self, settings: Eval, lengths: tuple[int, ...], vocabulary: Vocabulary
    ) -> tuple[Questions, ...]:
        tasks = map(self._located, resolve_tasks(settings.tasks, settings.define, settings.samples))
        data = Path(self.path(settings.data)) if settings.data else self.root.data / "benchmarks"
        sized = [(task, length) for task in tasks for length in lengths]
        sized += self._made_elsewhere(settings)
        for (name, length), count in Counter((task.name, n) for task, n in sized).items():
            require(count == 1, f"{name} comes twice at {length} tokens; name only one of them")
        return tuple(
            Questions(
                task,
                length,
                settings.chat and task.chat and kind_of(task).has_prompt,
                vocabulary,
                data.absolute(),
                task.source == "file" and kind_of(task).has_prompt and length > min(lengths),
                *self._key_tokens(task, settings),
            )
            for task, length in sized
        )

    def _made_elsewhere(self, settings: Eval) -> list[tuple[Task, int]]:
        """These bring their own lengths, among which eval.lengths can choose."""
        found: list[tuple[Task, int]] = []
        if helmet := settings.helmet:
            python = helmet.python and self.path(helmet.python)
            helmet = replace(helmet, checkout=self.path(helmet.checkout), python=python)
            found += helmet.tasks(settings.samples, settings.chat)
        if settings.ruler:
            found += ruler_tasks(Path(self.path(settings.ruler)), settings.samples)
        chosen = [each for each in found if each[1] in settings.lengths or not settings.lengths]
        offered = ", ".join(map(format_length, sorted({length for _, length in found})))
        require(chosen or not found, f"those tasks exist at {offered}; change eval.lengths")
        return chosen

    def _located(self, task: Task) -> Task:
        if task.file:
            task = replace(task, file=self.path(task.file))
            if Path(str(task.file)).is_file():
                kind_of(task).check_file(task)
        return task

    def _key_tokens(self, task: Task, settings: Eval) -> tuple[Any, OutsideModel | None]:
        if not task.options.get("key_tokens"):
            return None, None
        name = self.path(settings.key_tokens.evaluator)
        evaluator = self.outside(Start(name)) if Path(name).exists() else None
        return replace(settings.key_tokens, evaluator=name), evaluator


def _matches_something(pattern: Path) -> bool:
    return pattern.exists() or ("*" in str(pattern) and any(Path("/").glob(str(pattern)[1:])))
