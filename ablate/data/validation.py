"""The held-out tokens on which validation loss is taken."""

from collections.abc import Collection, Iterator, Mapping, Sequence

import numpy as np

from ablate.data.config import Ingredient
from ablate.data.mixture import shares
from ablate.data.order import fitting
from ablate.data.store import Flags, Integers, TokenStore


def validation_pieces(
    parts: Sequence[Ingredient],
    stores: Mapping[str, TokenStore],
    length: int,
    tokens: int,
    trained_before: Collection[TokenStore] = (),
) -> Iterator[tuple[Integers, Flags]]:
    """Held-out documents cut to `length`, up to each part's share of `tokens`, never repeated."""
    for part, share in shares(parts).items():
        store, budget = stores[part.source], int(share * tokens)
        for first, end in _unseen(store, part, [*stores.values(), *trained_before]):
            end = min(end, first + budget)
            for start in range(first, end - 1, length):
                yield store.read(start, min(start + length, end))
            budget -= end - first
            if budget <= 1:
                break


def _unseen(
    store: TokenStore, part: Ingredient, every: list[TokenStore]
) -> Iterator[tuple[int, int]]:
    """Where each lies. By hash, so that the first ones are a fair sample of a sorted corpus."""
    found = []
    for entries in store.entries():
        chosen, hashes = fitting(entries, part, held_out=True), store.hashes(entries)
        keys = entries.starts if hashes is None else hashes
        found.append((keys[chosen], entries.starts[chosen], entries.lengths[chosen]))
    keys, starts, lengths = map(np.concatenate, zip(*found, strict=True))
    order = np.argsort(keys, kind="stable")
    # A source that holds out less than this one trains on some of the same documents.
    threshold = store.record.get("held_below", 0)
    for other in (each for each in every if each.record.get("held_below", threshold) < threshold):
        for entries in other.entries():
            hashes = other.hashes(entries)
            assert hashes is not None
            order = order[~np.isin(keys[order], hashes[entries.trained & (hashes < threshold)])]
    return ((int(starts[n]), int(starts[n] + lengths[n])) for n in order)
