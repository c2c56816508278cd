"""What a stage's data really holds: document lengths, repetition, and too little long text."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from ablate.data.config import Ingredient
from ablate.data.mixture import shares
from ablate.data.order import fitting, no_documents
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
    return [
        _summary(part, float(share), stores[part.source], length, tokens)
        for part, share in shares(parts).items()
    ]


def _summary(
    part: Ingredient, share: float, store: TokenStore, length: int, budget: int
) -> PartSummary:
    counts, held_out = Counter[int](), 0
    for entries in store.entries():
        lengths, repeats = np.unique(entries.lengths[fitting(entries, part)], return_counts=True)
        counts.update(dict(zip(lengths.tolist(), repeats.tolist(), strict=True)))
        held_out += int(np.count_nonzero(fitting(entries, part, held_out=True)))
    if not counts:
        raise no_documents(store, part)
    lengths, repeats = np.array(sorted(counts.items())).T
    tokens = lengths * repeats
    return PartSummary(
        label=part.label,
        share=share,
        documents=counts.total(),
        tokens=int(tokens.sum()),
        median_length=int(lengths[repeats.cumsum().searchsorted(counts.total() / 2)]),
        longest=int(lengths[-1]),
        epochs=float(share * budget / tokens.sum()),
        long_share=float(tokens[2 * lengths >= length].sum() / tokens.sum()),
        held_out_documents=held_out,
    )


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
