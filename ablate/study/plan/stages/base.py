"""What every kind of stage says about itself."""

from dataclasses import dataclass, replace
from functools import cached_property
from pkgutil import resolve_name
from typing import Any, ClassVar

from ablate.study.identity.editions import Edition, names_of
from ablate.study.store.keys import key_of
from ablate.study.store.root import RunRoot
from ablate.train.config import Runtime
from ablate_base.files import Json

TOKENS_PER_CORE_SECOND = 500_000
"""Of tokenising. It is low on purpose, since it only sizes jobs."""


@dataclass(frozen=True)
class Cost:
    """FLOPs are upper bounds: they take a row to hold one document."""

    flops: int = 0
    peak_memory_bytes: int | None = None
    """Of one process that trains on a CPU."""
    disk_bytes: int = 0
    """What stays once the stage is done."""
    checkpoint_bytes: int = 0
    """What it needs as well while it runs."""
    host_bytes: int = 0
    """Main memory that one process needs beside its device's."""
    core_seconds: float = 0
    """Work on text, which no GPU takes on."""
    core_bytes: int = 0
    """Main memory for each core that takes part in that."""
    is_complete: bool = True
    """False if the figures leave out work that may take hours."""


@dataclass(frozen=True, kw_only=True, eq=False)
class Stage:
    kind: str
    code: tuple[Edition, ...] = ()
    """The code that its result depends on."""

    runner: ClassVar[str]
    """The function in `execute` that does the work, imported only by the job."""
    turn: ClassVar[int] = 2
    """Lower turns go first, so that a mistake in the inputs shows before any costly work."""
    divides: ClassVar[bool] = False
    """Whether any number of processes could share its work, and one could do it all."""

    @property
    def settings_key(self) -> str:
        """Of all but the code."""
        raise NotImplementedError

    @cached_property
    def key(self) -> str:
        return self.with_code(self.settings_key)

    def with_code(self, key: str) -> str:
        return key_of(key, names) if (names := names_of(self.code)) else key

    @cached_property
    def id(self) -> str:
        return f"{self.kind}-{self.key}"

    @property
    def title(self) -> str:
        return self.kind

    @property
    def section(self) -> str:
        """The part of `runtime` that applies to it."""
        return self.kind

    @property
    def is_data(self) -> bool:
        return self.turn < Stage.turn

    @property
    def resumes(self) -> bool:
        """Whether it keeps its work so far when it is stopped."""
        return True

    @property
    def needs(self) -> tuple["Stage", ...]:
        """The stages whose results it reads."""
        return ()

    @property
    def course(self) -> tuple[str, int]:
        """What it is a stop of, and how far along. A later stop goes on from an earlier one."""
        return self.key, 0

    @property
    def missing(self) -> list[str]:
        """Inputs that the user must provide."""
        return []

    def to_fetch(self, root: RunRoot) -> list[str]:
        """What the first run will download or tokenise."""
        return []

    def cost(self, runtime: Runtime, start: int = 0) -> Cost:
        """From the point `start` of its course."""
        return Cost()

    def gpu_bytes(self, runtime: Runtime, room: int) -> int | None:
        """One process's peak on a GPU that has `room` for it."""
        return None

    def runtime_within(self, offered: Runtime) -> Runtime:
        """What it takes of the devices that the study offers a job."""
        return replace(offered, processes=1)

    def check_stored(self, root: RunRoot) -> None:
        """Raise DamagedError if its result is not whole. This reads little."""

    def record(self) -> Json:
        """For study.json."""
        data = [need.id for need in self.needs if need.is_data]
        parent = next((need.id for need in self.needs if need.id not in data), None)
        return {"kind": self.kind, "title": self.title, "parent": parent, "data": data}

    def run(self, place: Any) -> None:
        resolve_name(f"ablate.study.execute.{self.runner}")(self, place)
