"""Where everything lies under a run root and its data root. Imports quickly."""

import shlex
from dataclasses import dataclass
from pathlib import Path

from ablate_base.files import Json, read_record, remove

RESULT = "result.json"
ATTEMPT = "attempt.json"
PROGRESS = "progress.json"
METRICS = "metrics.jsonl"
ITEM_SCORES = "items.parquet"
REPLIES = "replies.jsonl"
MODEL = "model"
CHECKPOINTS = "checkpoints"
LOCK = "lock"

# These kinds of stage store one thing in the data root, where other studies find it.
_SHARED = {"tokens": "tokens/{}", "parts": "stages/parts-{}/result.json", "items": "items/{}.arrow"}


def shown_path(path: Path | str) -> str:
    """Relative to the working folder, if it lies there."""
    return str(relative_to(Path(path), Path.cwd()))


def relative_to(path: Path, folder: Path) -> Path:
    return path.relative_to(folder) if path.is_relative_to(folder) else path


def is_shared(stage_id: str) -> bool:
    return stage_id.partition("-")[0] in _SHARED


def set_aside(path: Path) -> None:
    """Keep a damaged file or folder under a name that nothing reads."""
    aside = path.with_name(f"{path.name}.damaged")
    if path.exists():
        remove(aside)
        path.rename(aside)


@dataclass(frozen=True)
class RunRoot:
    path: Path
    data: Path

    @property
    def shown(self) -> str:
        return shlex.quote(shown_path(self.path))

    @property
    def lock(self) -> Path:
        """Held while a command records its study and hands out jobs."""
        return self.path / LOCK

    def tokenizer(self, key: str) -> Path:
        return self.data / "tokenizers" / key

    def stage(self, stage_id: str) -> Path:
        return (self.data if is_shared(stage_id) else self.path) / "stages" / stage_id

    def product(self, stage_id: str) -> Path:
        """What a stage writes last. It appears whole, and marks the stage as finished."""
        kind, _, key = stage_id.partition("-")
        if kind in _SHARED:
            return self.data / _SHARED[kind].format(key)
        return self.stage(stage_id) / RESULT

    def parts(self, stage_id: str) -> Path:
        """A token store while it is being made."""
        return self.stage(stage_id) / "parts"

    def has_begun(self, stage_id: str) -> bool:
        return self.stage(stage_id).exists() or self.has_result(stage_id)

    def has_result(self, stage_id: str) -> bool:
        return self.product(stage_id).exists()

    def result(self, stage_id: str) -> Json:
        """Empty until the stage has finished."""
        if is_shared(stage_id):
            return {"state": "done"} if self.has_result(stage_id) else {}
        return self.read(stage_id, RESULT)

    def read(self, stage_id: str, name: str) -> Json:
        """One of a stage's records, or nothing if it has not been written."""
        try:
            return read_record(self.stage(stage_id) / name)
        except FileNotFoundError:
            return {}
