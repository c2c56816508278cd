"""Tables as text. What users wrote stays text in CSV, Markdown and LaTeX."""

import math
import re
from collections.abc import Collection
from typing import Any

import pandas as pd
from pylatexenc.latexencode import unicode_to_latex

from analysis.estimates import Estimates
from analysis.statistics.factorial import order_of

_WORKINGS = ("std_error", "p_value", "df", "seed_error", "item_error")
_HEADINGS = {"ci_low": "95% interval", "p_adjusted": "adjusted p"}


def decimals_of(analysis: Estimates) -> int:
    """Enough to tell the cells' means apart."""
    means = analysis.cells["mean"]
    scale = (means.max() - means.min()) or means.abs().max() / 100
    decimals = max(1, 2 - math.floor(math.log10(scale))) if scale > 0 else 1
    return min(decimals, 2 if analysis.outcome.is_score else 8)


def show_p(value: float) -> str:
    return "<0.001" if value < 0.001 else f"{value:.3f}"


def as_text(analysis: Estimates, table: pd.DataFrame) -> pd.DataFrame:
    """Rounded for reading, with short names, and without the columns that hold nothing."""
    results, decimals = analysis.results, decimals_of(analysis)

    def show(name: str, value: Any) -> str:
        if pd.isna(value):
            return ""
        if name in results.design or not isinstance(value, float):
            return " ".join(str(value).split())
        if name.startswith("p_"):
            return show_p(value)
        places = {
            "df": 1,
            "r2": 3,
            "leave_one_out_r2": 3,
            "slope": decimals + 1,
            "kendall_tau": 2,
        }.get(name, decimals)
        return f"{value:z.{places}f}"

    text = pd.DataFrame(
        {
            name: [show(str(name), v) for v in column.astype(object)]
            for name, column in table.items()
        }
    )
    for column in text.columns.intersection(["term", "factor", "given"]):
        text[column] = text[column].map(results.short_term)
    return text.loc[:, (text != "").any()].rename(columns=results.short_names)


def to_csv(table: pd.DataFrame) -> str:
    """A leading quote keeps a spreadsheet from running text as a formula."""

    def inert(value: Any) -> Any:
        is_live = isinstance(value, str) and re.match(r"[=+\-@\t\r]", value)
        return f"'{value}" if is_live else value

    safe = table.copy()
    for name in table.select_dtypes(exclude=["number", "bool"]):
        safe[name] = table[name].astype(object).map(inert)
    return safe.rename(columns=inert).to_csv(index=False)


def to_markdown(text: pd.DataFrame) -> str:
    def row(cells: Any) -> str:
        escaped = (re.sub(r"([\\`*\[\]<>|&$~]|\b_|_\b)", r"\\\1", str(cell)) for cell in cells)
        return f"| {' | '.join(escaped)} |\n"

    rule = "|" + "".join("--:|" if flag else "---|" for flag in numeric_columns(text))
    return f"{row(text.columns)}{rule}\n" + "".join(map(row, text.to_numpy()))


def for_paper(text: pd.DataFrame, factors: Collection[str]) -> pd.DataFrame:
    """Only what a reader needs, under plain headings, so that it fits a page."""
    table = text.drop(columns=[name for name in _WORKINGS if name in text and name not in factors])
    if "ci_low" in table:
        table["ci_low"] = (table["ci_low"] + " to " + table.pop("ci_high")).replace(" to ", "")
    if "term" in table and (table.groupby("term")["contrast"].nunique() == 1).all():
        # With two levels to each factor, the main effects' rows say what they are.
        table["contrast"] = table["contrast"].where(table["contrast"].map(order_of) == 1, "")
    plain = {name: _HEADINGS.get(name, name.replace("_", " ")) for name in table}
    return table.rename(columns={name: plain[name] for name in table if name not in factors})


def to_latex(text: pd.DataFrame, comment: str = "") -> str:
    """It needs the booktabs package."""

    def cell(value: str) -> str:
        escaped = unicode_to_latex(" ".join(value.split()), unknown_char_warning=False)
        # After a line break, a bracket or star would be its argument. The default font has no bar.
        escaped = re.sub(r"^[\[*]", r"{\g<0>}", escaped).replace("|", r"\textbar{}")
        return re.sub(r"(?<![^ ])-(?=\d)", "$-$", escaped)

    head, *body = (" & ".join(map(cell, row)) + r" \\" for row in (text.columns, *text.to_numpy()))
    columns = "".join("r" if flag else "l" for flag in numeric_columns(text))
    lines = [f"% {' '.join(comment.split())}"] if comment else []
    lines += [rf"\begin{{tabular}}{{{columns}}}", r"\toprule", head, r"\midrule", *body]
    return "\n".join([*lines, r"\bottomrule", r"\end{tabular}", ""])


def numeric_columns(text: pd.DataFrame) -> list[bool]:
    return [
        bool(column.str.fullmatch(r"(<?-?[\d.]+( to -?[\d.]+)?)?").all())
        for _, column in text.items()
    ]
