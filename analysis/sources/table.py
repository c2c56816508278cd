"""Anyone's table of results: long, with a `value` column, or wide, with a column a metric."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from analysis.errors import AnalysisError
from analysis.lengths import read_length, split_length
from analysis.results import RUN_COLUMNS, SHARING, Results, as_factor, score_table
from analysis.sources.columns import (
    KNOWN,
    PLACE,
    count_distinct,
    factor_columns,
    find_column,
    score_columns,
)
from analysis.sources.spreadsheet import as_numbers, as_scores, is_missing

MAX_RUNS = 10_000
_BASELINES = {"0", "none", "off", "no", "false", "baseline", "control", "mha", "full", "pre"}


def from_sheet(
    sheet: pd.DataFrame, path: Path, factors: Sequence[str], metric: str | None
) -> Results:
    sheet = sheet.rename(columns=lambda name: name.lower() if name.lower() in KNOWN else name)
    named = [find_column(sheet, name) for name in factors]
    if reserved := [name for name in named if name in KNOWN]:
        raise AnalysisError(f"{reserved[0]} cannot be a factor under that name; rename the column")
    measures = score_columns(sheet, named, metric)
    if not measures:
        raise AnalysisError(
            f"{path} has no column of scores; call it value, or name it with --metric"
        )
    known = pd.DataFrame(
        {
            name: _known_column(sheet, name, path)
            for name in KNOWN
            if name in sheet and name != "value"
        },
        sheet.index,
    )
    others = pd.DataFrame(
        {name: _levels(sheet[name]) for name in sheet if name not in (*KNOWN, *measures)},
        sheet.index,
    )
    chosen = factor_columns(others, known, named)
    if not chosen:
        raise AnalysisError(
            f"{path} has no column that varies between runs; name some with --factors"
        )
    known = known.rename(columns={theirs: ours for ours, theirs in SHARING.items()})
    run = _run_numbers(others[chosen], known, path)
    _require_no_stray_level(others[chosen].drop(columns=named), known, path)
    first = ~run.duplicated()
    scores = _scores(sheet, known.assign(run=run), measures, metric, path)
    runs = pd.DataFrame({"state": "done"}, range(first.sum())).reindex(columns=RUN_COLUMNS)
    for name in ("seed", "origin"):
        runs[name] = known[name][first].to_numpy() if name in known else None
    stages = list(scores["stage"].unique())
    runs["last_stage"] = "extend" if "extend" in stages else stages[-1]
    per_run = others[first].reset_index(drop=True)
    design = pd.DataFrame({name: _factor(per_run[name], "headline" in known) for name in chosen})
    unused = [name for name in others if name not in chosen and others[name].nunique() > 1]
    notes = [f"Columns not read as factors: {', '.join(unused)}."] if unused and not named else []
    if len(measures) > 1 and not named:
        notes.append(f"Columns read as scores: {', '.join(measures)}. --factors can say otherwise.")
    covariates = per_run.drop(columns=chosen).infer_objects()
    if first.all():
        covariates = covariates.assign(
            **{name: as_numbers(sheet[name]).to_numpy() for name in measures}
        )
    return Results(path.stem, design, runs, scores, covariates, tuple(notes))


def _known_column(sheet: pd.DataFrame, name: str, path: Path) -> pd.Series:
    column = sheet[name]
    if name == "headline":
        return column.str.lower().isin(["true", "1", "yes"])
    if name == "kv_cache_bytes":
        return as_numbers(column)
    if name == "length":
        lengths = column.map({text: read_length(text) for text in column.unique()})
        for line, text in column[lengths.isna() & ~is_missing(column)].head(1).items():
            raise AnalysisError(f"{path}, line {line}: the length is {text!r}; write 32768 or 32k")
        return lengths.astype("Int64")
    return (
        _levels(column)
        if name == "seed"
        else _one_spelling(column.str.lower() if name == "stage" else column)
    )


def _one_spelling(column: pd.Series) -> pd.Series:
    """Text that differs only in letter case is one level."""
    spellings: dict[str, str] = {}
    return column.map(
        {text: spellings.setdefault(text.casefold(), text) for text in column.unique()}
    )


def _levels(column: pd.Series) -> pd.Series:
    distinct = pd.Series(column.unique(), dtype=object)
    numbers = as_numbers(distinct)
    if numbers.isna().any():
        return _one_spelling(column).astype(object)
    levels = {
        text: int(n) if n.is_integer() else n for text, n in zip(distinct, numbers, strict=True)
    }
    return pd.Series([levels[text] for text in column], column.index, dtype=object)


def _require_no_stray_level(levels: pd.DataFrame, known: pd.DataFrame, path: Path) -> None:
    """One row of a level whose fellows all have several seeds is most often a typing error."""
    if "seed" not in known or known["seed"].nunique() < 2:
        return
    for name, column in levels.items():
        counts = column.value_counts()
        if len(counts) > 2 and counts.iloc[-1] == 1 and counts.iloc[-2] > 2:
            raise AnalysisError(
                f"{path}, line {(column == counts.index[-1]).idxmax()}: no other row has {name}="
                f"{counts.index[-1]!r}; correct it, or name the factors with --factors"
            )


def _run_numbers(levels: pd.DataFrame, known: pd.DataFrame, path: Path) -> pd.Series:
    for name in levels:
        for line in levels.index[levels[name] == ""][:1]:
            raise AnalysisError(
                f"{path}, line {line}: {name} is empty; write its level, such as none"
            )
    keys = [levels[name] for name in levels] + [known[name] for name in known.filter(["seed"])]
    place = [known[name] for name in PLACE if name in known]
    repeat = levels.groupby([*keys, *place], dropna=False, sort=False).cumcount()
    if repeat.any() and ("seed" in known or count_distinct(known, list(known.filter(PLACE))) > 1):
        raise AnalysisError(
            f"{path}, line {repeat.idxmax()} repeats the factors and seed of an earlier line; "
            "remove it, give it a seed of its own, or add what tells them apart to --factors"
        )
    run = levels.groupby([*keys, repeat], sort=False).ngroup()
    if run.max() >= MAX_RUNS:
        raise AnalysisError(f"{path} has over {MAX_RUNS:,} runs; name fewer columns with --factors")
    return run


def as_design(sheet: pd.DataFrame) -> pd.DataFrame:
    """Every column as a factor."""
    factors = {name: _factor(_levels(sheet[name]), False) for name in sheet}
    return pd.DataFrame(factors, sheet.index)


def _factor(column: pd.Series, is_in_study_order: bool) -> pd.Categorical:
    """The reference is a level that reads as a baseline, or else the first in the file."""
    levels: list[Any] = list(dict.fromkeys(column))
    if not is_in_study_order:
        levels.sort(key=lambda level: str(level).lower() not in _BASELINES)
    return as_factor(list(column), levels)


def _scores(
    sheet: pd.DataFrame, known: pd.DataFrame, measures: list[str], metric: str | None, path: Path
) -> pd.DataFrame:
    parts = []
    for name in measures:
        stem, length = split_length(name)
        defaults = {
            "stage": "final",
            "task": stem,
            "length": length,
            "metric": stem,
            "protocol": "",
        }
        part = known.assign(**{key: value for key, value in defaults.items() if key not in known})
        parts.append(part.assign(value=as_scores(sheet[name], path)))
    scores = pd.concat(parts).dropna(subset="value")
    if scores.empty:
        raise AnalysisError(f"{path} holds no score; fill in {measures[0]}")
    if "category" not in scores:
        scores["category"] = scores["task"]
    if "headline" not in scores:
        metrics = scores["metric"].str.casefold()
        wanted = split_length(metric or "score")[0].casefold()
        scores["headline"] = (metrics == wanted) | (metrics.nunique() == 1)
    return score_table(scores)
