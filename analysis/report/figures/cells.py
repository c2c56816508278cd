"""Figures of each cell's scores."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, LogLocator

from analysis.estimates import Estimates
from analysis.lengths import show_length
from analysis.report.figures.canvas import (
    MOST_NAMED_CELLS,
    add_legend,
    by_cell,
    length_axis,
    panels,
    wrapped,
)

_DEPTH_BINS = 5
_FITTING_ROUNDS = 100


def lengths(analysis: Estimates) -> Figure | None:
    table = analysis.by_length
    if table.empty or table["length"].nunique() < 2:
        return None
    stages = dict(iter(table.groupby("stage", sort=False)))
    figure, grid = panels(len(stages), size=(3.2 if len(stages) > 1 else 5.5, 3.2), sharey=True)
    for axes, (stage, rows) in zip(grid, stages.items(), strict=True):
        beyond = [
            n
            for (s, n), each in analysis.outcomes_by_length.items()
            if s == stage and each.is_beyond_training
        ]
        for cell, style in by_cell(analysis, rows):
            axes.plot(cell["length"], cell["mean"], **style)
            hollow = cell[cell["length"].isin(beyond)]
            axes.plot(
                hollow["length"],
                hollow["mean"],
                **style | {"linestyle": "", "label": None},
                markerfacecolor="white",
            )
        length_axis(axes, table["length"])
        axes.set(xlabel="Length in tokens", title="" if stage == "final" else f"After {stage}")
    figure.supylabel(analysis.outcome.metric, fontsize=9)
    return add_legend(figure)


def depth_means(analysis: Estimates) -> pd.DataFrame:
    """By run, length and depth. It allows for tasks, of which depths hold different mixes."""
    stages, place = set(analysis.outcome.rows["stage"]), ["run", "length"]
    parts = [
        outcome.items.dropna(subset="depth")[[*place, "task", "metric", "depth", "value"]]
        for (stage, _), outcome in analysis.outcomes_by_length.items()
        if stage in stages and len(outcome.items)
    ]
    if not sum(map(len, parts)):
        return pd.DataFrame()
    items = pd.concat(parts, ignore_index=True)
    items["depth"] = (items["depth"] * _DEPTH_BINS).round() / _DEPTH_BINS
    keys = [*place, "task", "metric", "depth"]
    table = items.groupby(keys, observed=True, as_index=False)["value"].mean()
    by_depth, by_task = table.groupby([*place, "depth"]), table.groupby(keys[:-1], observed=True)
    values, depth, task = table["value"].to_numpy(), by_depth.ngroup(), by_task.ngroup()
    # Least squares for depth + task, in turn. Depth goes first, and keeps what both could explain.
    offsets = np.zeros(by_task.ngroups)
    for _ in range(_FITTING_ROUNDS):
        means = np.bincount(depth, values - offsets[task]) / np.bincount(depth)
        offsets = np.bincount(task, values - means[depth]) / np.bincount(task)
    return by_depth.size().index.to_frame(index=False).assign(value=means)


def depths(analysis: Estimates) -> Figure | None:
    if (means := depth_means(analysis)).empty:
        return None
    cells = list(by_cell(analysis, means))
    shown = cells[:MOST_NAMED_CELLS]
    figure, grid = panels(len(shown), 4, (2.5, 2.5))
    low, high = (
        (0, 100) if analysis.outcome.is_score else (means["value"].min(), means["value"].max())
    )
    for axes, (rows, _) in zip(grid, shown, strict=True):
        table = rows.pivot_table("value", "depth", "length")
        image = axes.imshow(table, vmin=low, vmax=high, aspect="auto")
        axes.set_xticks(range(table.shape[1]), map(show_length, table.columns), fontsize=8)
        axes.set_yticks(range(len(table)), [f"{depth:.0%}" for depth in table.index], fontsize=8)
        axes.set_title(
            wrapped(analysis.results.label(rows.iloc[0], analysis.factors), 30), fontsize=8
        )
    figure.colorbar(image, ax=grid, label=analysis.outcome.metric, shrink=0.8, aspect=30)
    part = f" (the first {len(shown)} of {len(cells)} cells)" if len(shown) < len(cells) else ""
    figure.supxlabel(f"Length in tokens{part}", fontsize=9)
    figure.supylabel("Depth of the answer", fontsize=9)
    return figure


def pareto(analysis: Estimates) -> Figure | None:
    if (table := analysis.pareto).empty:
        return None
    figure, [axes] = panels(1, size=(5.8, 3.8))
    front = table[table["on_front"]]
    axes.step(front["kv_cache_bytes"], front["mean"], where="post", color="0.6", linewidth=1)
    for rows, style in by_cell(analysis, table):
        axes.plot(
            rows["kv_cache_bytes"], rows["mean"], **style | {"linestyle": "", "markersize": 6}
        )
        axes.vlines(
            rows["kv_cache_bytes"],
            rows["ci_low"],
            rows["ci_high"],
            style["color"],
            linewidth=0.8,
            alpha=0.5,
        )
    axes.set(xscale="log", xlabel="KV cache", ylabel=wrapped(analysis.outcome.title, 50))
    axes.xaxis.set(major_locator=LogLocator(subs=(1, 2, 5)), major_formatter=EngFormatter("B"))
    axes.minorticks_off()
    return add_legend(figure)
