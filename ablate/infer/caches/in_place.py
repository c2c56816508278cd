"""The GPU's cache: contexts stay where prefill left them, and only new tokens are written.

A table of addresses divides the cache into pieces, which run side by side as in Flash-Decoding. A
piece of a shared context is read once for all its rows.
"""

import math
from collections.abc import Sequence
from typing import ClassVar, NamedTuple

import torch
from torch import Tensor
from triton import next_power_of_2

from ablate.infer.caches.contract import Row
from ablate.infer.caches.kernels import attend_to_pieces, merge_pieces
from ablate.infer.prefill import token_count
from ablate.infer.quantise import Codec
from ablate.model.accounting import quantisation_group
from ablate.model.projections import Memory

# Several programs for each multiprocessor, none so short that starting it is most of its work.
_PROGRAMS, _SHORTEST_PIECE = 1024, 256
_BLOCK_VALUES = 64 * 128
_STAGES, _WARPS = 3, 4
_NO_WINDOW = 1 << 30


class Piece(NamedTuple):
    """A row of the kernel's table. Readers are one KV head's queries, counted through the rows."""

    keys: int
    key_grids: int
    values: int
    value_grids: int
    first_position: int
    tokens: int
    first_reader: int
    end_of_readers: int
    slot: int
    """Where each reader keeps this piece's result."""


class _Segment(NamedTuple):
    stored: Memory
    first_position: int
    rows: list[int]
    """Neighbours, which also share every segment before this one."""


class _Work(NamedTuple):
    pieces: Tensor
    lengths: Tensor
    slots_used: Tensor
    slots: int
    query_block: int


class InPlaceCache:
    reads_in_place: ClassVar[bool] = True

    def __init__(self, rows: Sequence[Row], steps: int, window: int | None, codec: Codec) -> None:
        self._rows, self._window, self._codec = rows, window or _NO_WINDOW, codec
        like = rows[0].segments[0]
        self._tails = [tensor.new_empty(len(rows), steps, *tensor.shape[1:]) for tensor in like]
        self._steps_done = like[0].new_zeros(1, dtype=torch.long)
        self._work: _Work | None = None

    def attend(self, memory: Memory, query: Tensor, scale: float) -> Tensor:
        for tail, stored in zip(self._tails, self._codec.encode(memory), strict=True):
            tail.index_copy_(1, self._steps_done, stored[:, None])
        (rows, heads, dim), kv_heads = query.shape, memory[0].shape[1]
        width = max(16, next_power_of_2(dim))
        block = min(64, max(16, _BLOCK_VALUES // width))
        work = self._work = self._work or self._divide(heads // kv_heads, block)
        log_sums = query.new_empty(rows, heads, work.slots, dtype=torch.float32)
        outputs, merged = log_sums.new_empty(*log_sums.shape, dim), query.new_empty(query.shape)
        attend_to_pieces[(len(work.pieces) * kv_heads,)](
            *(work.pieces, query.contiguous(), work.lengths, self._steps_done),
            *(outputs, log_sums, work.slots, self._window, scale),
            HEADS=heads,
            KV_HEADS=kv_heads,
            DIM=dim,
            WIDTH=width,
            KEYS_ARE_VALUES=len(memory) == 1,
            BITS=self._codec.bits or 0,
            GROUP=quantisation_group(dim),
            ALIGNMENT=math.gcd(16, self._tails[0][0, 0].nbytes),
            QUERY_BLOCK=work.query_block,
            KEY_BLOCK=block,
            num_stages=_STAGES,
            num_warps=_WARPS,
        )
        merge_pieces[(rows * heads,)](
            outputs, log_sums, work.slots_used, merged, work.slots, heads, dim, width, block
        )
        self._steps_done += 1
        return merged

    def keep(self, rows: list[int]) -> None:
        self._rows, self._work = [self._rows[row] for row in rows], None
        self._tails = [tail[rows] for tail in self._tails]

    def _divide(self, sharing: int, most_readers: int) -> _Work:
        """`sharing` query heads read each KV head."""
        segments = self._segments()
        readers = sharing * max(len(segment.rows) for segment in segments)
        block = 16 if readers <= 16 else most_readers
        reads = sum(len(s.stored[0]) * math.ceil(sharing * len(s.rows) / block) for s in segments)
        size = _SHORTEST_PIECE * math.ceil(
            reads * self._tails[0].shape[2] / _PROGRAMS / _SHORTEST_PIECE
        )
        pieces, used = [], [0] * len(self._rows)
        for stored, first_position, rows in segments:
            tokens, end = len(stored[0]), sharing * (rows[-1] + 1)
            starts = range(0, tokens, size)
            for slot, start in enumerate(starts, used[rows[0]]):
                span = (first_position + start, min(size, tokens - start))
                pieces += [
                    Piece(
                        *self._addresses(stored, start), *span, first, min(first + block, end), slot
                    )
                    for first in range(sharing * rows[0], end, block)
                ]
            for row in rows:
                used[row] += len(starts)
        pieces.sort(key=lambda piece: -piece.tokens)  # Short ones fill the gaps at the end.
        on_device = self._steps_done.new_tensor
        lengths = [row.length for row in self._rows]
        return _Work(on_device(pieces), on_device(lengths), on_device(used), max(used), block)

    def _segments(self) -> list[_Segment]:
        """Each row's, from its oldest to the tail that it writes. A shared one comes once."""
        found: list[_Segment] = []
        above: list[_Segment] = []
        for place, row in enumerate(self._rows):
            position, own = row.length - token_count(row.segments), []
            for stored in (*row.segments, tuple(tail[place] for tail in self._tails)):
                assert all(tensor.is_contiguous() for tensor in stored)
                if above and above[0].stored is stored and above[0].first_position == position:
                    own.append(above.pop(0))
                else:
                    above = []
                    own.append(_Segment(stored, position, []))
                    found.append(own[-1])
                own[-1].rows.append(place)
                position += len(stored[0])
            above = own
        return found

    def _addresses(self, stored: Memory, token: int) -> tuple[int, int, int, int]:
        starts = [t.data_ptr() + token * t.stride(0) * t.element_size() for t in stored]
        if self._codec.bits:
            return starts[0], starts[1], starts[-2], starts[-1]
        return starts[0], 0, starts[-1], 0
