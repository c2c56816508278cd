"""What each stage's job asks for: what the user set, or else what the stage's cost implies."""

import math
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from ablate.study.plan.plan import Plan
from ablate.study.plan.stages.base import Cost, Stage
from ablate.study.settings.config import StudyRuntime
from ablate.study.settings.launcher import Launcher
from ablate.study.settings.parsing import parse_runtime
from ablate.train.config import Runtime
from ablate_base.errors import require

# Slow on purpose: an A100 at 30% of its peak, and a core without bf16.
_GPU_FLOPS, _CORE_FLOPS = 94e12, 30e9
_START_MINUTES, _UNPRICED_MINUTES, _MOST_MINUTES = 20, 6 * 60, 24 * 60
_CORES_PER_GPU, _MOST_CORES = 4, 16
_SECONDS_WORTH_A_CORE = 300
_PROCESS_BYTES, _GPU_PROCESS_BYTES = 3e9, 12e9
_SECTIONS = ("data", "pretrain", "uptrain", "extend", "eval")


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


class _Offer(NamedTuple):
    """What the settings give the jobs of one section of `runtime`."""

    runtime: Runtime
    per_node: int
    options: dict[str, Any]
    own: set[str]
    """The runtime and launcher settings that the section makes itself."""


def resources_of(plan: Plan) -> dict[str, Resources]:
    """Raises if a stage cannot be laid out on what it is offered."""
    runtime, launcher = plan.runs[0].config.runtime, plan.launcher
    offers = {section: _offer(runtime, launcher, section) for section in ("", *_SECTIONS)}
    return {
        key: _resources(stage, offers[stage.section], offers[""], plan)
        for key, stage in plan.stages.items()
    }


def _offer(study: StudyRuntime, launcher: Launcher, section: str) -> _Offer:
    runtime, changes = parse_runtime(study, section), getattr(study, section, {})
    own_options = changes.get("launcher") or {}
    own = {*changes, *own_options}
    if launcher.kind != "slurm":
        return _Offer(runtime, runtime.processes, {}, own)
    options, has_shape = launcher.options | own_options, bool(own & {"nodes", "tasks_per_node"})
    processes, per_node = _shape(options, runtime if has_shape else study)
    if "processes" in own and not has_shape:
        processes = runtime.processes
    device: Any = "cpu" if runtime.device == "cpu" else "cuda"  # No job falls back to the CPU.
    runtime = replace(runtime, processes=processes, device=device)
    return _Offer(runtime, per_node if options.get("nodes", 1) > 1 else processes, options, own)


def _resources(stage: Stage, offer: _Offer, whole: _Offer, plan: Plan) -> Resources:
    runtime, options = stage.runtime_within(offer.runtime), offer.options
    # `basic` runs one job at a time, so what a job left would lie idle.
    if stage.divides and ("processes" in offer.own or plan.launcher.kind == "basic"):
        runtime = offer.runtime
    elif stage.divides:
        runtime = replace(runtime, processes=min(runtime.processes, offer.per_node))
    nodes = math.ceil(runtime.processes / offer.per_node)
    require(
        runtime.processes % nodes == 0,
        f"runtime.{stage.section}.processes ({runtime.processes}) must divide among {nodes} nodes",
    )
    before = plan.earlier_stops.get(stage.id)
    cost = stage.cost(runtime, before.course[1] if before else 0)
    cpus, memory_gb, minutes = _sizes(runtime, cost, nodes, options)
    share = runtime.processes / nodes / whole.per_node
    if (given := options.get("mem_gb")) and share < 1 and "mem_gb" not in offer.own:
        options = options | {"mem_gb": min(given, max(memory_gb, math.ceil(given * share)))}
    is_whole = share == 1 and runtime.device == whole.runtime.device
    is_whole = is_whole or bool(offer.own & {"gres", "gpus_per_node"})
    return Resources(runtime, cost, nodes, cpus, memory_gb, minutes, options, is_whole)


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
        each += cost.core_bytes * (options.get("cpus_per_task") or cpus)
    else:
        cpus, each = _CORES_PER_GPU, _GPU_PROCESS_BYTES
        seconds = cost.flops / _GPU_FLOPS / processes
    memory_gb = math.ceil((each * processes / nodes + cost.host_bytes) / 1e9)
    spare = _START_MINUTES if cost.is_complete else _UNPRICED_MINUTES
    return cpus, memory_gb, min(spare + math.ceil(1.5 * seconds / 60), _MOST_MINUTES)
