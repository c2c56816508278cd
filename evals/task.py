"""A task is a source of records, a prompt and a way to score. Imports quickly."""

from dataclasses import dataclass, field
from pathlib import Path
from string import Formatter
from typing import Any, Literal

from evals.errors import TaskError


@dataclass(frozen=True)
class Task:
    name: str
    source: str
    """A name in `evals.sources.SOURCES`."""
    kind: str = "qa"
    """A name in `evals.kinds.KINDS`."""
    metrics: tuple[str, ...] = ("substring_exact_match",)
    """The metrics that enter the category's mean. All of a kind's metrics are recorded."""
    category: str = "custom"
    options: dict[str, Any] = field(default_factory=dict)
    """Passed to the source."""
    file: str | None = None
    """The user's own records, as JSONL, JSON, CSV or Parquet."""
    columns: dict[str, str | list[str]] = field(default_factory=dict)
    """For each of our fields, the file's name for it."""
    answers_are: Literal["text", "letter", "from_0", "from_1"] | None = None
    """How a multiple-choice file names the right choice, where that is not plain."""
    samples: int = 100
    template: str = "{demos}{context}\n\nQuestion: {question}"
    part: str = "{text}"
    """Template of one piece of the context, such as a passage. It also has `{number}`."""
    separator: str = "\n\n"
    demo: str = "Question: {question}\nAnswer: {answer}\n\n"
    shots: int = 0
    cue: str = "\nAnswer:"
    """Ends the prompt, so that a base model continues with the answer."""
    answer_prefix: str = " "
    new_tokens: int = 20
    stop: tuple[str, ...] = ()
    likelihood: bool = True
    """Also score the gold answer's log-likelihood."""
    whole_words: bool | None = None
    """Match answers as whole words and numbers. By default for a user's own file."""
    chance: float | None = None
    """The headline score of a guess, where the kind cannot tell it."""
    verbatim: bool = False
    """The context is a finished prompt: it is never cut, and may spell special tokens."""
    chat: bool = False
    """Whether `eval.chat=true` puts this task in the model's chat template."""
    grader: Literal["judge_qa", "judge_summary", "citations"] | None = None
    """A model that scores the output. Without one configured, `metrics` stand alone."""

    def __post_init__(self) -> None:
        if self.samples < 1 or self.shots < 0:
            raise TaskError("samples must be 1 or more, and shots 0 or more")
        if self.shots and "demos" not in placeholders(self.template):
            raise TaskError("the template has no {demos} for its shots; add it, or set shots: 0")
        if "context" not in placeholders(self.template):
            raise TaskError("the template has no {context}, so the model would never see it")
        for template in (self.part, self.demo, self.cue):
            placeholders(template)

    @property
    def files(self) -> list[Path]:
        """The user's files that its items come from."""
        return [Path(self.file)] if self.file else []


def placeholders(template: str) -> set[str]:
    try:
        names = {name for _, name, _, _ in Formatter().parse(template) if name is not None}
    except ValueError:
        names = {""}
    if not all(name.isidentifier() for name in names):
        raise TaskError(f"{template!r} has a brace that is not a {{field}}; double it to keep it")
    return names


@dataclass(frozen=True)
class Record:
    """One question, as every source gives it."""

    parts: list[dict[str, Any]]
    """The context: one text, or passages that `Task.part` renders and that are cut whole."""
    fields: dict[str, Any]
    answers: Any
    """As `evals.score` takes them for the task's kind."""
    cluster: str
    """Records that share a question or a context share this, since they are not independent."""
    gold: str | None = None
    """The ideal reply, where it is not the first answer."""
    depth: float | None = None
    needle: str | None = None
    """The words of the context that hold the answer, where they are not the answer itself."""
    demos: tuple["Record", ...] = ()
    grading: dict[str, Any] = field(default_factory=dict)
    """What scoring needs beside the answers, such as key points."""
    options: tuple[str, ...] = ()
    """Replies whose likelihoods are compared."""
    row: int | None = None
    """Its number among the rows of a user's file."""
    own: dict[str, Any] | None = None
    """That row's short fields, by which scores can be sliced."""

    @property
    def ideal_reply(self) -> str:
        first = self.gold if self.gold is not None else self.answers[0]
        return first if isinstance(first, str) else first[0]
