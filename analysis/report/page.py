"""Write one self-contained page, with its tables and figures as files beside it."""

import base64
from pathlib import Path
from typing import Any

import jinja2
import pandas as pd

from ablate_base.files import atomically
from analysis.errors import AnalysisError
from analysis.estimates import Estimates
from analysis.report.caveats import caveats
from analysis.report.figures import FIGURES, draw, styled
from analysis.report.findings import findings
from analysis.report.tables import (
    as_text,
    for_paper,
    numeric_columns,
    to_csv,
    to_latex,
    to_markdown,
)

_MOST_ROWS_ON_PAGE = 300
_MARK = 'content="longablate"'


_TABLES = {
    "cells": (
        "Cell means",
        "With the same metric at other stages and lengths. A star marks a length beyond training.",
    ),
    "effects": (
        "Effects",
        "A two-way estimate is a difference of differences. Seed and item errors add in squares "
        "to the standard error. p_adjusted is Holm's, over this table.",
    ),
    "conditional": (
        "Conditional effects",
        "The effect of a factor at each level of another. Additive is the mean to expect if the "
        "two did not interact.",
    ),
    "seeds_needed": (
        "Seeds needed",
        "For 80% power on an effect of this size, after correction. Blank where item noise alone "
        "is too large.",
    ),
    "signals": ("Cheap signals", "A straight line from each signal to the outcome."),
    "ranking": ("Early extension", "Agreement of each extension point's order with the latest's."),
    "pareto": ("Quality against cache", "Cache of one sequence, in bytes."),
    "effects_by_length": ("Effects by length", "Adjusted over this whole table."),
    "effects_by_category": ("Effects by category", "Adjusted over this whole table."),
    "effects_by_task": ("Effects by task", "Adjusted over this whole table."),
}


def report_tables(analysis: Estimates, effect_size: float | None = None) -> dict[str, pd.DataFrame]:
    results = analysis.results
    tables = {
        "cells": analysis.overview,
        "effects": analysis.effects,
        "conditional": analysis.conditional,
        "seeds_needed": analysis.seeds_needed(effect_size),
        "signals": analysis.signals,
        "ranking": analysis.ranking,
        "pareto": analysis.pareto,
    }
    for part in ("length", "category", "task"):
        if len(rows := analysis.effects_by(part)) and rows[part].nunique() > 1:
            tables[f"effects_by_{part}"] = rows
    if len(results.probes):
        runs = results.design.assign(seed=results.runs["seed"])
        tables["probes"] = runs.join(results.probes.set_index("run"), how="inner")
    return {name: table for name, table in tables.items() if len(table)}


def write_report(analysis: Estimates, folder: Path, effect_size: float | None = None) -> Path:
    """Returns the page's path."""
    results, page = analysis.results, folder / "report.html"
    _require_ours(folder, page)
    tables = report_tables(analysis, effect_size)
    files = {"results.csv": to_csv(results.long_form()), "effects.csv": to_csv(analysis.effects)}
    shown: list[dict[str, Any]] = []
    for name, table in tables.items():
        files[f"tables/{name}.csv"] = to_csv(table)
        if name != "probes":  # A row for each head is data, and no table to read.
            text, (title, caption) = as_text(analysis, table), _TABLES[name]
            files[f"tables/{name}.md"] = to_markdown(text)
            files[f"tables/{name}.tex"] = to_latex(
                for_paper(text, results.short_names.values()),
                f"{title}: {analysis.outcome.title}. {caption}",
            )
            shown.append(
                {
                    "name": name,
                    "title": title,
                    "caption": caption,
                    "rows": table,
                    "text": text.head(_MOST_ROWS_ON_PAGE),
                    "numeric": numeric_columns(text),
                }
            )
    _clear(folder)
    for name, content in files.items():
        (folder / name).write_text(content, encoding="utf-8")
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("analysis.report", "."),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    html = templates.get_template("page.html.jinja").render(
        analysis=analysis,
        findings=list(findings(analysis)),
        caveats=list(caveats(analysis)),
        tables=shown,
        figures=_save_figures(analysis, folder / "figures"),
    )
    _write_page(page, html)
    return page


def _write_page(page: Path, html: str) -> None:
    """Whole or not at all, since its mark is what lets the next report replace this one."""
    with atomically(page) as scratch:
        scratch.write_text(html, encoding="utf-8")


def _require_ours(folder: Path, page: Path) -> None:
    """results.csv is a likely name for a user's own file, even for this report's source."""
    if folder.is_file():
        raise AnalysisError(f"{folder} is a file; name a folder with --out")
    is_ours = page.exists() and _MARK in page.read_text(encoding="utf-8", errors="replace")
    for name in ("report.html", "results.csv", "effects.csv", "tables", "figures"):
        if (folder / name).exists() and not is_ours:
            raise AnalysisError(
                f"{folder / name} is not from a report, and would be replaced; choose another --out"
            )


def _clear(folder: Path) -> None:
    """No table or figure of an earlier report may pass for this one's."""
    _write_page(folder / "report.html", f"<meta {_MARK}>This report was interrupted.")
    for part in ("tables", "figures"):
        (folder / part).mkdir(exist_ok=True)
    for name in (*_TABLES, "probes"):
        for suffix in ("csv", "md", "tex"):
            (folder / "tables" / f"{name}.{suffix}").unlink(missing_ok=True)
    for name in FIGURES:
        for suffix in ("png", "pdf"):
            (folder / "figures" / f"{name}.{suffix}").unlink(missing_ok=True)


def _save_figures(analysis: Estimates, folder: Path) -> list[dict[str, Any]]:
    saved = []
    for name, plot in FIGURES.items():
        if figure := draw(analysis, name):
            with styled():
                figure.savefig(folder / f"{name}.png")
                figure.set_layout_engine("none")  # Solving the layout again is most of the cost.
                figure.savefig(folder / f"{name}.pdf")
            image = base64.b64encode((folder / f"{name}.png").read_bytes()).decode()
            saved.append(
                plot._asdict() | {"image": image, "width": round(100 * figure.get_figwidth())}
            )
    return saved
