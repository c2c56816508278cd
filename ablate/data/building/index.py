"""From the parts' ledgers to a store's index: cut the sample, and hold out by content."""

import hashlib
import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ablate.data.building.parts import LEFT_OUT
from ablate.data.building.sampling import Keys, crossing
from ablate.data.config import Source
from ablate.data.store import RECORD, Flags, Integers
from ablate_base.errors import require
from ablate_base.files import write_record

LAYOUT = 2
_TOLERATED_FACTOR = 1.5
_COLUMNS = {"offsets": "<i8", "held_out": "?", "left_out": "?", "hashes": "<u8"}


class Rows(NamedTuple):
    lengths: Integers
    sizes: Integers
    hashes: Keys
    ranks: Keys

    def split(self, where: Flags, heads: Integers) -> tuple["Rows", Integers]:
        """Cut these rows in two after `heads` tokens. Gives the places of their second halves."""
        rows = Rows._make(np.repeat(column, 1 + where) for column in self)
        tails = np.flatnonzero(where) + 1 + np.arange(len(heads))
        rows.sizes[tails - 1] = self.sizes[where] * (heads / np.maximum(self.lengths[where], 1))
        rows.sizes[tails] -= rows.sizes[tails - 1]
        rows.lengths[tails - 1], rows.lengths[tails] = heads, self.lengths[where] - heads
        return rows, tails


Pass = Callable[[], Iterator[Rows]]


def read_ledger(path: Path) -> Rows:
    with np.load(path) as ledger:
        return Rows(*(ledger[name] for name in Rows._fields))


def sampled_tokens(path: Path) -> int:
    rows = read_ledger(path)
    return int(rows.lengths[rows.ranks != LEFT_OUT].sum())


def write_index(folder: Path, ledgers: Sequence[Path], source: Source) -> None:
    """It takes a few passes over the ledgers, and holds one at a time."""
    sample = _sampled(lambda: map(read_ledger, ledgers), source.max_tokens)
    threshold, tail_share = _split_point(sample, source.validation_share)
    digest, end, used, cut, has_gaps = hashlib.sha256(), 0, 0, 0, False
    with ExitStack() as files:
        write = {
            n: files.enter_context(_column(folder / f"{n}.npy", t)) for n, t in _COLUMNS.items()
        }
        write["offsets"]([0])
        for rows in sample():
            rows = Rows._make(column[rows.lengths > 0] for column in rows)
            is_cut = (
                (rows.hashes == threshold - 1)
                & (rows.ranks != LEFT_OUT)
                & (tail_share < 1)
                & (rows.lengths > 2)
            )
            tails = (
                (rows.lengths[is_cut] * tail_share)
                .round()
                .astype(int)
                .clip(2, rows.lengths[is_cut] - 1)
            )
            rows, places = rows.split(is_cut, rows.lengths[is_cut] - tails)
            rows.hashes[places - 1] = LEFT_OUT  # The start of such a document is trained on.
            is_used = rows.ranks != LEFT_OUT
            write["offsets"](end + rows.lengths.cumsum())
            write["held_out"]((rows.hashes < threshold) & is_used)
            write["left_out"](~is_used)
            write["hashes"](rows.hashes)
            digest.update(
                np.stack([rows.hashes, rows.lengths.view(np.uint64)], 1)[is_used].tobytes()
            )
            end, used = end + int(rows.lengths.sum()), used + int(is_used.sum())
            cut, has_gaps = cut + len(places), has_gaps or not is_used.all()
    require(used, "the source has no text; check text_field and min_characters")
    record = {"layout": LAYOUT, "digest": digest.hexdigest(), "held_below": threshold}
    record |= {"cut_documents": cut, "has_gaps": has_gaps, "segments": [*_segments(ledgers)]}
    write_record(folder / RECORD, record)


def _sampled(every: Pass, most: int | None) -> Pass:
    """The documents of the lowest ranks. The last one is cut, so that the bound is exact."""

    def weighted() -> Iterator[tuple[Keys, Integers]]:
        return ((rows.ranks, rows.lengths * (rows.ranks != LEFT_OUT)) for rows in every())

    if not (found := most and crossing(weighted, most)):
        return every
    rank, below, weight = found

    def sample() -> Iterator[Rows]:
        for rows in every():
            rows.ranks[rows.ranks > rank] = LEFT_OUT
            is_last = rows.ranks == rank
            rows, tails = rows.split(
                is_last, (rows.lengths[is_last] * (most - below) // weight).astype(int)
            )
            rows.ranks[tails] = LEFT_OUT
            yield rows

    return sample


def _split_point(sample: Pass, share: float) -> tuple[int, float]:
    """The hash below which documents are held out, and how much of the last such document is.

    It depends on the share alone, unless the documents are too few for that to come near it.
    """

    def weighted() -> Iterator[tuple[Keys, Integers]]:
        return ((rows.hashes, rows.sizes * (rows.ranks != LEFT_OUT)) for rows in sample())

    threshold = int(share * 2**64)
    held, total = np.sum(
        [(sizes[keys < threshold].sum(), sizes.sum()) for keys, sizes in weighted()], 0
    )
    wanted = share * total
    fewest, most = wanted / _TOLERATED_FACTOR, wanted * _TOLERATED_FACTOR
    if fewest <= held <= most or not (found := crossing(weighted, wanted)):
        return threshold, 1
    key, below, weight = found
    if below + weight <= most:
        return key + 1, 1
    return (key, 1) if below >= fewest else (key + 1, (wanted - below) / weight)


def _segments(ledgers: Sequence[Path]) -> Iterator[Any]:
    for path in ledgers:
        with np.load(path) as ledger:
            yield from (each for each in json.loads(ledger["segments"].item()) if each["count"])


@contextmanager
def _column(path: Path, dtype: str) -> Iterator[Callable[[Any], object]]:
    """A `.npy` vector that is written a piece at a time. Its header leaves room for any length."""

    def write_header(count: int) -> int:
        file.seek(0)
        header = {"descr": np.dtype(dtype).str, "fortran_order": False, "shape": (count,)}
        np.lib.format.write_array_header_1_0(file, header)
        return file.tell()

    with path.open("wb") as file:
        start = write_header(0)
        yield lambda values: file.write(np.asarray(values, dtype).tobytes())
        write_header((file.tell() - start) // np.dtype(dtype).itemsize)
