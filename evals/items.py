"""Items: prompts in tokens, built once and then identical for every model."""

import hashlib
import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median
from typing import Any, Self

import numpy as np

from evals.errors import TaskError
from evals.prompts import Prompt
from evals.protocols import Tokens
from evals.task import Record

_FORMAT = b"1"


@dataclass(frozen=True)
class Item:
    cluster: str
    prompt: Tokens
    gold: Tokens = ()
    answers: Any = None
    depth: float | None = None
    is_truncated: bool = False
    lost_answer: bool = False
    """Truncation removed the part of the context that holds the answer."""
    grading: dict[str, Any] = field(default_factory=dict)
    needle: str = ""
    new_tokens: int | None = None
    """Where the ideal reply needs more than the task allows."""
    row: int | None = None
    fields: dict[str, Any] = field(default_factory=dict)
    """With `row`, as in `Record`."""

    @classmethod
    def of(cls, prompt: Prompt, whole: Record) -> Self:
        shown = prompt.record
        return cls(
            shown.cluster,
            prompt.tokens,
            prompt.gold,
            shown.answers,
            shown.depth,
            is_truncated=shown is not whole,
            row=shown.row,
            fields=shown.own or {},
        )

    @property
    def digest(self) -> str:
        tokens = np.concatenate([self.prompt, [-1], self.gold]).astype("<i4")
        return hashlib.sha256(tokens.tobytes()).hexdigest()[:24]


def reached_length(items: Sequence[Item], most: int) -> int:
    """`most` if the typical prompt fills half of it, and else the power of two that holds that."""
    typical = int(median(len(item.prompt) for item in items))
    return most if 2 * typical >= most else min(most, 1 << (typical - 1).bit_length())


def save_items(path: Path, items: Iterable[Item]) -> int:
    """Returns their number."""
    import pyarrow as pa

    tokens = pa.list_(pa.int32())
    columns = {"prompt": tokens, "gold": tokens, "details": pa.large_string()}
    schema = pa.schema(columns, metadata={b"format": _FORMAT})
    saved = 0
    with pa.ipc.new_file(str(path), schema) as writer:
        for item in items:
            details = {name: value for name, value in vars(item).items() if name not in columns}
            writer.write(
                pa.record_batch([[item.prompt], [item.gold], [json.dumps(details)]], schema)
            )
            saved += 1
    return saved


def load_items(path: Path) -> Sequence[Item]:
    """Prompts stay memory-mapped, so a large suite costs little memory."""
    import pyarrow as pa

    reader = pa.ipc.open_file(pa.memory_map(str(path)))
    if reader.schema.metadata[b"format"] != _FORMAT:
        raise TaskError(f"{path} was written by a newer release; upgrade longablate")
    return [
        Item(
            prompt=batch["prompt"].values.to_numpy(),
            gold=batch["gold"].values.to_numpy(),
            **json.loads(batch["details"][0].as_py()),
        )
        for batch in map(reader.get_batch, range(reader.num_record_batches))
    ]
