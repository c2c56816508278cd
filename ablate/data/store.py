"""The token store: a source tokenised once, then memory-mapped."""

import hashlib
import logging
import math
import time
import zlib
from array import array
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ablate.data.config import Source
from ablate.data.readers import Document
from ablate.data.tokenizer import Tokenizer
from ablate_base.errors import require
from ablate_base.files import atomically, read_record, reading, write_record

log = logging.getLogger(__name__)

_BATCH_CHARACTERS = 1 << 21


class TokenStore:
    def __init__(self, folder: Path) -> None:
        with reading(folder / "store.json"):
            record = read_record(folder / "store.json")
        self.digest: str = record["digest"]
        with reading(folder / "offsets.npy"):
            self.offsets = np.load(folder / "offsets.npy", mmap_mode="r")
        with reading(folder / "held_out.npy"):
            self.held_out = np.load(folder / "held_out.npy", mmap_mode="r")
        self.tokens = self._mapped(folder / "tokens.bin", record["dtype"])
        self.loss_mask = None
        if record["has_loss_mask"]:
            self.loss_mask = self._mapped(folder / "loss_mask.bin", "bool")

    def _mapped(self, path: Path, dtype: str) -> np.memmap:
        with reading(path):  # With its shape given, a file that is cut short does not map.
            return np.memmap(path, dtype, "r", shape=int(self.offsets[-1]))

    @property
    def document_lengths(self) -> NDArray[np.int64]:
        return np.diff(self.offsets)

    def read(self, start: int, stop: int) -> tuple[NDArray[np.int64], NDArray[np.bool_]]:
        """Tokens, and whether each is a training target."""
        tokens = np.array(self.tokens[start:stop], dtype=np.int64)
        if self.loss_mask is None:
            return tokens, np.ones(len(tokens), dtype=bool)
        return tokens, np.array(self.loss_mask[start:stop])


def token_dtype(vocabulary_size: int) -> np.dtype:
    return np.dtype("<u2" if vocabulary_size <= 1 << 16 else "<u4")


def write_store(
    folder: Path, documents: Iterable[Document], tokenizer: Tokenizer, source: Source
) -> None:
    dtype = token_dtype(len(tokenizer))
    offsets, checksums, digest = array("q", [0]), array("I"), hashlib.sha256()
    has_loss_mask, next_report = False, time.monotonic() + 30
    with atomically(folder) as scratch:
        scratch.mkdir()
        with (
            (scratch / "tokens.bin").open("wb") as token_file,
            (scratch / "loss_mask.bin").open("wb") as mask_file,
        ):
            for tokens, mask in _tokenised(documents, tokenizer, source.min_characters or 0):
                data = np.array(tokens, dtype=dtype).tobytes()
                token_file.write(data)
                digest.update(data)
                if mask is not None:
                    has_loss_mask = True
                    mask_file.write(mask.tobytes())
                    digest.update(mask.tobytes())
                offsets.append(offsets[-1] + len(tokens))
                checksums.append(zlib.crc32(data))
                if time.monotonic() > next_report:
                    log.info("Tokenised %s tokens", f"{offsets[-1]:,}")
                    next_report += 30
                if offsets[-1] >= (source.max_tokens or math.inf):
                    break
        require(checksums, "the source has no text; check text_field and min_characters")
        np.save(scratch / "offsets.npy", np.asarray(offsets))
        np.save(scratch / "held_out.npy", _held_out(np.asarray(checksums), source.validation_share))
        write_record(
            scratch / "store.json",
            {"dtype": dtype.str, "has_loss_mask": has_loss_mask, "digest": digest.hexdigest()},
        )


def _held_out(checksums: NDArray[np.uint32], share: float) -> NDArray[np.bool_]:
    """The documents with the lowest checksums, so that exact copies fall on one side."""
    if share == 0:
        return np.zeros(len(checksums), dtype=bool)
    held_out = checksums <= np.quantile(checksums, share, method="lower")
    require(
        not held_out.all(),
        "the source has one distinct document, too few to hold one out; set its `separator` to "
        "split the text, or validation_share to 0",
    )
    return held_out


def _tokenised(
    documents: Iterable[Document], tokenizer: Tokenizer, min_characters: int
) -> Iterator[tuple[list[int], NDArray[np.bool_] | None]]:
    kept = (doc for doc in documents if doc.text.strip() and len(doc.text) >= min_characters)
    for batch in _batches(kept):
        texts = [document.text for document in batch]
        offsets = tokenizer.offsets(texts) if batch[0].loss_spans is not None else None
        for index, tokens in enumerate(tokenizer.encode(texts)):
            mask = None
            if offsets:
                starts, ends = np.reshape(offsets[index], (-1, 2)).T
                mask = np.zeros(len(tokens), dtype=bool)
                for start, end in batch[index].loss_spans or ():
                    mask |= np.maximum(starts, start) < np.minimum(ends, end)
                mask = np.pad(mask, (len(tokenizer.prefix), 1))
            yield [*tokenizer.prefix, *tokens, tokenizer.eos], mask


def _batches(documents: Iterable[Document]) -> Iterator[list[Document]]:
    batch, characters = [], 0
    for document in documents:
        batch.append(document)
        characters += len(document.text)
        if characters >= _BATCH_CHARACTERS:
            yield batch
            batch, characters = [], 0
    if batch:
        yield batch
