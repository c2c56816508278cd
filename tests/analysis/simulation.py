"""Studies with planted effects and known noise."""

from itertools import product

import numpy as np
import pandas as pd

from analysis.results import RUN_COLUMNS, Results, as_factor, score_table

PLANTED = {"a": -7.0, "b": -8.0, "c": 0.0, "a:b": -10.0, "a:c": 0.0, "b:c": 0.0, "a:b:c": 0.0}


def simulated(random, seeds, clusters=30, rows=3, run_noise=1.5, item_noise=8.0, shared=None):
    """A 2x2x2 study. Runs that differ only in the factor `shared` have one pretraining."""
    runs = pd.DataFrame(product(range(seeds), (0, 1), (0, 1), (0, 1)), columns=["seed", *"abc"])
    cell = (4 * runs["a"] + 2 * runs["b"] + runs["c"]).to_numpy()
    origin = runs.drop(columns=shared or []).astype(str).agg("/".join, axis=1)
    means = 50 - 2 * runs["a"] - 3 * runs["b"] - 10 * runs["a"] * runs["b"]
    means += random.normal(0, 4, seeds)[runs["seed"]] + random.normal(0, run_noise, len(runs))
    if shared:
        means += random.normal(0, 3 * run_noise, origin.nunique())[pd.factorize(origin)[0]]
    values = (
        means.to_numpy()[:, None, None]
        + random.normal(0, 15, (clusters, 1))  # How hard a question is, for everyone.
        + random.normal(0, item_noise, (8, clusters, 1))[cell]  # How it suits an architecture.
        + random.normal(0, 10, (len(runs), clusters, rows))
    )
    keys = [f"run{index}" for index in runs.index]
    place = {"task": "t", "length": 1024, "metric": "m"}
    scores = place | {
        "run": runs.index,
        "value": values.mean((1, 2)),
        "eval": keys,
        "weights": keys,
    }
    scores |= {"stage": "extend", "category": "c", "protocol": "p", "headline": True}
    items = place | {
        "eval": np.repeat(keys, clusters * rows),
        "value": values.ravel(),
        "weight": 1.0,
    }
    items["cluster"] = np.tile(np.repeat(np.arange(clusters), rows), len(runs))
    items = pd.DataFrame(items).astype(
        dict.fromkeys(("task", "metric", "eval", "cluster"), "category")
    )
    design = pd.DataFrame({name: as_factor(runs[name].tolist()) for name in "abc"})
    facts = runs.assign(state="done", last_stage="extend", origin=origin).reindex(
        columns=RUN_COLUMNS
    )
    return Results("simulated", design, facts, score_table(scores), load_items=lambda: items)
