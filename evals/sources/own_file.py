"""A user's own records: one JSON object a line."""

from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from evals.assets import Row, read_jsonl
from evals.errors import TaskError
from evals.sources.base import Request, Stored
from evals.task import Record, Task, placeholders

_ALIASES = {"text": "context", "answer": "answers"}


def _records(request: Request) -> Iterator[Record]:
    """The first `shots` records are the demos, and are not asked."""
    task = request.task
    if not task.file:
        raise TaskError(f"task {task.name} needs `file`, a JSONL file of its records")
    path = Path(task.file).expanduser()
    records = (_record(task, row, path, number) for number, row in read_jsonl(path))
    demos = tuple(islice(records, task.shots))
    for record in islice(records, None if task.kind == "perplexity" else task.samples):
        yield Record(**{**vars(record), "demos": demos})


def check_first_row(task: Task) -> None:
    """Raises if the file does not fit the task. The other rows are checked as items are built."""
    next(_records(Request(task, 0, Path())), None)


def has_unused_rows(task: Task) -> bool:
    if not task.file or task.kind == "perplexity" or not Path(task.file).is_file():
        return False
    with Path(task.file).open("rb") as lines:
        rows = (line for line in lines if line.strip())
        return any(islice(rows, task.shots + task.samples, None))


def _record(task: Task, row: Row, path: Path, number: int) -> Record:
    def refuse(problem: str) -> TaskError:
        return TaskError(f"{path}, line {number}: {problem}")

    known = {"context", "answers", "id", "depth", "keypoints", *_ALIASES}
    spellings = {name.lower(): name for name in known | placeholders(task.template + task.cue)}
    fields = {spellings.get(key.strip().lower(), key): value for key, value in row.items()}
    for alias, name in _ALIASES.items():
        if alias in fields:
            fields.setdefault(name, fields[alias])
    context = fields.pop("context", None)
    parts = context if isinstance(context, list) else [context]
    if not context or not all(isinstance(part, str | dict) for part in parts):
        raise refuse("`context` must be a text or a list of passages")
    parts = [{"text": part} if isinstance(part, str) else part for part in parts]
    answers = fields.pop("answers", None)
    if task.kind == "rerank":
        if not all("id" in part and isinstance(part.get("label"), int) for part in parts):
            raise refuse("each passage needs an `id` and a whole-number `label`")
        parts = [{**part, "id": str(part["id"])} for part in parts]
        answers = {part["id"]: part["label"] for part in parts}
    elif task.kind != "perplexity":
        answers = _as_text(answers if isinstance(answers, list) else [answers])
        if answers is None:
            raise refuse("`answers` must be a text or a list of texts, none of them empty")
    lacking = placeholders(task.template + task.cue) - {*fields, "context", "demos"}
    if lacking and task.kind != "perplexity":
        raise refuse(
            f"the template uses {{{min(lacking)}}}, which this row lacks; change one of them"
        )
    depth = fields.get("depth")
    if depth is not None and not (isinstance(depth, int | float) and 0 <= depth <= 1):
        raise refuse(f"`depth` must be a number from 0 to 1, not {depth!r}")
    return Record(
        parts,
        fields,
        answers,
        cluster=str(fields.get("id", f"line {number}")),
        gold=" > ".join(sorted(answers, key=answers.__getitem__, reverse=True))
        if isinstance(answers, dict)
        else None,
        depth=depth,
        grading={"keypoints": fields["keypoints"]} if "keypoints" in fields else {},
    )


def _as_text(answer: Any) -> Any:
    """Numbers become text. None if anything is missing or empty."""
    if isinstance(answer, list):
        converted = [_as_text(part) for part in answer]
        return converted if converted and None not in converted else None
    return (str(answer).strip() or None) if isinstance(answer, str | int | float) else None


RECORDS = Stored(_records)
