"""Tell which columns of a table hold scores, and which hold factors."""

import pandas as pd

from analysis.errors import AnalysisError, unknown
from analysis.lengths import split_length
from analysis.results import SHARING
from analysis.sources.spreadsheet import is_numeric

PLACE = ["stage", "task", "length", "metric"]
"""Where in a run a score belongs."""
KNOWN = [
    *PLACE,
    "seed",
    "value",
    "category",
    "protocol",
    "headline",
    "kv_cache_bytes",
    *SHARING.values(),
]
"""Columns whose names say what they hold."""


def find_column(sheet: pd.DataFrame, name: str) -> str:
    found = [each for each in sheet if each.casefold() == name.casefold()]
    found = found or [each for each in sheet if each.casefold().endswith(f".{name.casefold()}")]
    if len(found) != 1:
        raise unknown("column", name, sheet)
    return found[0]


def score_columns(sheet: pd.DataFrame, named: list[str], metric: str | None) -> list[str]:
    """The columns that hold scores: by name, or as numbers that seldom repeat."""
    if "value" in sheet:
        return ["value"]
    free = [name for name in sheet if name not in (*KNOWN, *named)]
    wanted = split_length(metric if metric and "metric" not in sheet else "score")[0].casefold()
    called = [name for name in free if split_length(name)[0].casefold() == wanted]
    numeric = [name for name in free if is_numeric(sheet[name])]
    varied = [name for name in numeric if _seldom_repeats(sheet[name], len(sheet))]
    if called and not named and not set(free) - {*called, *varied}:
        varied = varied[1:]  # A single factor whose levels never repeat.
    if "metric" in sheet and len({split_length(name)[0] for name in (*called, *varied)}) > 1:
        if not called:
            raise AnalysisError(
                f"the scores could be in {' or '.join(varied)}; rename that column to value"
            )
        return called
    return [name for name in free if name in (*called, *varied)]


def _seldom_repeats(column: pd.Series, rows: int) -> bool:
    return bool(column.nunique() > max(0.7 * rows, 2))


def factor_columns(others: pd.DataFrame, known: pd.DataFrame, named: list[str]) -> list[str]:
    """The named columns, and those that tell runs apart, the ones with fewest levels first."""
    if named and "seed" not in known:
        return named
    table = pd.concat([known, others], axis=1)
    place = [name for name in PLACE if name in known]
    keys = [*place, *known.filter(["seed"])]
    if count_distinct(table, keys) == len(table):  # Each run has a seed of its own.
        keys = place
    keys = [*keys, *named]
    runs = len(table) // count_distinct(table, place)
    chosen, distinct = list(named), count_distinct(table, keys)
    for name in sorted(others.drop(columns=named), key=lambda name: others[name].nunique()):
        names_each_run = chosen and _seldom_repeats(others[name], runs)
        if not names_each_run and (finer := count_distinct(table, [*keys, name])) > distinct:
            chosen, keys, distinct = [*chosen, name], [*keys, name], finer
    return [name for name in others if name in chosen]


def count_distinct(table: pd.DataFrame, columns: list[str]) -> int:
    return len(table[columns].drop_duplicates()) if columns else 1
