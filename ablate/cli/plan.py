"""`ablate plan`."""

from argparse import Namespace
from collections import defaultdict
from dataclasses import asdict
from typing import Any

from ablate.cli.arguments import study_and_overrides
from ablate.cli.display import print_json, print_sentences, print_table
from ablate.model.accounting import kv_cache_bytes
from ablate.study.execute.prepare import DataRoot
from ablate.study.launch import checks
from ablate.study.plan.confounds import confounds
from ablate.study.plan.pricing import price_stages
from ablate.study.plan.run import Run
from ablate.study.plan.stages import Training, Weights
from ablate.study.plan.study import Study, load_study
from ablate.study.settings.studyfile import read_study
from ablate.study.store.root import SETTLED
from ablate.train.cards import CARDS, Card, find_card
from ablate_base.errors import require
from ablate_base.spelling import format_bytes, format_length


def execute(options: Namespace) -> int:
    card = find_card(options.card)
    require(card, f"there is no card {options.card}; choose from {', '.join(CARDS)}")
    require(0 < options.mfu <= 1, "--mfu is a share of the card's peak, such as 0.4")
    assert card is not None
    name, overrides = study_and_overrides(options.words)
    study = load_study(read_study(name), overrides, options.multirun)
    plan = {"card": options.card, "mfu": options.mfu} | _plan(study, card, options.mfu)
    if options.json:
        print_json(plan)
    else:
        _print_plan(study, plan)
    return 0


def _plan(study: Study, card: Card, mfu: float) -> dict[str, Any]:
    runtime, statuses = checks.job_runtime(study), study.root.statuses(study.parents)
    stages: list[dict[str, Any]] = []
    for key, price in price_stages(study, runtime).items():
        stage = study.stages[key]
        name = stage.name.partition("_")[0] if isinstance(stage, Weights) else "eval"
        name += f" at {format_length(stage.settings.length)}" if isinstance(stage, Training) else ""
        hours = price.flops / (card.tflops * 1e12 * mfu) / 3600
        stages.append(
            {
                "kind": stage.kind,
                "name": name,
                "key": key,
                "state": statuses[key].state,
                "parent": study.parents[key],
                **asdict(price),
                "gpu_hours": hours,
            }
        )
    warnings = confounds(study) + DataRoot(study.inputs.data_root).concerns(study.stages.values())
    peak = max(stage["peak_memory_bytes"] or 0 for stage in stages)
    if runtime.device != "cpu" and peak > 0.9 * card.memory_gb * 1e9:
        warnings.append(
            f"A process needs about {format_bytes(peak)}, and the card has {card.memory_gb} GB; "
            "raise runtime.processes or runtime.activation_checkpointing, or lower "
            "runtime.micro_batch_tokens."
        )
    return {
        "name": study.name,
        "root": str(study.root.path),
        "processes": runtime.processes,
        "cells": [_cell(run) for run in study.runs],
        "stages": stages,
        "gpu_hours": sum(stage["gpu_hours"] for stage in stages),
        "gpu_hours_left": sum(
            stage["gpu_hours"] for stage in stages if stage["state"] not in SETTLED
        ),
        "disk_bytes": sum(stage["disk_bytes"] for stage in stages),
        "missing": checks.missing_data(study),
        "to_prepare": checks.unprepared(study),
        "warnings": warnings,
    }


def _cell(run: Run) -> dict[str, Any]:
    last = run.evaluations[-1]
    model, bits = last.parent.model, last.settings.cache_bits
    return {
        "factors": run.cell.factors,
        "seed": run.config.seed,
        "parameters": run.parameters,
        "residual": run.parameters / run.target - 1 if run.parameters and run.target else None,
        "mlp_width": model and model.mlp_width,
        "kv_cache_bytes": model and kv_cache_bytes(model, max(last.lengths), bits),
        "stages": [stage.id for stage in run.stages],
    }


def _print_plan(study: Study, plan: dict[str, Any]) -> None:
    cells = {
        run.cell.label: cell for run, cell in zip(study.runs, plan["cells"], strict=True)
    }.values()
    length = format_length(max(study.runs[0].evaluations[-1].lengths))
    rows = [
        [
            *cell["factors"].values(),
            cell["parameters"] and f"{cell['parameters']:,}",
            None if cell["residual"] is None else f"{cell['residual']:+.3%}",
            cell["mlp_width"],
            cell["kv_cache_bytes"] and format_bytes(cell["kv_cache_bytes"]),
        ]
        for cell in cells
    ]
    title = f"{study.name}: {len(cells)} cells, {len(study.runs)} runs, in {study.root.shown}"
    print_table(
        title,
        [*study.runs[0].cell.factors, "parameters", "residual", "MLP width", f"cache at {length}"],
        rows,
    )
    groups = defaultdict(list)
    for stage in plan["stages"]:
        groups[stage["name"]].append(stage)
    title = f"Cost on {plan['card']} at {plan['mfu']:.0%} MFU, with {plan['processes']} to a job"
    columns = [
        "stage",
        "done",
        "FLOPs",
        "GPU-hours",
        "left",
        "memory a GPU",
        "disk",
        "more while one runs",
    ]
    order = sorted(groups, key=lambda name: name == "eval")
    print_table(
        title,
        columns,
        [_cost(name, groups[name]) for name in order] + [_cost("total", plan["stages"])],
    )
    print_sentences("Missing", plan["missing"])
    print_sentences(
        "To download or tokenise (`ablate data` does it ahead of time)", plan["to_prepare"]
    )
    print_sentences("Worth a look", plan["warnings"])


def _cost(name: str, stages: list[dict[str, Any]]) -> list[Any]:
    left = [stage for stage in stages if stage["state"] not in SETTLED]
    hours = [sum(stage["gpu_hours"] for stage in part) for part in (stages, left)]
    sizes = (
        max(stage["peak_memory_bytes"] or 0 for stage in stages),
        sum(stage["disk_bytes"] for stage in stages),
        max(stage["checkpoint_bytes"] for stage in stages),
    )
    return [
        name,
        f"{len(stages) - len(left)}/{len(stages)}",
        f"{sum(stage['flops'] for stage in stages):.1e}",
        *(f"{each:,.0f}" if each >= 100 else f"{each:.2f}" for each in hours),
        *(format_bytes(size) if size else None for size in sizes),
    ]
