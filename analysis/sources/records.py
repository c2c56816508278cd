"""Turn the records that a study stores, on disk or on wandb, into tables."""

from collections.abc import Callable, Sequence

import pandas as pd

from ablate_base.files import Json
from ablate_base.runs import run_state
from analysis.results import RUN_COLUMNS, Results, as_factor, score_table


def from_records(
    name: str, levels: Json, runs: Sequence[Json], result_of: Callable[[str], Json]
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
        state, reason = run_state(run, result_of)
        rows.append(run | facts | {"state": state, "reason": reason})
    table = pd.DataFrame(rows, columns=RUN_COLUMNS)
    return Results(
        name,
        pd.DataFrame(design, table.index),
        table,
        score_table(_at_common_lengths(scores)),
        probes=pd.DataFrame(probes),
    )


def _at_common_lengths(scores: list[Json]) -> list[Json]:
    """The same rows of a user's file are longer for one tokenizer. All reach the shortest."""
    asked = [row for row in scores if row.get("asked_length")]
    shortest: dict[object, int] = {}
    for row in sorted(asked, key=lambda row: -row["length"]):
        shortest[row["protocol"], row["asked_length"]] = row["length"]
    for row in asked:
        row["own_length"] = row["length"]
        row["length"] = shortest[row["protocol"], row["asked_length"]]
    return scores
