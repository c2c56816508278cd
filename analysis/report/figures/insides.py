"""Figures that help to explain an effect: training, loss by position and attention."""

from typing import Any

import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from analysis.estimates import Estimates
from analysis.report.figures.canvas import add_legend, by_cell, length_axis, panels

_PROBES = ["sink_mass", "local_mass", "needle_mass", "entropy"]


def _plot_means(
    analysis: Estimates, axes: Any, table: pd.DataFrame, x: str, y: str, **changes: object
) -> None:
    for rows, style in by_cell(analysis, table):
        axes.plot(rows.groupby(x)[y].mean(), **style | changes)


def curves(analysis: Estimates) -> Figure | None:
    if (table := analysis.results.curves).empty:
        return None
    stages = dict(iter(table.groupby("stage", sort=False)))
    figure, grid = panels(len(stages), 2, (3.3 if len(stages) > 1 else 5.5, 3))
    for axes, (stage, rows) in zip(grid, stages.items(), strict=True):
        _plot_means(
            analysis,
            axes,
            rows,
            "tokens",
            "loss",
            marker="." if rows["step"].nunique() < 20 else "",
            linewidth=0.9,
        )
        axes.set(title=stage, xlabel="Tokens", ylabel="Loss")
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        axes.locator_params("x", nbins=5)
    return add_legend(figure)


def positions(analysis: Estimates) -> Figure | None:
    scores = analysis.results.scores
    rows = scores[
        scores["metric"].str.fullmatch(r"loss@\d+")
        & scores["eval"].isin(analysis.outcome.rows["eval"])
    ]
    if rows.empty:
        return None
    rows = rows[rows["length"] == rows["length"].max()]
    rows = rows.assign(position=rows["metric"].str.removeprefix("loss@").astype(int))
    figure, [axes] = panels(1, size=(5.5, 3.2))
    _plot_means(analysis, axes, rows, "position", "value")
    length_axis(axes, rows["position"])
    axes.set(xlabel="Position", ylabel="Loss")
    return add_legend(figure)


def probes(analysis: Estimates) -> Figure | None:
    table = analysis.results.probes
    if table.empty:
        return None
    table = table[table["stage"].isin(analysis.outcome.rows["stage"])]
    names = [name for name in _PROBES if table[name].notna().any()]
    if not names:
        return None
    figure, grid = panels(len(names), 2, (3.2, 2.4))
    for axes, name in zip(grid, names, strict=True):
        _plot_means(analysis, axes, table, "layer", name)
        axes.set(xlabel="Layer", ylabel=name.replace("_", " "))
        axes.locator_params("x", integer=True)
    return add_legend(figure)
