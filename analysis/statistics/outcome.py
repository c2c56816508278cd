"""One number for each run, with how much each cluster of items moves it."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from ablate_base.runs import is_lower_better
from analysis.errors import AnalysisError, unknown
from analysis.lengths import read_length, show_length, split_length
from analysis.results import Results

HEADLINE = "score"
VALIDATION_LOSS = "validation_loss"
_PART = ["task", "metric"]


@dataclass(frozen=True)
class Selection:
    """By default: the headline score of each run's last stage, at the longest length."""

    metric: str | None = None
    stage: str | None = None
    length: int | str | None = None
    category: str | None = None
    task: str | None = None


@dataclass(frozen=True)
class Outcome:
    results: Results
    selection: Selection
    rows: pd.DataFrame
    """The scores that are averaged, each with its `share` of its run's value."""
    other_protocol: list[int]
    """Runs left out, since they were scored in another way than most."""

    @cached_property
    def values(self) -> pd.Series:
        """By run. A run that lacks any part has no value."""
        return (self.rows["value"] * self.rows["share"]).groupby(self.rows["run"]).sum()

    @cached_property
    def per_run(self) -> pd.DataFrame:
        return self.rows.drop_duplicates("run").set_index("run").sort_index()

    @property
    def is_score(self) -> bool:
        """Whether it is known to run from 0 to 100."""
        return bool((self.rows["headline"] & self.rows["protocol"].astype(bool)).all())

    @cached_property
    def is_untrained(self) -> bool:
        """Whether every run scores a checkpoint as it was given, so that no seed plays a part."""
        return all(str(name).startswith("given-") for name in self.per_run["weights"])

    @property
    def is_beyond_training(self) -> bool:
        return bool(self.rows["beyond_training"].eq(True).any())

    @property
    def metric(self) -> str:
        return self.selection.metric or HEADLINE

    @property
    def is_lower_better(self) -> bool:
        return is_lower_better(self.metric)

    @property
    def title(self) -> str:
        chosen, stages = self.selection, list(self.rows["stage"].unique())
        words: list[Any] = [chosen.task or chosen.category, self.metric]
        words += [chosen.length and f"at {show_length(int(chosen.length))}"]
        words += [stages != ["final"] and not self.is_untrained and f"after {' or '.join(stages)}"]
        return " ".join(dict.fromkeys(word for word in words if word))

    @cached_property
    def items(self) -> pd.DataFrame:
        """The items behind `rows`, each with its `share` of its run's value."""
        everything, keys = self.results.items, ["eval", *_PART]
        if everything.empty:
            return pd.DataFrame()
        is_wanted = everything["length"].fillna(0) == (self.selection.length or 0)
        for key in keys:
            is_wanted &= everything[key].isin(self.rows[key].unique())
        rows = self.rows[[*keys, "run", "share", "value"]].rename(columns={"value": "mean"})
        items = everything[is_wanted].merge(_like(rows, everything, keys), on=keys)
        total = items.groupby(["run", *_PART], observed=True)["weight"].transform("sum")
        return items.assign(share=items["share"] * items["weight"] / total)

    @cached_property
    def influence(self) -> pd.DataFrame:
        """Runs by task and cluster. A row's squares sum to its value's variance over new items."""
        if self.items.empty:
            return pd.DataFrame(index=self.values.index)
        table = self._by_cluster(self.items["value"] - self.items["mean"])
        tasks = table.columns.codes[0]
        clusters = np.bincount(tasks)[tasks]
        return table * np.sqrt(clusters / np.maximum(clusters - 1, 1))

    @cached_property
    def contributions(self) -> pd.DataFrame:
        """Runs by task and cluster. A row sums to that run's value."""
        return self.influence if self.items.empty else self._by_cluster(self.items["value"])

    def _by_cluster(self, values: pd.Series) -> pd.DataFrame:
        keys = [self.items[key] for key in ("run", "task", "cluster")]
        sums = (self.items["share"] * values).groupby(keys, observed=True).sum()
        table = sums.unstack(["task", "cluster"], fill_value=0.0)
        return table.reindex(self.values.index, fill_value=0.0)


