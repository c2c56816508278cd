"""Hydra's launcher settings as plain data."""

from dataclasses import dataclass, field
from typing import Any, Literal


@dataclass(frozen=True)
class Launcher:
    kind: Literal["basic", "pool", "slurm"] = "basic"
    """In turn in this process, side by side on this machine, or as Slurm jobs."""
    options: dict[str, Any] = field(default_factory=dict)
    """What the user set under `hydra.launcher`. The plan fills in the rest."""
    environment: dict[str, str] = field(default_factory=dict)
    log_folder: str | None = None
