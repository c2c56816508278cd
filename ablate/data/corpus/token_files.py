"""Files of token ids as OLMo, nanotron, datatrove, NumPy and Megatron write them."""

import struct
from bisect import bisect_left
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from ablate.data.config import Source
from ablate.data.corpus.files import DataFile
from ablate_base.errors import UsageError, require
from ablate_base.files import reading

Integers = NDArray[np.int64]

_BLOCK_TOKENS = 1 << 22
_CURE = "copy it again"
_MEGATRON_HEADER = struct.Struct("<9sQBQQ")
_MEGATRON_DTYPES = {1: "u1", 2: "i1", 3: "<i2", 4: "<i4", 5: "<i8", 8: "<u2"}
_FEWEST_TO_JUDGE = 64


@dataclass(frozen=True)
class Index:
    """Where each document ends, read only as it is needed."""

    count: int
    ends: Callable[[Any], Any]
    """Of a document's number, or of a slice of them."""


@dataclass(frozen=True)
class TokenFile:
    path: Path
    dtype: np.dtype
    header: int = 0
    """The bytes before the first token."""
    index: Index | None = None
    """Without one, a document ends with EOS."""
    loss_mask: Path | None = None

    @classmethod
    def of(cls, file: DataFile, source: Source) -> Self:
        path, declared = file.path, source.dtype and np.dtype(source.dtype).newbyteorder("<")
        with path.open("rb") as stream:
            is_numpy = stream.read(6) == b"\x93NUMPY"
        if file.format == "megatron":
            found = cls(path, *_megatron(path.with_suffix(".idx")))
        elif is_numpy:
            found = cls(path, *_numpy(path))
        else:
            found = cls(path, *_flat(path, declared or None))
        require(
            not declared or declared == found.dtype,
            f"{path} says that it holds {found.dtype}, not {source.dtype}; drop `dtype`",
        )
        whole = (
            found.index.ends(found.index.count - 1)
            if found.index and found.index.count
            else found.count
        )
        require(
            path.stat().st_size == found.header + whole * found.dtype.itemsize,
            f"{path} is cut short, or does not hold {found.dtype}; {_CURE}, or change `dtype`",
        )
        return found

    @property
    def count(self) -> int:
        return (self.path.stat().st_size - self.header) // self.dtype.itemsize

    def read(self, start: int, stop: int) -> NDArray[np.integer]:
        offset = self.header + start * self.dtype.itemsize
        return np.fromfile(self.path, self.dtype, min(stop, self.count) - start, offset=offset)

    def bounds(self, start: int, stop: int, eos: int) -> Integers:
        """Those of the documents that start from `start` up to `stop`."""
        if index := self.index:
            first, last = (
                bisect_left(range(index.count), n, key=index.ends) for n in (start, stop)
            )
            found = np.asarray(index.ends(slice(first, last + 1)), np.int64)
        else:
            found = np.concatenate(list(self._ends(max(start - 1, 0), stop, eos)))
        return np.unique(np.concatenate([[0], found]) if start == 0 else found)

    def _ends(self, first: int, stop: int, eos: int) -> Any:
        """Up to the first at or past `stop`, unless no document starts before that."""
        has_start = first == 0
        for start in range(first, self.count, _BLOCK_TOKENS):
            ends = start + 1 + np.flatnonzero(self.read(start, start + _BLOCK_TOKENS) == eos)
            yield ends[: (within := np.searchsorted(ends, stop)) + 1]
            has_start = has_start or bool(within)
            if within < len(ends) or (start + _BLOCK_TOKENS >= stop and not has_start):
                return
        yield np.array([self.count])

    def require_ids(self, tokens: NDArray[np.integer], vocabulary: int) -> None:
        if not 0 <= tokens.min() <= tokens.max() < vocabulary:
            wrong = tokens.min() if tokens.min() < 0 else tokens.max()
            raise UsageError(
                f"{self.path}, read as {self.dtype}, holds the id {wrong}, but the tokenizer has "
                f"{vocabulary} tokens; check `dtype` and `tokenizer`"
            )

    def require_plausible(self, vocabulary: int, eos: int) -> None:
        """Ids that are read too narrow still lie in the vocabulary, so they need a check too."""
        if len(tokens := self.read(0, _BLOCK_TOKENS)) < _FEWEST_TO_JUDGE:
            return
        highest_half = (vocabulary - 1) >> 8 * self.dtype.itemsize
        require(
            not 0 <= tokens[1::2].min() <= tokens[1::2].max() <= highest_half,
            f"read as {self.dtype}, every other id of {self.path} is about 0; give a wider `dtype`",
        )
        self.require_ids(tokens, vocabulary)
        require(
            self.index or eos in tokens or eos in self.read(self.count - 1, self.count),
            f"{self.path} has no {eos} in its first {len(tokens):,} ids; set `eos` to the id that "
            "ends its documents",
        )


def _numpy(path: Path) -> tuple[np.dtype, int]:
    with reading(path, _CURE):
        array = np.load(path, mmap_mode="r")
    require(
        array.dtype.kind in "iu" and array.flags.c_contiguous,
        f"{path} holds {array.dtype}, or is in Fortran's order; save token ids as integers",
    )
    return array.dtype, array.offset


def _flat(path: Path, dtype: np.dtype | None) -> tuple[np.dtype, int, Index | None, Path | None]:
    """datatrove, and so nanotron, writes the width, the ends and a loss mask beside the ids."""
    metadata, ends, mask = (Path(f"{path}.{end}") for end in ("metadata", "index", "loss"))
    if metadata.exists():
        _, has_width, width = metadata.read_text().partition("\n")[0].rpartition("|")
        dtype = np.dtype(f"<u{width}") if has_width else dtype
    if dtype is None:
        raise UsageError(f"{path} does not say how wide its ids are; set the source's `dtype`")
    index = None
    if ends.exists() and ends.stat().st_size:
        with reading(ends, _CURE):
            index = Index(len(held := np.memmap(ends, "<i8", "r")), held.__getitem__)
    size = mask.stat().st_size if mask.exists() else 0
    require(
        size * dtype.itemsize in (0, path.stat().st_size),
        f"{mask} or its ids are cut short; {_CURE}",
    )
    return dtype, 0, index, mask if size else None


def _megatron(path: Path) -> tuple[np.dtype, int, Index]:
    """It lists each sequence's length and first byte, and then each document's first sequence."""
    with reading(path, _CURE), path.open("rb") as stream:
        magic, _, code, count, marks = _MEGATRON_HEADER.unpack(stream.read(_MEGATRON_HEADER.size))
        require(magic == b"MMIDIDX\0\0", f"{path} is not Megatron's index; change `format`")
        dtype, start = np.dtype(_MEGATRON_DTYPES[code]), _MEGATRON_HEADER.size
        lengths = np.memmap(path, "<i4", "r", start, count)
        firsts = np.memmap(path, "<i8", "r", start + 4 * count, count)
        nexts = np.memmap(path, "<i8", "r", start + 12 * count, marks)[1:]

    def ends(which: Any) -> Any:
        last = nexts[which] - 1
        return (firsts[last] // dtype.itemsize + lengths[last]) * (last >= 0)

    return dtype, 0, Index(len(nexts), ends)
