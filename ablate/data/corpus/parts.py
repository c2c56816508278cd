"""Divide files into parts that can be read apart. The division depends on the files alone."""

import io
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO, Any, NamedTuple

from ablate.data.corpus.files import DataFile, codec_of
from ablate_base.errors import require

PART_BYTES = 1 << 22
"""About a second of tokenising. A large source gets larger parts, so that they stay few."""
_MOST_PARTS = 4096
_SEARCHED_BYTES = 1 << 16


class Span(NamedTuple):
    """The documents of a file that start within some of its bytes."""

    file: int
    """Its place among the source's files."""
    path: Path
    format: str
    start: int
    stop: int
    written: int
    """When the file was last written, as the source was divided."""

    def require_unchanged(self) -> None:
        """Call it after reading, so that nothing from a file that changed meanwhile is kept."""
        require(
            self.path.stat().st_mtime_ns == self.written,
            f"{self.path} has changed since the study was planned; run again",
        )


def divided(files: Sequence[DataFile]) -> list[list[Span]]:
    """Small files share a part, and large ones are cut, unless they only read from the start."""
    statuses = [file.path.stat() for file in files]
    sizes = [status.st_size for status in statuses]
    target = max(PART_BYTES, sum(sizes) // _MOST_PARTS)
    parts: list[list[Span]] = []
    held = target
    for place, (file, size) in enumerate(zip(files, sizes, strict=True)):
        count = 1 if codec_of(file.path) or file.format == "arrow" else max(1, size // target)
        for piece in range(count):
            if held >= target:
                parts.append([])
                held = 0
            start, stop = size * piece // count, size * (piece + 1) // count
            parts[-1].append(Span(place, *file, start, stop, statuses[place].st_mtime_ns))
            held += stop - start
    return parts


def aligned(stream: IO[bytes], span: Span, separator: str | None) -> tuple[int, int]:
    """The bytes of a span's documents, which end where the next span's begin."""
    size = span.path.stat().st_size
    if not separator:
        return 0, size * (span.start == 0)
    # A separator that follows one of its own characters might be the middle of another.
    own, spelled = (re.escape(text.encode()) for text in (f"{separator}\r", separator))
    pattern = re.compile(b"(?<![" + own + b"])" + spelled.replace(b"\\\n", b"\r?\n"))

    def after_separator(start: int, stop: int) -> int | None:
        for first in range(start, stop, _SEARCHED_BYTES):
            stream.seek(first - 1)
            found = pattern.search(stream.read(_SEARCHED_BYTES + 2 * len(spelled) + 1), 1)
            if found and found.start() <= min(_SEARCHED_BYTES, stop - first):
                return first - 1 + found.end()
        return None

    begin = span.start and after_separator(span.start, span.stop)
    return (0, 0) if begin is None else (begin, after_separator(span.stop, size) or size)


class Window(io.RawIOBase):
    """Some of a stream's bytes, as a stream."""

    def __init__(self, stream: IO[bytes], start: int, stop: int) -> None:
        stream.seek(start)
        self._stream, self._left = stream, stop - start

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self._stream.read(min(len(buffer), self._left))
        buffer[: len(data)] = data
        self._left -= len(data)
        return len(data)


def blocks(stream: IO[bytes], count: int, size: int = 1 << 22) -> Iterator[bytes]:
    """The next `count` bytes."""
    for start in range(0, count, size):
        yield stream.read(min(size, count - start))
