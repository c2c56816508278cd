"""A job's request to Slurm, as submitit's parameters."""

import os
import re
import shlex
import subprocess
from contextlib import suppress
from functools import cache
from typing import Any, NamedTuple

from ablate.study.launch.job import Job
from ablate.study.store.slurm_queue import ask_slurm

CODE = "code"
"""In a launch's folder, the copy of our packages that its jobs import."""

_NOT_FOR_SBATCH = ("submitit_folder", "max_num_timeout", "array_parallelism", "tasks_per_node")
_RENAMED = {"name": "job_name", "timeout_min": "time"}
_OF_GPUS = ("gpus_per_node", "gpus_per_task", "cpus_per_gpu", "mem_per_gpu")
_SIGNAL_DELAY_SECONDS = 120


class _Limits(NamedTuple):
    minutes: float
    cpus: float
    memory_mb: float


def parameters(job: Job, dependencies: list[str]) -> dict[str, Any]:
    resources = job.resources
    given = {
        _RENAMED.get(key, key): value
        for key, value in _with_gpus(job).items()
        if key not in _NOT_FOR_SBATCH and value is not None
    }
    if "mem_gb" in given:
        given["mem"] = f"{round(given.pop('mem_gb') * 1024)}M"
    extra = {k.replace("-", "_"): v for k, v in given.pop("additional_parameters", {}).items()}
    named = given.keys() | extra.keys()
    limits = _limits(os.environ.get("SBATCH_PARTITION") or (given | extra).get("partition"))
    planned: dict[str, Any] = {
        "job_name": f"{job.study}-{job.stage.kind}",
        "time": int(min(resources.minutes, limits.minutes)),
        "signal_delay_s": _SIGNAL_DELAY_SECONDS,
    }
    if "cpus_per_gpu" not in named:
        planned["cpus_per_task"] = max(
            1, int(min(resources.cpus, limits.cpus / resources.per_node))
        )
    if not named & {"mem", "mem_per_cpu", "mem_per_gpu"}:
        planned["mem"] = f"{int(min(resources.memory_gb * 1024, limits.memory_mb))}M"
    request = planned | given
    cpus = extra.get("cpus_per_task", request.get("cpus_per_task"))
    waits = ",".join(filter(None, [*dependencies, extra.pop("dependency", None)]))
    flags = {"kill_on_invalid_dep": "yes"} | ({} if "no_requeue" in extra else {"requeue": True})
    code = shlex.quote(str(job.launch.folder / CODE))
    return request | {
        "nodes": resources.nodes,
        "ntasks_per_node": resources.per_node,
        "dependency": waits or None,
        "additional_parameters": flags | extra,
        # Some releases of srun do not inherit the CPUs.
        "srun_args": ["--kill-on-bad-exit", *([f"--cpus-per-task={cpus}"] if cpus else [])],
        "setup": [
            *request.get("setup", []),
            f'export PYTHONPATH={code}:"$PYTHONPATH" PYTHONSAFEPATH=1',
        ],
    }


def _with_gpus(job: Job) -> dict[str, Any]:
    """The user's settings describe a training job. Other jobs take only the GPUs that they use."""
    resources, options = job.resources, dict(job.resources.options)
    entries = [entry for entry in (options.get("gres") or "").split(",") if entry]
    cards = [re.sub(r":\d+$", "", entry) for entry in entries if entry.partition(":")[0] == "gpu"]
    others = [entry for entry in entries if entry.partition(":")[0] != "gpu"]
    if not resources.is_whole:
        options["gpus_per_node"] = None
        counted = [f"{card}:{resources.per_node}" for card in cards if resources.gpus]
        options["gres"] = ",".join(others + counted) or None
    if resources.gpus and not (cards or options.get("gpus_per_node")):
        # Not a GPU for each task, which would hide the others' from NCCL.
        options |= {"gpus_per_node": resources.per_node, "gpus_per_task": None}
    if not (resources.gpus or resources.is_whole):
        options |= dict.fromkeys(_OF_GPUS)
    return options


@cache
def _limits(partition: str | None) -> _Limits:
    """Of the partition and its largest node, so that no default of ours is refused."""
    rows = []
    with suppress(subprocess.SubprocessError):
        for line in ask_slurm(
            "sinfo", "--noheader", "--exact", "--format=%P %l %c %m"
        ).splitlines():
            name, time, cpus, memory = line.split()
            if name.rstrip("*") in partition.split(",") if partition else name.endswith("*"):
                rows.append((_minutes(time), int(cpus), int(memory)))
    if not rows:
        return _Limits(*[float("inf")] * 3)
    times, cores, memories = zip(*rows, strict=True)
    return _Limits(min(times), max(cores), max(1, 0.9 * max(memories)))  # The system keeps some.


def _minutes(text: str) -> float:
    """From Slurm's [DAYS-][HOURS:]MINUTES:SECONDS."""
    if not (match := re.fullmatch(r"(?:(\d+)-)?(?:(\d+):)?(\d+):(\d+)", text)):
        return float("inf")
    days, hours, minutes, seconds = (int(part or 0) for part in match.groups())
    return (days * 24 + hours) * 60 + minutes + seconds / 60


def minutes_left(slurm_id: str) -> float:
    return _minutes(ask_slurm("squeue", "--noheader", "--format=%L", f"--jobs={slurm_id}").strip())
