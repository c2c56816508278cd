"""lm-eval tasks, with the files and rows behind a user's own."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from ablate.data.corpus.files import find_files
from ablate.study.inputs.changes import require_unchanged
from ablate.study.store.keys import content_digest, key_of
from ablate_base.errors import UsageError, require


@dataclass(frozen=True)
class Control:
    name: str
    limit: int | None
    folder: str | None
    """Of the user's own task files."""
    protocol: str

    @classmethod
    def of(cls, name: str, limit: int | None, folder: str | None) -> Self:
        own = list(_own_fingerprints(name, Path(folder))) if folder else []
        return cls(name, limit, folder, key_of(name, limit, own)[:8])

    def verify(self) -> None:
        now = self.of(self.name, self.limit, self.folder)
        require_unchanged(f"the data of the lm-eval task {self.name}", self, now)


def _own_fingerprints(name: str, folder: Path) -> Iterator[str]:
    """The task files, and the data that they name outside their folder."""
    from lm_eval.tasks import TaskManager

    require(folder.is_dir(), f"eval.lm_eval_path: there is no folder {folder}")
    files = [path for path in sorted(folder.rglob("*.*")) if path.suffix != ".pyc"]
    yield from (content_digest(path) for path in files if path.is_file())
    manager = TaskManager(include_path=folder, include_defaults=False)
    if name not in manager.all_tasks:
        return
    configs = [entry.cfg or {} for _, entry in sorted(manager.task_index.items())]
    inside = {path.resolve() for path in files}
    for pattern in (pattern for config in configs for pattern in _data_places(config)):
        try:
            outside = [path for path in find_files([pattern]) if path.resolve() not in inside]
        except FileNotFoundError:  # A name on the hub, or a URL.
            continue
        yield from map(content_digest, outside)
    if any(config.get("custom_dataset") for config in configs):  # Only running it tells its rows.
        try:
            for task in manager.load([name])["tasks"].values():
                yield key_of([repr(list(rows)) for rows in task.dataset.values()])
        except Exception as error:  # It is the user's own code.
            raise UsageError(f"cannot load the lm-eval task {name} ({error!r}); mend it") from error


def _data_places(config: Any, is_place: bool = False) -> Iterator[str]:
    """Every text under the keys by which `datasets` finds data, in tasks and in groups."""
    if isinstance(config, dict):
        for key, value in config.items():
            is_named = key in ("dataset_path", "data_files", "data_dir")
            yield from _data_places(value, is_place or is_named)
    elif isinstance(config, list):
        for value in config:
            yield from _data_places(value, is_place)
    elif is_place and isinstance(config, str):
        yield config
