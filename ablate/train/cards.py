"""Published figures of common GPUs. Imports without torch."""

from typing import NamedTuple


class Card(NamedTuple):
    tflops: float
    """Dense bf16, without sparsity."""
    memory_gb: int


# Longer names come before their prefixes.
CARDS = {
    "h100 pcie": Card(756, 80),
    "h100 nvl": Card(835, 94),
    "h100": Card(989, 80),
    "h200 nvl": Card(835, 141),
    "h200": Card(989, 141),
    "a100 40gb": Card(312, 40),
    "a100": Card(312, 80),
    "b200": Card(2250, 180),
    "l40s": Card(362, 48),
}


def find_card(name: str) -> Card | None:
    words = name.lower().replace("-", " ").replace("_", " ").split()
    return next((card for key, card in CARDS.items() if set(key.split()) <= set(words)), None)
