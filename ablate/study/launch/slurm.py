"""Adapt Hydra's Slurm launcher: resources, requeueing, a frozen copy of the code, no blocking."""

import shlex
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import Any
from unittest.mock import patch

from omegaconf import DictConfig

from ablate.train.config import Runtime
from ablate_base.errors import UsageError, require

_REQUEUES = 1000
_PACKAGES = ("ablate", "ablate_base", "evals", "analysis")


def is_slurm(launcher: DictConfig) -> bool:
    return launcher._target_.endswith(".SlurmLauncher")


def slurm_runtime(launcher: DictConfig, runtime: Runtime) -> Runtime:
    """`tasks_per_node` fixes the processes if it is set. A job never falls back to the CPU."""
    nodes, tasks = launcher.nodes, launcher.tasks_per_node
    processes = nodes * tasks if tasks > 1 else max(runtime.processes, nodes)
    require(
        processes % nodes == 0,
        f"hydra.launcher.nodes ({nodes}) must divide runtime.processes ({processes})",
    )
    return replace(
        runtime, processes=processes, device="cpu" if runtime.device == "cpu" else "cuda"
    )


def configure(launcher: DictConfig, runtime: Runtime, launch: Path) -> None:
    launcher.tasks_per_node = runtime.processes // launcher.nodes
    if runtime.device == "cuda" and not (launcher.gpus_per_node or launcher.gres):
        # Not a GPU for each task, which would hide the others' from NCCL.
        launcher.gpus_per_node, launcher.gpus_per_task = launcher.tasks_per_node, None
    launcher.max_num_timeout = launcher.max_num_timeout or _REQUEUES
    code = launch / "code"
    for name in _PACKAGES:
        source = Path(import_module(name).__path__[0])
        shutil.copytree(
            source, code / name, ignore=shutil.ignore_patterns("__pycache__", "notebooks")
        )
    launcher.setup = [
        *(launcher.setup or []),
        f'export PYTHONPATH={shlex.quote(str(code))}:"$PYTHONPATH" PYTHONSAFEPATH=1',
        "export SLURM_KILL_BAD_EXIT=1",
    ]


@contextmanager
def submitting() -> Iterator[None]:
    """Inside, the launcher returns its submitit jobs instead of awaiting their results."""
    import submitit

    require(shutil.which("sbatch"), "there is no sbatch here; launch from a Slurm login node")

    def itself(job: Any) -> list[Any]:
        return [job]

    try:
        with patch.object(submitit.Job, "results", itself):
            yield
    except submitit.core.utils.FailedJobError as error:
        raise UsageError(
            f"Slurm refused the jobs ({' '.join(str(error).split())}); check hydra.launcher's "
            "settings, and set runtime.device=cpu if the partition has no GPU"
        ) from None
