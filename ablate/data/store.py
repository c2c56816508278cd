"""The token store: an index of a source's documents, over its tokens in one or more files."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import accumulate
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ablate_base.files import Json, read_record, reading

Integers = NDArray[np.int64]
Flags = NDArray[np.bool_]

RECORD = "store.json"
_CHUNK_ENTRIES = 1 << 18


class Segment(NamedTuple):
    """Tokens that lie together in a file. No document crosses two segments."""

    path: Path
    dtype: np.dtype
    first_byte: int
    tokens: int
    mask: Path | None
    first_in_mask: int


class Entries(NamedTuple):
    """Consecutive documents."""

    first: int
    starts: Integers
    lengths: Integers
    held_out: Flags
    trained: Flags
    """A document that is neither lies outside the sample."""


class Column:
    """A long `.npy` vector. It is read in slices, since mapped pages would count as memory used."""

    def __init__(self, path: Path) -> None:
        with reading(path):
            mapped = np.load(path, mmap_mode="r")
        self._path, self._dtype, self._header, self.size = (
            path,
            mapped.dtype,
            mapped.offset,
            len(mapped),
        )

    def read(self, start: int, count: int) -> NDArray[Any]:
        offset = self._header + start * self._dtype.itemsize
        return np.fromfile(self._path, self._dtype, min(count, self.size - start), offset=offset)


class TokenStore:
    def __init__(self, folder: Path, files: Sequence[Path] = ()) -> None:
        """`files` are the source's, where its tokens are used in place."""
        with reading(folder / RECORD):
            self.record = read_record(folder / RECORD)
        self.folder, self.digest = folder, str(self.record["digest"])
        self._offsets, self._held_out = (
            Column(folder / f"{n}.npy") for n in ("offsets", "held_out")
        )
        self._left_out = Column(folder / "left_out.npy") if self.record.get("has_gaps") else None
        self._hashes = Column(folder / "hashes.npy") if "segments" in self.record else None
        self.size = self._held_out.size
        """In entries: documents, and the stretches between them that a sample leaves out."""
        whole = {"file": "tokens.bin", "mask": self.record.get("has_loss_mask") and "loss_mask.bin"}
        whole |= {
            "dtype": self.record.get("dtype"),
            "count": int(self._offsets.read(self.size, 1)[0]),
        }
        self._segments = [
            self._segment(each, files) for each in self.record.get("segments", [whole])
        ]
        self._firsts = [0, *accumulate(segment.tokens for segment in self._segments)]

    def _segment(self, record: Json, files: Sequence[Path]) -> Segment:
        dtype, count, first = np.dtype(record["dtype"]), record["count"], record.get("first", 0)
        if isinstance(record["file"], int):
            path = files[record["file"]]
            mask = Path(f"{path}.loss") if record["mask"] else None
        else:
            path, mask = (
                self.folder / record["file"],
                record["mask"] and self.folder / record["mask"],
            )
        first_byte = record.get("header", 0) + first * dtype.itemsize
        for each, size in ((path, first_byte + count * dtype.itemsize), (mask, first + count)):
            if each:
                _require_size(each, size)
        return Segment(path, dtype, first_byte, count, mask or None, first)

    def entries(self) -> Iterator[Entries]:
        for first in range(0, self.size, _CHUNK_ENTRIES):
            offsets, held_out = (
                self._offsets.read(first, _CHUNK_ENTRIES + 1),
                self._held_out.read(first, _CHUNK_ENTRIES),
            )
            trained = ~held_out
            if self._left_out:
                trained &= ~self._left_out.read(first, _CHUNK_ENTRIES)
            yield Entries(first, offsets[:-1], np.diff(offsets), held_out, trained)

    def hashes(self, entries: Entries) -> NDArray[np.uint64] | None:
        """Of the documents' contents. None in a store that was split by rank."""
        return self._hashes.read(entries.first, len(entries.starts)) if self._hashes else None

    @cached_property
    def totals(self) -> Json:
        documents, tokens, held_out = -self.record.get("cut_documents", 0), 0, 0
        for each in self.entries():
            documents += int(np.count_nonzero(is_used := each.held_out | each.trained))
            tokens += int(each.lengths.sum(where=is_used))
            held_out += int(each.lengths.sum(where=each.held_out))
        return {"documents": documents, "tokens": tokens, "held_out_tokens": held_out}

    def read(self, start: int, stop: int) -> tuple[Integers, Flags]:
        """Tokens of one document, and whether each is a training target."""
        place = bisect_right(self._firsts, start) - 1
        segment, first, count = self._segments[place], start - self._firsts[place], stop - start
        offset = segment.first_byte + first * segment.dtype.itemsize
        tokens = _values(segment.path, segment.dtype, offset, count).astype(np.int64)
        if not segment.mask:
            return tokens, np.ones(count, dtype=bool)
        return tokens, _values(
            segment.mask, np.dtype("u1"), segment.first_in_mask + first, count
        ) > 0


def _require_size(path: Path, size: int) -> None:
    with reading(path):
        if path.stat().st_size < size:
            raise EOFError


def _values(path: Path, dtype: np.dtype, offset: int, count: int) -> NDArray[np.integer]:
    with reading(path), path.open("rb", buffering=0) as file:
        file.seek(offset)
        return np.frombuffer(file.read(count * dtype.itemsize), dtype, count)


def token_dtype(vocabulary_size: int) -> np.dtype:
    return np.dtype("<u2" if vocabulary_size <= 1 << 16 else "<u4")
