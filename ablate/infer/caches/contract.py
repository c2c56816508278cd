"""What every decoding cache does for one layer of a batch."""

from collections.abc import Sequence
from typing import ClassVar, NamedTuple, Protocol

from torch import Tensor

from ablate.infer.quantise import Codec
from ablate.model.projections import Memory


class Row(NamedTuple):
    length: int
    segments: Sequence[Memory]
    """The stored memory of its last tokens: all of them, or what a window still sees."""


class LayerCache(Protocol):
    reads_in_place: ClassVar[bool]
    """Then it copies no context, and every step launches the same kernels on the same addresses."""

    def __init__(self, rows: Sequence[Row], steps: int, window: int | None, codec: Codec) -> None:
        """With room for `steps` more tokens in each row."""

    def attend(self, memory: Memory, query: Tensor, scale: float) -> Tensor:
        """Add one token to each row, and attend with its (rows, heads, dim) query.

        The first tensor of a memory holds the keys and the last the values. They may be the same.
        """

    def keep(self, rows: list[int]) -> None:
        """Go on with these rows only."""
