"""A plan as JSON: its cells, its stages with their price and state, and what to look at first."""

from ablate.model.accounting import kv_cache_bytes
from ablate.study.plan.flaws import data_concerns, flaws
from ablate.study.plan.plan import Plan
from ablate.study.plan.resources import Resources, resources_of
from ablate.study.plan.run import Run
from ablate.study.plan.stages.base import Stage
from ablate.study.plan.work import changes_since_last_run, work_of
from ablate.study.store.states import SETTLED
from ablate.train.cards import CARDS, find_card
from ablate_base.errors import require
from ablate_base.files import Json
from ablate_base.spelling import format_bytes

_PRICES = ("flops", "disk_bytes", "checkpoint_bytes")
_LESS_TO_SCORE = "lower eval.lengths or eval.cache_bits, or use a larger card"
_LESS_TO_TRAIN = (
    "raise runtime.processes, lower runtime.micro_batch_tokens, or leave "
    "runtime.activation_checkpointing at auto"
)


def summary_of(plan: Plan, card_name: str, mfu: float) -> Json:
    card = find_card(card_name)
    require(card, f"there is no card {card_name}; choose from {', '.join(CARDS)}")
    require(0 < mfu <= 1, "--mfu is a share of the card's peak, such as 0.4")
    assert card is not None
    resources, work = resources_of(plan), work_of(plan, checks_files=True)
    room = int(0.9 * card.memory_gb * 1e9)
    stages: list[Json] = []
    data_stages: list[Json] = []
    for key, status in work.statuses.items():
        stage, hours = (
            plan.stages[key],
            resources[key].cost.flops / (card.tflops * 1e12 * mfu) / 3600,
        )
        row = _stage(stage, resources[key], room) | {"state": status.state, "gpu_hours": hours}
        (data_stages if stage.is_data else stages).append(row)
    warnings = flaws(plan) + ([] if work.damage else data_concerns(plan))
    on_gpus = (stage for stage in stages if stage["resources"]["gpus"])
    largest = max(on_gpus, key=lambda stage: stage["peak_memory_bytes"] or 0, default=None)
    if largest and (peak := largest["peak_memory_bytes"] or 0) > room:
        cure = _LESS_TO_SCORE if largest["kind"] == "eval" else _LESS_TO_TRAIN
        warnings.append(
            f"A process of {largest['name']} needs about {format_bytes(peak)}, and the card has "
            f"{card.memory_gb} GB; {cure}."
        )
    sources = [*(run.evaluations[0].parent for run in plan.runs), *map(plan.stages.get, work.left)]
    fetched = (line for stage in sources if stage for line in stage.to_fetch(plan.root))
    return {
        "card": card_name,
        "mfu": mfu,
        "name": plan.name,
        "root": str(plan.root.path),
        "processes": max(each.runtime.processes for each in resources.values()),
        "cells": [_cell(run) for run in plan.runs],
        "stages": stages,
        "data_stages": data_stages,
        "gpu_hours": sum(stage["gpu_hours"] for stage in stages),
        "gpu_hours_left": sum(s["gpu_hours"] for s in stages if s["state"] not in SETTLED),
        "disk_bytes": sum(stage["disk_bytes"] for stage in stages),
        "missing": plan.missing(),
        "to_prepare": list(dict.fromkeys(fetched)),
        "changes": list(changes_since_last_run(plan, work)),
        "warnings": warnings,
    }


def _stage(stage: Stage, resources: Resources, room: int) -> Json:
    options, peak = resources.options, resources.cost.peak_memory_bytes
    return {
        "kind": stage.kind,
        "name": stage.title,
        "key": stage.id,
        "parent": stage.record()["parent"],
        "needs": [need.id for need in stage.needs],
        **{name: getattr(resources.cost, name) for name in _PRICES},
        "peak_memory_bytes": stage.gpu_bytes(resources.runtime, room) if resources.gpus else peak,
        "resources": {
            "nodes": resources.nodes,
            "processes": resources.runtime.processes,
            "gpus": resources.gpus,
            "cpus_per_task": options.get("cpus_per_task") or resources.cpus,
            "mem_gb": options.get("mem_gb") or resources.memory_gb,
            "timeout_min": options.get("timeout_min") or resources.minutes,
        },
    }


def _cell(run: Run) -> Json:
    last = run.evaluations[-1]
    model, bits = last.parent.model, last.settings.cache_bits
    return {
        "factors": run.cell.factors,
        "seed": run.config.seed,
        "parameters": run.parameters,
        "residual": run.parameters / run.target - 1 if run.parameters and run.target else None,
        "mlp_width": model and model.mlp_width,
        "length": max(last.lengths),
        "kv_cache_bytes": model and kv_cache_bytes(model, max(last.lengths), bits),
        "stages": [stage.id for stage in run.stages],
    }
