"""Cut a long text where its tokens stay the same, so that tokenising it takes little memory."""

import re
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import NamedTuple

from ablate.data.encoder import Encoder

CHUNK_CHARACTERS = 1 << 18
_CONTEXT = 256
_MOST_TRIES = 200
_WORD_END = re.compile(r"(?<=\S)\s")


class Chunk(NamedTuple):
    text: str
    origin: int = 0
    """The place of its first character in the document."""
    skipped: int = 0
    """Its first tokens repeat the last chunk's end, since a tokenizer treats a start specially."""
    is_last: bool = True


def chunks_of(blocks: Iterable[str], encoder: Encoder) -> Iterator[Chunk]:
    pending, origin, skipped = "", 0, 0
    for block in blocks:
        for start in range(0, len(block), CHUNK_CHARACTERS):
            pending += block[start : start + CHUNK_CHARACTERS]
            if len(pending) > CHUNK_CHARACTERS:
                cut, repeated = _safe_cut(pending, encoder)
                yield Chunk(pending[:cut], origin, skipped, is_last=False)
                kept = cut - _CONTEXT * bool(repeated)
                pending, origin, skipped = pending[kept:], origin + kept, repeated
    yield Chunk(pending, origin, skipped)


def _safe_cut(text: str, encoder: Encoder) -> tuple[int, int]:
    """A place near the end that no token spans, and the tokens of the context before it."""
    first, last = len(text) - 16 * _CONTEXT, len(text) - _CONTEXT
    word_ends = islice((end.start() for end in _WORD_END.finditer(text, first, last)), _MOST_TRIES)
    for cut in chain(word_ends, range(first, first + _MOST_TRIES)):
        before = text[cut - _CONTEXT : cut]
        alone, joint = encoder.encode([before, before + text[cut : cut + _CONTEXT]])
        if alone and joint[: len(alone)] == alone:
            return cut, len(alone)
    return last, 0
