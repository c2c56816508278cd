"""A user's own records, one for each row of a file."""

import heapq
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

from evals.assets import Row
from evals.errors import TaskError
from evals.metrics import flatten
from evals.sources.base import Request, Stored, rank_of
from evals.sources.tables import as_list, read_rows
from evals.task import Record, Task, placeholders

_ALIASES = {"text": "context", "answer": "answers"}
_LISTS = ("answers", "choices", "keypoints")
_LONGEST_KEPT_FIELD = 200


def _records(request: Request) -> Iterator[Record]:
    """The first `shots` rows are the demos. Of the rest, a fixed random sample is asked."""
    rows, most = _rows(request), request.task.samples
    demos = tuple(islice(rows, request.task.shots))
    sample: list[tuple[int, Record]] = []  # A heap, with the row that ranks last on top.
    count = 0
    for count, row in enumerate(rows, 1):
        entry = (-rank_of(count), replace(row, demos=demos, row=count))
        if (len(sample) < most or entry > sample[0]) and request.is_wanted(entry[1]):
            (heapq.heappush if len(sample) < most else heapq.heapreplace)(sample, entry)
    sample.sort(key=lambda entry: (entry[1].row or 0) if count <= most else -entry[0])
    return (record for _, record in sample)


def _check(request: Request) -> None:
    task = request.task
    if next(islice(_rows(request), task.shots, None), None) is None:
        raise TaskError(f"{task.file} has no row to ask, after {task.shots} demos; add rows")


def _rows(request: Request) -> Iterator[Record]:
    task = request.task
    if not task.file:
        raise TaskError(f"task {task.name} needs `file`, a file of its records")
    path = Path(task.file).expanduser()

    def is_header(names: list[str]) -> bool:
        return "context" in _fields(task, dict.fromkeys(names, ""))

    unseen = {name.strip().lower() for name in flatten(task.columns.values())}
    for place, row in read_rows(path, is_header):
        unseen -= {name.strip().lower() for name in row}
        try:
            record = request.interpret(_record(task, _fields(task, row), place))
            _require_fields(task, record)
        except ValueError as error:
            raise TaskError(f"{path}, {place}: {error}") from None
        yield record
    if unseen:
        raise TaskError(f"{path} has nothing under {min(unseen)}; mend the task's `columns`")


def _fields(task: Task, row: Row) -> Row:
    """Under our names, whatever the letter case of the file's."""
    known = {"context", "id", "depth", *_LISTS, *_ALIASES, *_placeholders(task)}
    spellings = {name.lower(): name for name in known}
    fields = {spellings.get(key.strip().lower(), key.strip()): value for key, value in row.items()}
    by_lower = {key.strip().lower(): value for key, value in row.items()}
    for ours, theirs in task.columns.items():
        names = [theirs] if isinstance(theirs, str) else theirs
        values = [by_lower.get(name.strip().lower()) for name in names]
        while values[1:] and values[-1] is None:  # A row with fewer choices than the rest.
            values.pop()
        fields[_ALIASES.get(ours, ours)] = values[0] if isinstance(theirs, str) else values
    for alias, name in _ALIASES.items():
        if alias in fields:
            fields.setdefault(name, fields[alias])
    return {name: value for name, value in fields.items() if value is not None}


def _record(task: Task, fields: Row, place: str) -> Record:
    own = {name: _trimmed(value) for name, value in fields.items() if _is_label(name, value)}
    fields = {name: _trimmed(as_list(v)) if name in _LISTS else v for name, v in fields.items()}
    context = fields.pop("context", None)
    parts = context if isinstance(context, list) else [context]
    if not context or not all(isinstance(part, str | dict) for part in parts):
        raise ValueError(
            "`context` is missing, or is neither a text nor a list of passages; if it has another "
            "name, give that in the task's `columns`"
        )
    parts = [{"text": part} if isinstance(part, str) else part for part in parts]
    return Record(
        [{name: value for name, value in part.items() if value is not None} for part in parts],
        fields,
        fields.pop("answers", None),
        cluster=str(fields.get("id", place)),
        depth=_depth(fields["depth"]) if "depth" in fields else None,
        grading={"keypoints": fields["keypoints"]} if "keypoints" in fields else {},
        own=own,
    )


def _trimmed(value: Any) -> Any:
    """A space around an answer would change its tokens, and around a label its slice."""
    if isinstance(value, list):
        return list(map(_trimmed, value))
    return value.strip() if isinstance(value, str) else value


def _is_label(name: str, value: Any) -> bool:
    """Whether scores could be sliced by it."""
    is_short = isinstance(value, str | int | float) and len(str(value)) <= _LONGEST_KEPT_FIELD
    return is_short and name not in ("context", "depth", *_LISTS, *_ALIASES)


def _depth(value: Any) -> float:
    try:
        if 0 <= (depth := float(value)) <= 1:
            return depth
    except (TypeError, ValueError):
        pass
    raise ValueError(f"`depth` must be a number from 0 to 1, such as 0.5, not {value!r}")


def _placeholders(task: Task) -> set[str]:
    return placeholders(task.template + task.cue)


def _require_fields(task: Task, record: Record) -> None:
    lacking = _placeholders(task) - {*record.fields, "context", "demos"}
    if lacking and record.answers is not None:
        raise ValueError(f"the template uses {{{min(lacking)}}}, which this row lacks; fill it in")


RECORDS = Stored(_records, check=_check)
