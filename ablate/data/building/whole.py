"""A store made in one pass, with the documents of the lowest checksums held out.

That split suits the toy corpus, whose documents are all alike. Stores of release 0.2 have it too.
"""

import zlib
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from ablate.data.building.writer import Writer
from ablate.data.config import Source
from ablate.data.corpus.readers import Document
from ablate.data.encoder import Encoder
from ablate.data.store import RECORD, token_dtype
from ablate_base.errors import require
from ablate_base.files import atomically, write_record


def write_store(
    folder: Path, documents: Iterable[Document], encoder: Encoder, source: Source
) -> None:
    dtype = token_dtype(encoder.size)
    with atomically(folder) as scratch:
        scratch.mkdir()
        with (
            (scratch / "tokens.bin").open("w+b") as tokens,
            (scratch / "loss_mask.bin").open("wb") as masks,
        ):
            writer = Writer(tokens, masks, encoder, source)
            for document in documents:
                writer.add(document)
                if source.max_tokens:
                    writer.flush()
                    if writer.count >= source.max_tokens:
                        break
            writer.flush()
            lengths = np.array(list(filter(None, writer.ledger.lengths)), np.int64)
            require(len(lengths), "the source has no text; check text_field and min_characters")
            tokens.seek(0)
            checksums = np.array(
                [zlib.crc32(tokens.read(n * dtype.itemsize)) for n in lengths.tolist()]
            )
            record = {"dtype": dtype.str, "has_loss_mask": masks.tell() > 0}
        share = source.validation_share
        held_out = (checksums <= np.quantile(checksums, share, method="lower")) & (share > 0)
        require(not held_out.all(), "the source has too few documents to hold one out")
        np.save(scratch / "offsets.npy", np.concatenate([[0], lengths.cumsum()]))
        np.save(scratch / "held_out.npy", held_out)
        write_record(scratch / RECORD, record | {"digest": writer.digest.hexdigest()})
