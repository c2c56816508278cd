"""`ablate eval`: a study of one run that starts from the model and trains nothing."""

from argparse import Namespace

from ablate.cli.display import print_json, print_sentences, print_table
from ablate.cli.status import print_status
from ablate.spelling import format_length
from ablate.study.driver import run_study
from ablate.study.root import RESULT, shown_path
from ablate.study.single import study_of
from evals.scoring import LIKELIHOOD

_COUNTS = ("truncated", "lost_answers", "unusable")


def execute(options: Namespace) -> int:
    study = study_of(options.model, options.words)
    if any(status.state != "done" for status in run_study(study).values()):
        print_status(study.root)
        return 1
    stored = {run: study.root.stage(run.evaluations[-1].id) for run in study.runs}
    scores = {run: study.root.read(run.evaluations[-1].id, RESULT)["scores"] for run in study.runs}
    if options.json:
        print_json([run.cell.factors | row for run in study.runs for row in scores[run]])
        return 0
    for run, rows in scores.items():
        scored = {row["task"] for row in rows if row["headline"]}
        rows = [
            row
            for row in rows
            if row["headline"] or row["metric"] == LIKELIHOOD or row["task"] not in scored
        ]
        table = [
            [
                row["task"],
                row["length"] and format_length(row["length"]) + "*" * row["beyond_training"],
                row["metric"],
                f"{row['value']:.2f}",
                row.get("items"),
                *(row.get(name) or None for name in _COUNTS),
            ]
            for row in rows
        ]
        print_table(
            f"{options.model} {run.cell.label}",
            ["task", "length", "metric", "value", "items", *_COUNTS],
            table,
        )
        notes = ["* is beyond the trained length."] * any(row["beyond_training"] for row in rows)
        print_sentences(
            "Notes", [*notes, f"Every metric, item and reply is in {shown_path(stored[run])}"]
        )
    return 0
