"""`ablate eval`: a study that starts from the models and trains nothing."""

from argparse import Namespace
from dataclasses import replace
from itertools import filterfalse
from typing import Any

from ablate.cli.arguments import is_override
from ablate.cli.display import print_json, print_table
from ablate.cli.status import print_status
from ablate.study.launch.driver import run_study
from ablate.study.plan.plan import Plan
from ablate.study.plan.planner import make_plan
from ablate.study.plan.single import study_of
from ablate.study.results import analysis_of
from ablate.study.store.root import shown_path
from ablate_base.spelling import format_length
from evals.kinds.base import LIKELIHOOD

_COUNTS = ("truncated", "lost_answers", "unusable")


def execute(options: Namespace) -> int:
    models = [options.model, *filterfalse(is_override, options.words)]
    composer = study_of(models, list(filter(is_override, options.words)))
    plan, work = run_study(lambda: make_plan(composer, download=True))
    if any(status.state != "done" for status in work.statuses.values()):
        print_status(plan.root.path, [plan.record()])
        return 1
    scores = {run: plan.root.result(run.evaluations[-1].id)["scores"] for run in plan.runs}
    if options.json:
        print_json([run.cell.factors | row for run, rows in scores.items() for row in rows])
        return 0
    for run, rows in scores.items():
        _print_scores(run.cell.label, rows)
        folder = shown_path(plan.root.stage(run.evaluations[-1].id))
        print(f"Every metric, item and reply is in {folder}")
    if any(row["headline"] for rows in scores.values() for row in rows):
        _print_headline(plan)
    return 0


def _print_scores(title: str, rows: list[dict[str, Any]]) -> None:
    scored = {row["task"] for row in rows if row["headline"]}
    table = [
        [
            row["task"],
            row["length"] and format_length(row["length"]) + "*" * row["beyond_training"],
            row["metric"],
            f"{row['value']:.2f}",
            None if row.get("chance") is None else f"{row['chance']:.3g}",
            row.get("items"),
            *(row.get(name) or None for name in _COUNTS),
        ]
        for row in rows
        if row["headline"] or row["metric"] == LIKELIHOOD or row["task"] not in scored
    ]
    title += "".join({f", run by {row['engine']}" for row in rows if "engine" in row})
    title += " (* beyond the trained length)" * any(row["beyond_training"] for row in rows)
    print_table(title, ["task", "length", "metric", "value", "chance", "items", *_COUNTS], table)


def _print_headline(plan: Plan) -> None:
    """Of the models asked for, whatever else has been scored in the root before or meanwhile."""
    from ablate.cli.report import print_analysis

    print_analysis(analysis_of(replace(plan, earlier_runs=[])))
