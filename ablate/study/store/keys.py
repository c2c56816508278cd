"""Keys and fingerprints: the same result has the same key, wherever its inputs lie."""

import hashlib
import json
import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import fields, is_dataclass
from fractions import Fraction
from functools import lru_cache
from pathlib import Path
from typing import Any

from ablate_base.files import atomically, file_digest

_REMEMBERED_BYTES = 1 << 20
SAMPLED_BYTES = 1 << 26
_SAMPLED_BLOCKS, _BLOCK_BYTES = 64, 4096


def key_of(*parts: Any) -> str:
    text = json.dumps(_canonical(parts), sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def _canonical(value: Any) -> Any:
    """Unset fields are left out, so a release can add a setting that defaults to None or False."""
    if is_dataclass(value):
        value = {field.name: getattr(value, field.name) for field in fields(value)}
    if isinstance(value, dict):
        kept = {name: _canonical(inner) for name, inner in value.items()}
        return {n: v for n, v in kept.items() if v is not False and v not in (None, [], {})}
    if isinstance(value, list | tuple):
        return [_canonical(inner) for inner in value]
    if isinstance(value, Fraction):
        return str(value)
    return int(value) if isinstance(value, float) and value.is_integer() else value


def content_digest(path: Path) -> str:
    """A large file is read once; after that, its size and times vouch for it."""
    stamp = stamp_of(path)
    is_large = stamp[0] >= _REMEMBERED_BYTES
    return _remembered(file_digest, path.resolve(), stamp) if is_large else file_digest(path)


def sampled_digest(path: Path) -> str:
    """Of a huge file's size and some of its blocks. Whoever reads the rest must check it."""
    if (stamp := stamp_of(path))[0] < SAMPLED_BYTES:
        return content_digest(path)
    return _remembered(_blocks_digest, path.resolve(), stamp)


def _blocks_digest(path: Path) -> str:
    size = path.stat().st_size
    digest = hashlib.sha256(str(size).encode())
    with path.open("rb", buffering=0) as file:
        for block in range(_SAMPLED_BLOCKS):
            file.seek((size - _BLOCK_BYTES) * block // (_SAMPLED_BLOCKS - 1))
            digest.update(file.read(_BLOCK_BYTES))
    return digest.hexdigest()


def stamp_of(path: Path) -> tuple[int, int, int]:
    status = path.stat()
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns


def user_cache() -> Path:
    """For what only saves time."""
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "longablate"


@lru_cache(maxsize=1 << 16)
def _remembered(digest_of: Callable[[Path], str], path: Path, stamp: tuple[int, int, int]) -> str:
    memo = (
        user_cache()
        / ("digests" if digest_of is file_digest else "samples")
        / key_of(str(path), stamp)
    )
    if memo.exists() and (digest := memo.read_text()):
        return digest
    digest = digest_of(path)
    with suppress(OSError), atomically(memo) as scratch:
        scratch.write_text(digest)
    return digest
