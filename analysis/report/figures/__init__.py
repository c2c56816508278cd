"""The report's figures. Each returns None where the results hold nothing for it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

import matplotlib
from matplotlib.figure import Figure

from analysis.errors import unknown
from analysis.estimates import Estimates
from analysis.report.figures import cells, effects, insides

_STYLE = {
    "text.parse_math": False,  # A level may hold a dollar sign.
    "font.size": 9,
    "axes.titlesize": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "legend.fontsize": 8,
    "pdf.fonttype": 42,
    "savefig.dpi": 130,
}


class Plot(NamedTuple):
    draw: Callable[[Estimates], Figure | None]
    title: str
    caption: str


FIGURES = {
    "interactions": Plot(
        effects.interactions,
        "Interactions",
        "Parallel lines mean that two factors add up. Each panel averages over the settings of "
        "the other factors that all its points share. Bars are 95% intervals of each point's "
        "distance from its panel's mean, so what seeds and items add to all points is left out.",
    ),
    "forest": Plot(
        effects.forest,
        "Effects",
        "Estimates with 95% intervals. Filled points remain significant after Holm's correction.",
    ),
    "lengths": Plot(
        cells.lengths,
        "By length",
        "Cell means after each stage. Hollow points lie beyond the trained length.",
    ),
    "depths": Plot(
        cells.depths,
        "By length and depth",
        "Mean over the items whose answer lies at that depth, less the differences between tasks. "
        "0% is the start of the context.",
    ),
    "pareto": Plot(
        cells.pareto,
        "Quality against cache",
        "Cache of one sequence of this length. The line is the Pareto front of the means.",
    ),
    "signals": Plot(
        effects.signals,
        "Cheap signals",
        "Each point is a cell, or a run if there are no seeds. Leave-one-out R² below 0 is worse "
        "than guessing the mean.",
    ),
    "curves": Plot(
        insides.curves,
        "Training",
        "Training loss, averaged over seeds and over short spans of steps.",
    ),
    "positions": Plot(
        insides.positions,
        "Loss by position",
        "Each point covers the positions from half its value up to it.",
    ),
    "probes": Plot(
        insides.probes,
        "Attention",
        "Averaged over heads, prompts and seeds. Sink is the first visible tokens, "
        "local the nearest, and needle the answer's place. tables/probes.csv has each head.",
    ),
}


@contextmanager
def styled() -> Iterator[None]:
    with matplotlib.rc_context(_STYLE):  # type: ignore[arg-type]
        yield


def draw(analysis: Estimates, name: str) -> Figure | None:
    if name not in FIGURES:
        raise unknown("figure", name, FIGURES)
    with styled():
        return FIGURES[name].draw(analysis)
