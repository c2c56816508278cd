"""A study's results, in one form whatever their source."""

import json
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from analysis.errors import AnalysisError, unknown
from analysis.lengths import read_length

SCORE_COLUMNS = [
    "run", "stage", "task", "length", "metric", "value", "category", "protocol", "headline",
    "weights", "eval", "beyond_training", "kv_cache_bytes", "items", "truncated", "lost_answers",
    "unusable", "chance", "own_length",
]  # fmt: skip
SHARING = {"origin": "pretraining_id", "weights": "weights_id", "eval": "eval_id"}
"""What tells which runs share a stage, and its names in results.csv."""
RUN_COLUMNS = [
    "seed",
    "state",
    "reason",
    "last_stage",
    "origin",
    "parameters",
    "risky_features",
    "pretrain_steps",
]


@dataclass(frozen=True)
class Results:
    name: str
    design: pd.DataFrame
    """A row for each run and a column for each factor. The first level is the reference."""
    runs: pd.DataFrame
    """RUN_COLUMNS for the same rows. `origin` names the pretraining, which runs may share."""
    scores: pd.DataFrame
    """SCORE_COLUMNS. `run` is a row of `design`."""
    covariates: pd.DataFrame = field(default_factory=pd.DataFrame)
    """A table's other columns, for formulas."""
    notes: tuple[str, ...] = ()
    default_formula: str | None = None
    default_length: int | None = None
    load_items: Callable[[], pd.DataFrame] = pd.DataFrame
    load_curves: Callable[[], pd.DataFrame] = pd.DataFrame
    probes: pd.DataFrame = field(default_factory=pd.DataFrame)

    @cached_property
    def items(self) -> pd.DataFrame:
        """Each item's scores, by `eval`. A CSV and wandb have none."""
        return self.load_items()

    @cached_property
    def curves(self) -> pd.DataFrame:
        """Training loss by run, stage and step. Only a run root has it."""
        return self.load_curves()

    @cached_property
    def short_names(self) -> dict[str, str]:
        """kv_heads for model.kv_heads, where that is clear."""
        ends = {name: name.removeprefix("model.") for name in self.design}
        uses = Counter(ends.values())
        return {name: end if uses[end] == 1 else name for name, end in ends.items()}

    def short_term(self, term: str) -> str:
        return ":".join(self.short_names.get(name, name) for name in term.split(":"))

    @property
    def varied(self) -> list[str]:
        return [name for name in self.design if len(self.levels(name)) > 1]

    def levels(self, factor: str) -> list[Any]:
        return list(self.design[factor].cat.categories)

    def find_factor(self, name: str) -> str:
        for spelling in (str, str.casefold, lambda text: text.casefold().rpartition(".")[2]):
            found = [each for each in self.design if spelling(each) in (name, name.casefold())]
            if len(found) == 1:
                return found[0]
        raise unknown("factor", name, self.design)

    def find_level(self, factor: str, written: Any) -> Any:
        text, levels = str(written).strip(), self.levels(factor)
        found = [level for level in levels if str(level) == text]
        found += [level for level in levels if str(level).casefold() == text.casefold()]
        found += [level for level in levels if level == read_length(text)]
        if not found:
            raise unknown(f"level of {factor} called", written, levels)
        return found[0]

    def where(self, wanted: Mapping[str, Any]) -> "Results":
        """The runs at these levels of some factors. The first level named is the reference."""
        design, rules = self.design.copy(), []
        for name, levels in wanted.items():
            factor, levels = self.find_factor(name), np.atleast_1d(np.array(levels, object))
            found = dict.fromkeys(self.find_level(factor, level) for level in levels)
            design[factor] = design[factor].cat.set_categories(pd.Index(found, dtype=object))
            rules.append(f"{self.short_names[factor]}={' or '.join(map(str, found))}")
        if (design := design.dropna()).empty:
            raise AnalysisError("no run has all of those levels; name fewer factors with --where")
        numbers = pd.Series(range(len(design)), design.index)
        note = f"Only {len(design)} of {len(self.design)} runs are used: {'; '.join(rules)}."

        def by_run(table: pd.DataFrame) -> pd.DataFrame:
            return table.reindex(numbers.index).reset_index(drop=True)

        def renumbered(table: pd.DataFrame) -> pd.DataFrame:
            if table.empty:
                return table
            table = table[table["run"].isin(numbers.index)].reset_index(drop=True)
            return table.assign(run=table["run"].map(numbers))

        return replace(
            self,
            design=by_run(design).apply(lambda column: column.cat.remove_unused_categories()),
            notes=(note, *self.notes) if len(design) < len(self.design) else self.notes,
            runs=by_run(self.runs),
            covariates=by_run(self.covariates),
            scores=renumbered(self.scores),
            probes=renumbered(self.probes),
            load_curves=lambda: renumbered(self.curves),
        )

    def sliced(self, wanted: Mapping[str, Any]) -> "Results":
        """The scores of those rows of a user's own task whose fields have these values."""
        items, rules = self.items, []
        for name, values in wanted.items():
            texts = items["fields"].dropna().unique() if "fields" in items else []
            fields = {text: _folded(json.loads(text)) for text in texts}
            held = {
                text: each[key] for text, each in fields.items() if (key := _fold(name)) in each
            }
            if not held:
                raise unknown("field of the items", name, sorted(set().union(*fields.values())))
            values = [_fold(value) for value in np.atleast_1d(np.array(values, object))]
            for value in set(values) - set(held.values()):
                raise unknown(f"value of {name} called", value, sorted(set(held.values())))
            items = items[items["fields"].isin([text for text in held if held[text] in values])]
            rules.append(f"{name}={' or '.join(values)}")
        keys = ["eval", "task", "length", "metric"]
        groups = items.assign(value=items["value"] * items["weight"]).groupby(keys, observed=True)
        means = (groups["value"].sum() / groups["weight"].sum()).to_frame("value")
        counted = ["value", "items", "truncated", "lost_answers", "unusable", "chance"]
        scores = self.scores.drop(columns=counted).join(
            means.assign(items=groups.size()), keys, "inner"
        )
        return replace(
            self,
            scores=score_table(scores),
            notes=(f"Only the items with {' and '.join(rules)} are used.", *self.notes),
            load_items=lambda: items,
        )

    def label(self, levels: Any, factors: Sequence[str]) -> str:
        """`levels` is a row that has these factors."""
        return (
            ", ".join(f"{self.short_names[name]}={levels[name]}" for name in factors) or self.name
        )

    def long_form(self) -> pd.DataFrame:
        """The table that results.csv holds."""
        runs = self.design.assign(seed=self.runs["seed"]).loc[self.scores["run"]]
        table = pd.concat([runs.reset_index(drop=True), self.scores[SCORE_COLUMNS[1:9]]], axis=1)
        sharing = self.scores.assign(origin=self.runs["origin"].to_numpy()[self.scores["run"]])
        return table.join(sharing[list(SHARING)].rename(columns=SHARING).dropna(axis=1))


def _fold(value: object) -> str:
    return str(value).strip().casefold()


def _folded(fields: Mapping[str, object]) -> dict[str, str]:
    return {_fold(name): _fold(value) for name, value in fields.items()}


def as_factor(values: Sequence[Any], order: Sequence[Any] | None = None) -> pd.Categorical:
    """Levels keep their first order, and stay numbers if all of them are."""
    order = list(dict.fromkeys(values if order is None else order))
    if all(type(level) in (int, float) for level in order):
        return pd.Categorical(values, pd.Index(order, dtype=object))
    text = {level: str(level).lower() if isinstance(level, bool) else str(level) for level in order}
    return pd.Categorical([text[value] for value in values], list(dict.fromkeys(text.values())))


def score_table(rows: Any) -> pd.DataFrame:
    scores = pd.DataFrame(rows).reindex(columns=SCORE_COLUMNS).reset_index(drop=True)
    return scores.astype({"length": "Int64", "value": float, "headline": bool, "run": int})
