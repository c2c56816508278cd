"""What a stage's data really holds: document lengths, repetition, and too little long text."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from ablate.data.config import Ingredient
from ablate.data.mixture import eligible_documents, shares
from ablate.data.store import TokenStore
from ablate_base.spelling import format_length

FEW_LONG_TOKENS = 0.1
MANY_EPOCHS = 4


@dataclass(frozen=True)
class PartSummary:
    label: str
    share: float
    documents: int
    tokens: int
    median_length: int
    longest: int
    epochs: float
    long_share: float
    """Share of its tokens that lie in documents of at least half the stage's length."""
    held_out_documents: int


def summarise(
    parts: Sequence[Ingredient], stores: Mapping[str, TokenStore], length: int, tokens: int
) -> list[PartSummary]:
    summaries = []
    for part, share in shares(parts).items():
        store = stores[part.source]
        lengths = store.document_lengths[eligible_documents(store, part)]
        summaries.append(
            PartSummary(
                label=part.label,
                share=float(share),
                documents=len(lengths),
                tokens=int(lengths.sum()),
                median_length=int(np.median(lengths)),
                longest=int(lengths.max()),
                epochs=float(share * tokens / lengths.sum()),
                long_share=float(lengths[2 * lengths >= length].sum() / lengths.sum()),
                held_out_documents=len(eligible_documents(store, part, held_out=True)),
            )
        )
    return summaries


def concerns(parts: Sequence[PartSummary], length: int, is_extension: bool) -> list[str]:
    found = [
        f"{part.label} is repeated {part.epochs:.1f} times"
        for part in parts
        if part.epochs > MANY_EPOCHS
    ]
    found += [
        f"{part.label} has no held-out document, so validation loss leaves it out"
        for part in parts
        if not part.held_out_documents
    ]
    long_share = sum(part.share * part.long_share for part in parts)
    if parts and is_extension and long_share < FEW_LONG_TOKENS:
        found.append(
            f"this {format_length(length)} stage holds almost no long documents: {long_share:.0%} "
            f"of its tokens lie in documents of {format_length(length // 2)} or more; "
            "add a part with min_length"
        )
    return found