def _like(rows: pd.DataFrame, items: pd.DataFrame, keys: list[str]) -> pd.DataFrame:
    """Joining on equal categories compares codes, not a million strings."""
    is_itemised = np.all([rows[key].isin(items[key].cat.categories) for key in keys], axis=0)
    return rows[is_itemised].astype({key: items[key].dtype for key in keys})


def select(results: Results, selection: Selection) -> Outcome:
    rows, selection = candidates(results, selection)
    if selection.length is None and rows["length"].notna().any():
        runs = rows.groupby("length")["run"].nunique()
        fullest = runs.index[runs == runs.max()]
        length: Any = results.default_length if results.default_length in fullest else fullest.max()
        selection = replace(selection, length=int(length))
    if selection.length is not None:
        rows = _having(rows, "length", selection.length)
    usual = rows.groupby("task")["protocol"].transform(
        lambda each: each.value_counts(sort=False).idxmax()
    )
    other_protocol = sorted(set(rows["run"][rows["protocol"] != usual]))
    rows = rows[~rows["run"].isin(other_protocol)]
    parts = rows[["category", *_PART]].drop_duplicates()
    rows = rows[rows.groupby("run")["value"].transform("size") == len(parts)]
    if rows.empty:
        raise AnalysisError("no run has all the tasks under one protocol; choose one with --task")
    tasks = parts.groupby("category")["task"].transform("nunique")
    metrics = parts.groupby("task")["metric"].transform("size")
    parts["share"] = 1 / (parts["category"].nunique() * tasks * metrics)
    return Outcome(results, selection, rows.merge(parts), other_protocol)


def candidates(results: Results, selection: Selection) -> tuple[pd.DataFrame, Selection]:
    """The scores of every length that fit the selection, and the selection spelled out."""
    rows = results.scores
    if selection.stage:
        rows = _having(rows, "stage", selection.stage)
    else:
        rows = rows[rows["stage"].to_numpy() == results.runs["last_stage"].to_numpy()[rows["run"]]]
    if rows.empty:
        raise AnalysisError("no run has been scored after its last stage; `ablate status` says why")
    for column in ("category", "task"):
        if name := getattr(selection, column):
            rows = _having(rows, column, name)
    metric, length = selection.metric, selection.length and read_length(selection.length)
    if selection.length and not length:
        raise AnalysisError(f"{selection.length} is not a length; write 32768 or 32k")
    known = {name.casefold(): name for name in rows["metric"].unique()}
    if metric and metric.casefold() not in known and split_length(metric)[1]:
        metric, length = split_length(metric)
    if metric in (None, HEADLINE) and rows["headline"].any():
        rows = rows[rows["headline"]]
        is_a_column = (
            rows["eval"].isna().all()
            and rows["metric"].nunique() == 1
            and not rows["protocol"].any()
        )
        return rows, replace(
            selection, metric=rows["metric"].iloc[0] if is_a_column else None, length=length or None
        )
    if metric is None and len(known) > 1 and VALIDATION_LOSS not in known:
        raise AnalysisError(f"choose one with --metric: {', '.join(known.values())}")
    metric = metric or (VALIDATION_LOSS if VALIDATION_LOSS in known else next(iter(known)))
    rows = _having(rows, "metric", metric)
    return rows, replace(selection, metric=rows["metric"].iloc[0], length=length or None)


def _having(rows: pd.DataFrame, column: str, wanted: object) -> pd.DataFrame:
    known = list(rows[column].dropna().unique())
    found = [each for each in known if each == wanted] or [
        each for each in known if str(each).casefold() == str(wanted).casefold()
    ]
    if not found:
        raise unknown(column, wanted, known)
    return rows[rows[column].isin(found[:1])]
