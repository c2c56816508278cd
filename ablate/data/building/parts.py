"""The work on one part of a source. Any process can do it, and its result appears whole."""

import hashlib
import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ablate.data.building.sampling import Round, ranks_of
from ablate.data.building.writer import Ledger, Writer, short_hash
from ablate.data.config import Source
from ablate.data.corpus.files import IN_PLACE, DataFile
from ablate.data.corpus.hub import Shard, patiently, read_shard
from ablate.data.corpus.parts import PART_BYTES, Span, blocks
from ablate.data.corpus.readers import Document, read_span
from ablate.data.corpus.token_files import TokenFile
from ablate.data.encoder import Encoder
from ablate.data.store import token_dtype
from ablate_base.files import Json, atomically

LEFT_OUT = (1 << 64) - 1
"""The rank of a stretch of a token file that another round takes, or none."""


@dataclass(frozen=True)
class Part:
    folder: Path
    source: Source
    origin: list[Span] | Shard
    number: int
    group: int = 0
    ranks: Round | None = None
    """Those that it takes, if the source is sampled."""

    @property
    def name(self) -> str:
        return f"{self.number}" + (f"-{self.ranks.start:x}" if self.ranks else "")

    @property
    def ledger_file(self) -> Path:
        """Written last."""
        return self.folder / f"ledger.{self.name}.npz"

    @property
    def is_brief(self) -> bool:
        spans = self.origin
        return isinstance(spans, list) and sum(s.stop - s.start for s in spans) <= 3 * PART_BYTES

    def run(self, encoder: Encoder) -> None:
        if isinstance(origin := self.origin, Shard):
            assert self.source.hub is not None
            patiently(
                self.source.hub, lambda: self._tokenise(read_shard(origin, self.source), encoder)
            )
        elif origin[0].format in IN_PLACE:
            ledger, ranks = Ledger(), ranks_of(self.number, self.group, False)
            self._save(ledger, [self._index(span, encoder, ledger, ranks) for span in origin])
        else:
            self._tokenise((d for span in origin for d in read_span(span, self.source)), encoder)

    def _takes(self, rank: int) -> bool:
        return not self.ranks or self.ranks.start <= rank < self.ranks.stop

    def _tokenise(self, documents: Iterable[Document], encoder: Encoder) -> None:
        names, is_remote = (
            (f"tokens.{self.name}.bin", f"loss_mask.{self.name}.bin"),
            isinstance(self.origin, Shard),
        )
        with (
            atomically(self.folder / names[0]) as token_path,
            atomically(self.folder / names[1]) as mask_path,
            token_path.open("wb") as tokens,
            mask_path.open("wb") as masks,
        ):
            writer, most = Writer(tokens, masks, encoder, self.source), self.source.max_tokens
            for document, rank in zip(
                documents, ranks_of(self.number, self.group, is_remote), strict=False
            ):
                if self._takes(rank):
                    writer.add(document, rank)
                if is_remote and most and writer.count >= most:
                    break
            writer.flush()
            has_mask = masks.tell() > 0
        if not has_mask:
            (self.folder / names[1]).unlink(missing_ok=True)
        segment = {"file": names[0], "mask": has_mask and names[1], "count": writer.count}
        self._save(writer.ledger, [segment | {"dtype": token_dtype(encoder.size).str}])

    def _index(self, span: Span, encoder: Encoder, ledger: Ledger, ranks: Iterator[int]) -> Json:
        """Check a stretch of a token file, and enter its documents. Nothing is copied."""
        file, eos = TokenFile.of(DataFile(span.path, span.format), self.source), self.source.eos
        width, eos = file.dtype.itemsize, encoder.eos if eos is None else eos
        start, stop = (max(byte - file.header, 0) // width for byte in (span.start, span.stop))
        if span.start == 0:
            file.require_plausible(encoder.size, eos)
        bounds = file.bounds(start, stop, eos) if start < stop else np.zeros(1, int)
        first, last = (int(bounds[n]) if len(bounds) else 0 for n in (0, -1))
        segment = {"file": span.file, "mask": bool(file.loss_mask), "dtype": file.dtype.str}
        segment |= {"header": file.header, "first": first, "count": last - first}
        segment |= {"written": span.written}
        with span.path.open("rb") as stream:
            digest = hashlib.sha256()
            stream.seek(file.header + first * width)
            for block in blocks(stream, (last - first) * width):
                file.require_ids(np.frombuffer(block, file.dtype), encoder.size)
                digest.update(block)
            stream.seek(file.header + first * width)
            for length, rank in zip(np.diff(bounds).tolist(), ranks, strict=False):
                if self._takes(rank):
                    hasher = hashlib.sha256()
                    for block in blocks(stream, length * width):
                        hasher.update(block)
                    ledger.add(length, length, short_hash(hasher), rank)
                    continue
                stream.seek(length * width, 1)
                if not ledger.ranks or ledger.ranks[-1] != LEFT_OUT:
                    ledger.add(0, 0, 0, LEFT_OUT)
                ledger.lengths[-1] += length
        return segment | {"sha256": digest.hexdigest()}

    def _save(self, ledger: Ledger, segments: list[Json]) -> None:
        for span in self.origin if isinstance(self.origin, list) else ():
            span.require_unchanged()
        columns: dict[str, Any] = {
            name: np.asarray(values) for name, values in vars(ledger).items()
        }
        with atomically(self.ledger_file) as scratch, scratch.open("wb") as file:
            np.savez(file, segments=json.dumps(segments), **columns)


def stretch_digest(path: Path, segment: Json) -> str:
    """What a segment of a token file has under `sha256`, if the file is unchanged."""
    width, digest = np.dtype(segment["dtype"]).itemsize, hashlib.sha256()
    with path.open("rb") as stream:
        stream.seek(segment["header"] + segment["first"] * width)
        for block in blocks(stream, segment["count"] * width):
            digest.update(block)
    return digest.hexdigest()
