"""What the figures share: a grid of panels, and one look for each cell."""

import io
import math
import textwrap
from collections.abc import Iterator
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from analysis.estimates import Estimates
from analysis.lengths import show_length

# Okabe and Ito's colours, which colour-blind readers can tell apart.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#999999")
MARKERS = "osD^vP"
MOST_NAMED_CELLS = 24
_DASHES = ("-", "--", ":")


class _Figure(Figure):
    def _repr_png_(self) -> bytes:
        """Shows in a notebook, without pyplot's global state."""
        self.savefig(buffer := io.BytesIO(), format="png", dpi=110)
        return buffer.getvalue()


def panels(
    count: int, columns: int = 3, size: tuple[float, float] = (3.3, 2.7), **sharing: Any
) -> tuple[Figure, list[Any]]:
    columns = min(columns, count)
    rows = math.ceil(count / columns)
    figure = _Figure((size[0] * columns, size[1] * rows), layout="constrained")
    axes = list(figure.subplots(rows, columns, squeeze=False, **sharing).flat)
    for spare in axes[count:]:
        spare.remove()
    return figure, axes[:count]


def wrapped(text: object, width: int = 34) -> str:
    return textwrap.fill(str(text), width, max_lines=4, placeholder="...")


def length_axis(axes: Any, lengths: Any) -> None:
    lengths = sorted(set(lengths))
    axes.set_xscale("log", base=2)
    axes.set_xticks(lengths, [show_length(length) for length in lengths])
    axes.minorticks_off()


def by_cell(
    analysis: Estimates, table: pd.DataFrame
) -> Iterator[tuple[pd.DataFrame, dict[str, Any]]]:
    """Each cell's rows and line style. `table` has the factors' columns, or `run`."""
    results, factors = analysis.results, analysis.factors
    if not set(factors) <= set(table):
        table = table.join(results.design[factors], on="run")
    groups = dict(iter(table.groupby(factors, observed=True))) if factors else {(): table}
    for index, (_, cell) in enumerate(analysis.cells.astype(object).iterrows()):
        if (rows := groups.get(tuple(cell[factors]))) is None:
            continue
        style = {
            "label": wrapped(results.label(cell, factors), 60),
            "linewidth": 1.3,
            "markersize": 4,
        }
        if len(analysis.cells) > MOST_NAMED_CELLS:
            index = results.levels(factors[0]).index(cell[factors[0]]) % MOST_NAMED_CELLS
            style |= {"label": results.label(cell, factors[:1]), "linewidth": 0.7, "alpha": 0.6}
        dashes, colour = divmod(index, len(COLOURS))
        yield (
            rows,
            style
            | {"color": COLOURS[colour], "linestyle": _DASHES[dashes], "marker": MARKERS[dashes]},
        )


def add_legend(figure: Figure) -> Figure:
    """To the right of the panels, which keep their size."""
    entries = {
        line.get_label(): line
        for axes in figure.axes
        for line in axes.lines
        if not str(line.get_label()).startswith("_child")
    }
    labels = list(map(str, entries))[:MOST_NAMED_CELLS]
    figure.legend(list(entries.values())[: len(labels)], labels, loc="outside right center")
    width, height = figure.get_size_inches()
    lines = [line for label in labels for line in label.splitlines()]
    figure.set_size_inches(
        width + 0.6 + 0.063 * max(map(len, lines), default=0), max(height, 0.2 * len(lines))
    )
    return figure
