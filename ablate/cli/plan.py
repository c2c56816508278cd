"""`ablate plan`."""

import shlex
from argparse import Namespace
from collections import defaultdict
from typing import Any

from ablate.cli.arguments import composer_of
from ablate.cli.display import print_json, print_sentences, print_table
from ablate.study.identity.memo import Memo
from ablate.study.plan.planner import make_plan
from ablate.study.plan.summary import summary_of
from ablate.study.store.root import shown_path
from ablate.study.store.states import SETTLED
from ablate_base.files import Json
from ablate_base.spelling import format_bytes, format_length


def execute(options: Namespace) -> int:
    memo = Memo() if options.is_fresh_process else None
    plan = make_plan(composer_of(options), memo=memo, needs_keys=options.json)
    (print_json if options.json else _print_plan)(summary_of(plan, options.card, options.mfu))
    return 0


def _print_plan(plan: Json) -> None:
    _print_cells(plan)
    _print_costs(plan)
    print_sentences("Missing", plan["missing"])
    print_sentences(
        "To download or tokenise (`ablate data` does it ahead of time)", plan["to_prepare"]
    )
    print_sentences("Since the last run", plan["changes"])
    print_sentences("Worth a look", plan["warnings"])


def _print_cells(plan: Json) -> None:
    cells = list({repr(cell["factors"]): cell for cell in plan["cells"]}.values())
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
    root, length = shlex.quote(shown_path(plan["root"])), format_length(cells[0]["length"])
    columns = [*cells[0]["factors"], "parameters", "residual", "MLP width", f"cache at {length}"]
    print_table(
        f"{plan['name']}: {len(cells)} cells, {len(plan['cells'])} runs, in {root}", columns, rows
    )


def _print_costs(plan: Json) -> None:
    groups = defaultdict(list)
    for stage in plan["stages"]:
        groups[stage["name"]].append(stage)
    rows = [
        [*_cost(name, groups[name]), _largest_job(groups[name])]
        for name in sorted(groups, key=lambda name: name == "eval")
    ]
    columns = ["stage", "done", "FLOPs", "GPU-hours", "left", "memory a GPU", "disk"]
    print_table(
        f"Cost on {plan['card']} at {plan['mfu']:.0%} MFU",
        [*columns, "more while one runs", "largest job"],
        [*rows, [*_cost("total", plan["stages"]), None]],
    )


def _largest_job(stages: list[Json]) -> str:
    most = {key: max(each["resources"][key] for each in stages) for key in stages[0]["resources"]}
    cpus = most["cpus_per_task"] * most["processes"]
    gpus = f"{most['gpus']} GPU, " * bool(most["gpus"])
    return f"{gpus}{cpus} CPU, {most['mem_gb'] * most['nodes']} GB, {most['timeout_min']} min"


def _cost(name: str, stages: list[Json]) -> list[Any]:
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
