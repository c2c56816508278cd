"""Atomic writes and versioned JSON: a reader sees a whole file or none."""

import errno
import hashlib
import json
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ablate_base.errors import DamagedError, UsageError, require

FORMAT_VERSION = 1
Json = dict[str, Any]
_RUN_AGAIN = "run the study again to rebuild it"


@contextmanager
def atomically(target: Path) -> Iterator[Path]:
    """Yield a scratch path for a file or folder, and move it to `target` once it is on disk."""
    target.parent.mkdir(parents=True, exist_ok=True)
    scratch = target.with_name(f".{target.name}.{uuid.uuid4().hex[:8]}.partial")
    try:
        yield scratch
        move(scratch, target)
    finally:
        remove(scratch)


def move(source: Path, target: Path) -> None:
    """A file or a folder, once all of it is on disk."""
    target.parent.mkdir(parents=True, exist_ok=True)
    for path in [*source.rglob("*"), source] if source.is_dir() else [source]:
        _flush(path)
    source.replace(target)
    _flush(target.parent)


def _flush(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def remove_partial(folder: Path, name: str = "*") -> None:
    """Delete what a killed writer left. The caller must hold the lock that writers take."""
    for path in folder.glob(f".{name}.*.partial"):
        remove(path)


def write_record(path: Path, record: Json) -> None:
    with atomically(path) as scratch:
        text = json.dumps({"format": FORMAT_VERSION, **record}, indent=1, allow_nan=False)
        scratch.write_text(text + "\n", encoding="utf-8")


@contextmanager
def reading(path: Path, cure: str = _RUN_AGAIN) -> Iterator[None]:
    """Inside, whatever a parser raises on a damaged file becomes an error that names the file."""
    try:
        yield
    except UsageError:
        raise
    except Exception as error:  # Each format's library has errors of its own.
        if isinstance(error, OSError) and error.errno not in (None, errno.ENOENT):
            raise  # A refusal or an outage says nothing about the file.
        problem = "is damaged" if path.exists() else "is missing"
        raise DamagedError(f"{path} {problem}; {cure}") from error


def read_record(path: Path, cure: str = _RUN_AGAIN) -> Json:
    content = path.read_bytes()
    with reading(path, cure):
        return checked_record(json.loads(content), path)


def checked_record(record: Json, origin: object) -> Json:
    version = record.pop("format")
    require(
        version == FORMAT_VERSION,
        f"{origin} has format {version}, but this release reads {FORMAT_VERSION}; upgrade "
        "longablate",
    )
    return record


def append_line(path: Path, row: Json) -> None:
    """Append to a JSON-lines log, first closing a line that a kill cut short."""
    with path.open("a+b") as log:
        log.seek(max(log.tell() - 1, 0))
        opening = "" if log.read(1) in (b"", b"\n") else "\n"
        log.write(f"{opening}{json.dumps(row)}\n".encode())


def read_lines(path: Path) -> Iterator[Json]:
    """The whole rows of a log that `append_line` wrote."""
    if not path.exists():
        return
    with path.open("rb") as log:
        for line in log:
            try:
                yield json.loads(line)
            except ValueError:
                continue


def file_digest(path: Path) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def require_new(folder: Path) -> None:
    require(
        not folder.exists() or (folder.is_dir() and not any(folder.iterdir())),
        f"{folder} exists; name a new folder",
    )
