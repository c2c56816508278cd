"""Tokenise documents into a file, and note each one's length and hash."""

import hashlib
from array import array
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import chain
from typing import IO, Any

import numpy as np

from ablate.data.building.chunks import CHUNK_CHARACTERS, Chunk, chunks_of
from ablate.data.config import Source
from ablate.data.corpus.readers import Document
from ablate.data.encoder import Encoder
from ablate.data.store import token_dtype
from ablate_base.errors import UsageError

_BATCH_CHARACTERS = 1 << 20


@dataclass
class Ledger:
    """An entry for each document, also those that `min_characters` skips, which have no tokens."""

    lengths: "array[int]" = field(default_factory=lambda: array("q"))
    sizes: "array[int]" = field(default_factory=lambda: array("q"))
    """In characters, so that the split needs no tokens; for ids, in tokens."""
    hashes: "array[int]" = field(default_factory=lambda: array("Q"))
    ranks: "array[int]" = field(default_factory=lambda: array("Q"))

    def add(self, length: int, size: int, content_hash: int, rank: int) -> None:
        self.lengths.append(length)
        self.sizes.append(size)
        self.hashes.append(content_hash)
        self.ranks.append(rank)


def short_hash(hasher: Any) -> int:
    return int.from_bytes(hasher.digest()[:8])


class Writer:
    def __init__(
        self, tokens: IO[bytes], masks: IO[bytes], encoder: Encoder, source: Source
    ) -> None:
        self._tokens, self._masks, self._encoder, self._source = tokens, masks, encoder, source
        self._typecode = {2: "H", 4: "I"}[token_dtype(encoder.size).itemsize]
        self._batch: list[tuple[int, Chunk, Document]] = []
        self._batch_characters = 0
        self.ledger, self.digest = Ledger(), hashlib.sha256()
        self.count = 0
        """Tokens written so far."""

    def add(self, document: Document, rank: int = 0) -> None:
        content, fewest = document.content, self._source.min_characters or 0
        if isinstance(content, list):
            self._add_ids(content, rank)
        elif not isinstance(content, str) or len(content) > CHUNK_CHARACTERS:
            self._add_long(document, [content] if isinstance(content, str) else content, rank)
        elif content.strip():
            text, encoded = _mended(content)
            self.ledger.add(0, len(text), short_hash(hashlib.sha256(encoded)), rank)
            if len(text) >= fewest:
                self._queue(Chunk(text), document)

    def _add_long(self, document: Document, blocks: Iterable[str], rank: int) -> None:
        hasher, ledger, most = hashlib.sha256(), self.ledger, self._source.max_tokens
        ledger.add(0, 0, 0, rank)

        def read() -> Iterator[str]:
            for block in blocks:
                for start in range(0, len(block), CHUNK_CHARACTERS):
                    text, encoded = _mended(block[start : start + CHUNK_CHARACTERS])
                    hasher.update(encoded)
                    ledger.sizes[-1] += len(text)
                    yield text

        texts, head, fewest = read(), [], self._source.min_characters or 0
        while ledger.sizes[-1] < fewest and (text := next(texts, None)) is not None:
            head.append(text)
        if ledger.sizes[-1] >= fewest:
            for chunk in chunks_of(chain(head, texts), self._encoder):
                is_enough = bool(most and ledger.lengths[-1] >= most)  # No sample takes more of it.
                self._queue(chunk._replace(is_last=chunk.is_last or is_enough), document)
                if is_enough:
                    break
        for _ in texts:  # The hash is of the whole document.
            pass
        ledger.hashes[-1] = short_hash(hasher)

    def _add_ids(self, ids: list[int], rank: int) -> None:
        self.flush()
        eos, size = self._source.eos, self._encoder.size
        try:
            tokens = array(self._typecode, ids if eos in (None, ids[-1]) else [*ids, eos])
            if np.max(tokens) >= size:
                raise OverflowError
        except (OverflowError, TypeError):
            raise UsageError(
                f"the field {self._source.text_field!r} holds something other than ids from 0 to "
                f"{size - 1}, which the tokenizer has; check `tokenizer`"
            ) from None
        self.ledger.add(0, len(tokens), short_hash(hashlib.sha256(tokens)), rank)
        self._write(len(self.ledger.lengths) - 1, tokens)

    def _queue(self, chunk: Chunk, document: Document) -> None:
        self._batch.append((len(self.ledger.lengths) - 1, chunk, document))
        self._batch_characters += len(chunk.text)
        if self._batch_characters >= _BATCH_CHARACTERS:
            self.flush()

    def flush(self) -> None:
        batch, self._batch, self._batch_characters = self._batch, [], 0
        if not batch:
            return
        encoder, texts = self._encoder, [chunk.text for _, chunk, _ in batch]
        offsets = encoder.offsets(texts) if batch[0][2].loss_spans is not None else None
        for place, ids in enumerate(encoder.encode(texts)):
            entry, chunk, document = batch[place]
            start, end = encoder.prefix * (chunk.origin == 0), [encoder.eos] * chunk.is_last
            self._write(entry, array(self._typecode, start + ids[chunk.skipped :] + end))
            if offsets:
                spans = chunk.origin + np.reshape(offsets[place][chunk.skipped :], (-1, 2))
                mask = np.zeros(len(spans), dtype=bool)
                for first, last in document.loss_spans or ():
                    mask |= np.maximum(spans[:, 0], first) < np.minimum(spans[:, 1], last)
                self._masks.write(data := np.pad(mask, (len(start), len(end))).tobytes())
                self.digest.update(data)

    def _write(self, entry: int, tokens: "array[int]") -> None:
        self._tokens.write(tokens)
        self.digest.update(tokens)
        self.ledger.lengths[entry] += len(tokens)
        self.count += len(tokens)


def _mended(text: str) -> tuple[str, bytes]:
    """With its UTF-8. JSON can spell half of an emoji, which becomes the replacement character."""
    try:
        return text, text.encode()
    except UnicodeEncodeError:
        return _mended(text.encode("utf-16", "surrogatepass").decode("utf-16", "replace"))
