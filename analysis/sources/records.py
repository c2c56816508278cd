"""Turn the records that a study stores, on disk or on wandb, into tables."""

from collections.abc import Callable, Sequence
from typing import Any

import pandas as pd

from analysis.errors import AnalysisError
from analysis.results import RUN_COLUMNS, Results, as_factor, score_table

Record = dict[str, Any]

_FORMAT = 1


def checked(record: Record, origin: object) -> Record:
    if record.get("format") != _FORMAT:
        raise AnalysisError(f"{origin} was written by a newer release; upgrade longablate")
    return record


def from_records(
    name: str, levels: Record, runs: Sequence[Record], result_of: Callable[[str], Record]
) -> Results:
    """`result_of` gives a stage's result, or an empty record if it has none."""
    design = {
        factor: as_factor(
            [run["factors"][factor] for run in runs], order
        ).remove_unused_categories()
        for factor, order in levels.items()
    }
    longest = max(run["pretrain_length"] or 0 for run in runs)
    scores, probes, rows = [], [], []
    for index, run in enumerate(runs):
        for stage in run["stages"]:
            result = result_of(stage["eval"])
            place = {
                "run": index,
                "stage": stage["name"],
                "weights": stage["weights"],
                "eval": stage["eval"],
            }
            scores += [place | row for row in result.get("scores", [])]
            probes += [
                {"run": index, "stage": stage["name"]} | row for row in result.get("probes", [])
            ]
        is_short = (run["pretrain_length"] or 0) < longest
        risky = sum(run["features"].values()) + is_short if run["features"] else None
        facts = {"last_stage": run["stages"][-1]["name"], "risky_features": risky}
        rows.append(run | facts | _state(run, result_of))
    table = pd.DataFrame(rows, columns=RUN_COLUMNS)
    return Results(
        name,
        pd.DataFrame(design, table.index),
        table,
        score_table(scores),
        probes=pd.DataFrame(probes),
    )


def _state(run: Record, result_of: Callable[[str], Record]) -> Record:
    for stage in run["stages"]:
        if (result := result_of(stage["weights"])).get("state") == "diverged":
            return {"state": "diverged", "reason": f"in {stage['name']}, {result['reason']}"}
    is_done = all(result_of(stage["eval"]) for stage in run["stages"])
    return {"state": "done" if is_done else "unfinished", "reason": None}
