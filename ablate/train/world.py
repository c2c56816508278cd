"""The processes of one job, and how they agree on small things."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import Any, Self

import torch
import torch.distributed as dist

from ablate_base.files import atomically

# One rank may judge or write for hours while the others wait. A dead peer is seen at once.
_PATIENCE = timedelta(hours=24)
_SLOWEST_START = timedelta(minutes=30)


@dataclass(frozen=True)
class World:
    """Every rank must make the same calls in the same order. Alone, each is a plain call."""

    rank: int = 0
    size: int = 1
    control: Any = None
    """A gloo group, so that agreeing never occupies a GPU."""

    @classmethod
    def join(cls, rank: int, size: int, device: torch.device, meeting_point: str) -> Self:
        """`meeting_point` is tcp://HOST:PORT of the first rank, or env:// under torchrun."""
        backend = "cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo"
        dist.init_process_group(backend, meeting_point, _SLOWEST_START, size, rank)
        return cls(rank, size, dist.new_group(backend="gloo", timeout=_PATIENCE))

    def leave(self) -> None:
        if self.size > 1:
            self.gather(None)
            dist.destroy_process_group()

    @property
    def is_first(self) -> bool:
        return self.rank == 0

    def gather[T](self, value: T) -> list[T]:
        """Every rank's value. It is also a barrier."""
        values = [value] * self.size
        if self.size > 1:
            dist.all_gather_object(values, value, self.control)
        return values

    def on_first[T](self, action: Callable[[], T]) -> T:
        """Only the first rank acts. All wait for it, and get its result."""
        return self.gather(action() if self.is_first else None)[0]  # type: ignore[return-value]

    def share_of[T](self, things: Sequence[T]) -> Sequence[T]:
        """This rank's consecutive part."""
        count = len(things)
        return things[count * self.rank // self.size : count * (self.rank + 1) // self.size]

    @contextmanager
    def atomically(self, target: Path) -> Iterator[Path]:
        """A scratch path that all ranks write into, moved to `target` when all have finished."""
        if self.is_first:
            with atomically(target) as scratch:
                yield self.gather(scratch)[0]
                self.gather(None)
        else:
            yield self.gather(target)[0]
            self.gather(None)
        self.gather(None)


ALONE = World()
