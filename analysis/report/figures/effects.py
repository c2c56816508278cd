"""Figures of effects."""

from itertools import combinations, cycle

import numpy as np
from matplotlib.figure import Figure

from analysis.estimates import Estimates
from analysis.report.figures.canvas import COLOURS, MARKERS, panels, wrapped
from analysis.statistics.noise import CONFIDENCE

_MOST_PANELS = 15
_MOST_EFFECTS = 40


def interactions(analysis: Estimates) -> Figure | None:
    results = analysis.results
    pairs = list(combinations(analysis.factors, min(2, len(analysis.factors))))[:_MOST_PANELS]
    if not analysis.factors:
        return None
    figure, grid = panels(len(pairs), size=(3.3, 2.9) if len(pairs) > 1 else (6, 3.4), sharey=True)
    for axes, pair in zip(grid, pairs, strict=True):
        across, *apart = sorted(pair, key=lambda name: -len(results.levels(name)))
        means, levels = analysis.factorial.means(pair), results.levels(across)
        means["margin"] = analysis.factorial.margins(pair)
        lines = list(means.groupby(apart[0], observed=True)) if apart else [("", means)]
        for place, ((level, rows), colour, marker) in enumerate(
            zip(lines, cycle(COLOURS), cycle(MARKERS))
        ):
            x = rows[across].cat.codes + 0.08 * (place / len(lines) - 0.5)
            axes.errorbar(
                x,
                rows["mean"],
                rows["margin"],
                color=colour,
                marker=marker,
                markersize=4,
                capsize=2,
                label=wrapped(level, 24),
            )
        axes.set_xticks(
            range(len(levels)),
            [wrapped(level, 14) for level in levels],
            rotation=30 * (len(levels) > 5),
        )
        axes.set(xlabel=wrapped(results.short_names[across]), xlim=(-0.35, len(levels) - 0.65))
        if apart:
            axes.legend(
                title=wrapped(results.short_names[apart[0]]),
                title_fontsize=8,
                ncols=min(3, len(lines)),
                loc="lower center",
                bbox_to_anchor=(0.5, 1),
            )
    figure.supylabel(wrapped(analysis.outcome.title, 40), fontsize=9)
    return figure


def forest(analysis: Estimates) -> Figure | None:
    effects = analysis.effects.dropna(subset="estimate")
    if effects.empty:
        return None
    shown = effects.loc[effects["estimate"].abs().nlargest(_MOST_EFFECTS).index].sort_index()
    figure, [axes] = panels(1, size=(9, 1 + 0.36 * len(shown)))
    places = np.arange(len(shown))
    axes.axvline(0, color="0.6", linewidth=0.8)
    axes.hlines(places, shown["ci_low"], shown["ci_high"], COLOURS[0])
    faces = np.where(shown["p_adjusted"] < 1 - CONFIDENCE, COLOURS[0], "white")
    axes.scatter(shown["estimate"], places, facecolors=faces, edgecolors=COLOURS[0], zorder=3)
    terms = shown["term"].map(analysis.results.short_term)
    axes.set_yticks(
        places,
        [
            f"{term[:70]}\n{contrast[:70]}"
            for term, contrast in zip(terms, shown["contrast"], strict=True)
        ],
        fontsize=8,
    )
    axes.set(xlabel=f"Effect on {analysis.outcome.title}", ylim=(len(shown) - 0.5, -0.5))
    if len(shown) < len(effects):
        axes.set_title(f"The {len(shown)} largest of {len(effects)} effects")
    return figure


def signals(analysis: Estimates) -> Figure | None:
    table, points = analysis.signals.head(_MOST_PANELS), analysis.signal_points
    if table.empty:
        return None
    figure, grid = panels(len(table), size=(3.3, 2.7) if len(table) > 1 else (5, 3.4), sharey=True)
    for axes, (_, row) in zip(grid, table.iterrows(), strict=True):
        pairs = points[[row["signal"], "outcome"]].dropna()
        axes.scatter(*pairs.to_numpy().T, s=14, color=COLOURS[0])
        axes.axline(tuple(pairs.mean()), slope=row["slope"], color="0.6", linewidth=0.8)
        axes.set(
            xlabel=row["signal"],
            title=f"R² {row['r2']:.2f}, leave-one-out {row['leave_one_out_r2']:.2f}",
        )
        axes.locator_params("x", nbins=5, integer=bool((pairs.iloc[:, 0] % 1 == 0).all()))
    figure.supylabel(wrapped(analysis.outcome.title, 40), fontsize=9)
    return figure
