"""A model's raw outputs, kept by request, so that no evaluation asks the same thing twice."""

import uuid
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

from ablate.train.world import World
from ablate_base.files import append_line, read_lines

Compute = Callable[[Sequence[int]], Iterable[tuple[int, Any]]]
"""Given the indices of some requests, yields each index with its output."""


class Outputs:
    def __init__(self, folder: Path, world: World) -> None:
        self._world = world
        # A file for each writer, since appends from two nodes can interleave.
        self._file = folder / f"{uuid.uuid4().hex[:12]}.jsonl"
        logs = sorted(folder.glob("*.jsonl")) if world.is_first else []
        self._known = {row["request"]: row["output"] for log in logs for row in read_lines(log)}

    def get(self, requests: Sequence[str], compute: Compute) -> list[Any]:
        """The ranks divide what is missing. Only the first is given the outputs."""
        world, first_index = self._world, {key: i for i, key in reversed(list(enumerate(requests)))}
        missing = world.on_first(
            lambda: sorted(i for key, i in first_index.items() if key not in self._known)
        )
        fresh = {}
        if mine := world.share_of(missing):
            self._file.parent.mkdir(parents=True, exist_ok=True)
            for index, output in compute(mine):
                fresh[requests[index]] = output
                append_line(self._file, {"request": requests[index], "output": output})
        for part in world.gather(fresh):
            self._known |= part
        return [self._known[key] for key in requests] if world.is_first else []

    def one(self, request: str, compute: Callable[[], Any]) -> Any:
        """None on every rank but the first."""
        return next(iter(self.get([request], lambda _: [(0, compute())])), None)
