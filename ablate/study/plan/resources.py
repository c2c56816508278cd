"""What each stage's job asks for: what the user set, or else what the stage's cost implies."""

import math
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

from ablate.study.plan.plan import Plan
from ablate.study.plan.stages.base import Cost, Stage
from ablate.study.settings.parsing import parse_runtime
from ablate.train.config import Runtime
from ablate_base.errors import require

# Slow on purpose: an A100 at 30% of its peak, and a core without bf16.
_GPU_FLOPS, _CORE_FLOPS = 94e12, 30e9
_START_MINUTES, _UNPRICED_MINUTES, _MOST_MINUTES = 20, 6 * 60, 24 * 60
_CORES_PER_GPU, _MOST_CORES = 4, 16
_SECONDS_WORTH_A_CORE = 300
_PROCESS_BYTES, _GPU_PROCESS_BYTES = 3e9, 12e9
_SHAPE = {"nodes", "tasks_per_node"}


@dataclass(frozen=True)
class Resources:
    runtime: Runtime
    cost: Cost
    nodes: int
    cpus: int
    """For each process."""
    memory_gb: int
    """For each node."""
    minutes: int
    options: dict[str, Any]
    """The user's launcher settings for this stage. They win over the three estimates above."""
    is_whole: bool
    """Whether the GPUs that those settings name were meant for a job of this size."""

    @property
    def gpus(self) -> int:
        return 0 if self.runtime.device == "cpu" else self.runtime.processes

    @property
    def per_node(self) -> int:
        return self.runtime.processes // self.nodes


def resources_of(plan: Plan) -> dict[str, Resources]:
    """Raises if a stage cannot be laid out on what it is offered."""
    study_runtime, launcher = plan.runs[0].config.runtime, plan.launcher

    @cache
    def offer(section: str) -> tuple[Runtime, int, dict[str, Any]]:
        """With the processes that one node holds."""
        own, runtime = getattr(study_runtime, section, {}), parse_runtime(study_runtime, section)
        if launcher.kind != "slurm":
            return runtime, runtime.processes, {}
        own_options = own.get("launcher") or {}
        options = launcher.options | own_options
        # A job never falls back to the CPU.
        runtime = replace(runtime, device="cpu" if runtime.device == "cpu" else "cuda")
        has_shape = bool(_SHAPE & own_options.keys())
        processes, per_node = _shape(options, runtime if has_shape else study_runtime)
        if "processes" in own and not has_shape:
            processes = runtime.processes
        is_spread = options.get("nodes", 1) > 1
        return replace(runtime, processes=processes), per_node if is_spread else processes, options

    def resources(stage: Stage) -> Resources:
        offered, per_node, options = offer(stage.section)
        runtime = stage.runtime_within(offered)
        # `basic` runs one job at a time, so what a job left would lie idle.
        is_set = "processes" in getattr(study_runtime, stage.section)
        if stage.divides and (is_set or launcher.kind == "basic"):
            runtime = offered
        elif stage.divides:
            runtime = replace(runtime, processes=min(runtime.processes, per_node))
        nodes = math.ceil(runtime.processes / per_node)
        require(
            runtime.processes % nodes == 0,
            f"runtime.{stage.section}.processes ({runtime.processes}) must divide among "
            f"{nodes} nodes",
        )
        before = plan.earlier_stops.get(stage.id)
        cost = stage.cost(runtime, before.course[1] if before else 0)
        cpus, memory_gb, minutes = _sizes(runtime, cost, nodes, options)
        own = getattr(study_runtime, stage.section).get("launcher") or {}
        share = runtime.processes / nodes / whole_per_node
        if (given := options.get("mem_gb")) and share < 1 and "mem_gb" not in own:
            options = options | {"mem_gb": min(given, max(memory_gb, math.ceil(given * share)))}
        is_whole = share == 1 and runtime.device == whole.device
        is_whole = is_whole or bool({"gres", "gpus_per_node"} & own.keys())
        return Resources(runtime, cost, nodes, cpus, memory_gb, minutes, options, is_whole)

    for section in ("data", "pretrain", "uptrain", "extend", "eval"):
        offer(section)  # An unused section is checked too.
    whole, whole_per_node, _ = offer("")
    return {key: resources(stage) for key, stage in plan.stages.items()}


def _shape(options: dict[str, Any], runtime: Runtime) -> tuple[int, int]:
    """Processes in all, and on each node. `tasks_per_node` fixes them if it is set."""
    nodes, tasks = options.get("nodes", 1), options.get("tasks_per_node", 1)
    processes = nodes * tasks if tasks > 1 else max(runtime.processes, nodes)
    require(
        processes % nodes == 0,
        f"hydra.launcher.nodes ({nodes}) must divide runtime.processes ({processes})",
    )
    return processes, processes // nodes


def _sizes(
    runtime: Runtime, cost: Cost, nodes: int, options: dict[str, Any]
) -> tuple[int, int, int]:
    """CPUs, memory and time."""
    processes = runtime.processes
    if runtime.device == "cpu":
        core_seconds = (cost.core_seconds + cost.flops / _CORE_FLOPS) / processes
        cpus = min(_MOST_CORES, max(1, math.ceil(core_seconds / _SECONDS_WORTH_A_CORE)))
        seconds = core_seconds / (options.get("cpus_per_task") or cpus)
        each = _PROCESS_BYTES + 1.25 * (cost.peak_memory_bytes or 0)
    else:
        cpus, seconds, each = (
            _CORES_PER_GPU,
            cost.flops / _GPU_FLOPS / processes,
            _GPU_PROCESS_BYTES,
        )
    memory_gb = math.ceil((each * processes / nodes + cost.host_bytes) / 1e9)
    minutes = math.ceil(1.5 * seconds / 60) + (
        _START_MINUTES if cost.is_complete else _UNPRICED_MINUTES
    )
    return cpus, memory_gb, min(minutes, _MOST_MINUTES)
