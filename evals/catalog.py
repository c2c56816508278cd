"""Resolve task names against the bundled catalog and a study's own definitions."""

from collections.abc import Mapping, Sequence
from dataclasses import fields
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import Any

import yaml
from pydantic import TypeAdapter, ValidationError

from ablate_base.errors import suggestion
from evals.assets import Asset
from evals.errors import TaskError
from evals.kinds import KINDS, kind_of
from evals.sources import source_of
from evals.sources.base import Request
from evals.task import Task

Definitions = Mapping[str, Mapping[str, Any]]

_TASK = TypeAdapter(Task)


@cache
def bundled() -> Definitions:
    return yaml.safe_load(files("evals").joinpath("catalog.yaml").read_text(encoding="utf-8"))


def resolve_tasks(
    names: Sequence[str], definitions: Definitions, samples: int | None = None
) -> list[Task]:
    """The named tasks, then the new ones that `definitions` adds. It may change bundled ones."""
    for name in definitions:
        if name in bundled() and not any(name in _ancestry(n, definitions) for n in names):
            raise TaskError(
                f"eval.define.{name} changes a bundled entry that no task in eval.tasks uses; "
                "list it there, or give your task another name"
            )
    added = [name for name in definitions if name not in bundled()]
    return [_task(name, definitions, samples) for name in dict.fromkeys([*names, *added])]


def _ancestry(name: str, definitions: Definitions) -> list[str]:
    """The entry and those that it is `like`, oldest first."""
    known, names = {**definitions, **bundled()}, [name]
    while True:
        if names[0] not in known:
            hint = suggestion(names[0], known, "see docs/evaluation.md")
            raise TaskError(f"no task is called {names[0]!r}; {hint}")
        parent = definitions.get(names[0], {}).get("like") or known[names[0]].get("like")
        if not parent:
            return names
        if parent in names:
            raise TaskError(f"task {name} is `like` itself; break the loop")
        names.insert(0, str(parent))


def _task(name: str, definitions: Definitions, samples: int | None) -> Task:
    values: dict[str, Any] = {}
    for ancestor in _ancestry(name, definitions):
        for layer in (bundled().get(ancestor, {}), definitions.get(ancestor, {})):
            options = {**values.get("options", {}), **layer.get("options", {})}
            if layer.get("file"):  # Another task's chance is not this file's.
                values.pop("chance", None)
            values |= {**layer, "options": options}
    values.pop("like", None)
    _require_known_fields(name, values)
    if samples and "samples" not in definitions.get(name, {}):
        values["samples"] = samples
    if values.get("file"):
        values |= {"source": "file"}
        values.setdefault("whole_words", True)
        values.setdefault("chat", True)
    if "source" not in values:
        raise TaskError(f"task {name} has no records; set eval.define.{name}.file")
    for field in ("stop", "metrics"):
        if isinstance(values.get(field), str):
            values[field] = [values[field]]
    kind = KINDS.get(str(values.get("kind", "qa")))
    values.setdefault("metrics", kind.metrics[:1] if kind else ())
    return _validated(name, values)


def _require_known_fields(name: str, values: dict[str, Any]) -> None:
    allowed = [field.name for field in fields(Task)]
    for key in sorted(set(values) - set(allowed)):
        dotted = ", and no dot in a task's name" * isinstance(values[key], dict)
        raise TaskError(f"task {name} has no field {key!r}; use {', '.join(allowed[1:])}{dotted}")


def _validated(name: str, values: dict[str, Any]) -> Task:
    try:
        task = _TASK.validate_python({**values, "name": name})
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, ["eval.define", name, *first["loc"]]))
        raise TaskError(f"{place}: {first['msg'].removeprefix('Value error, ')}") from None
    kind_of(task).check(task)
    return task


def assets_of(task: Task, length: int, data: Path) -> Sequence[Asset]:
    """Raises if the task does not exist at this length."""
    try:
        return source_of(task).assets(Request(task, length, data))
    except KeyError as error:
        raise TaskError(f"task {task.name} has a missing or unknown option: {error}") from None
