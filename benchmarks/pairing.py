"""How many seeds pairing saves. The ratio is the unpaired variance of an effect over the paired."""

import numpy as np

from analysis import Analysis, load
from analysis.statistics.factorial import order_of
from benchmarks.measure import Options, Row, command_seconds

ROOT = "runs/pairing"
# Windowed cells only, since the others sit at the ceiling.
STUDY = (
    "quickstart",
    "model.window_ratio=0.75",
    "seed=range(6)",
    f"root={ROOT}",
    "wandb.mode=disabled",
)


def pairing(_: Options) -> list[Row]:
    command_seconds("ablate", "run", *STUDY)
    results = load(ROOT)
    return [
        _row(Analysis(results, metric=metric))
        for metric in ("score", "answer_log_likelihood", "validation_loss")
    ]


def _row(analysis: Analysis) -> Row:
    """Unpaired, each cell has seeds and items of its own, so the cells' variances add."""
    alone = [
        analysis.factorial.noise.estimate(
            np.atleast_2d(analysis.outcome.values.index.isin(runs) / len(runs))
        )["item_error"].fillna(0)[0]
        ** 2
        + analysis.outcome.values[runs].var() / len(runs)
        for runs in analysis.results.design.groupby(analysis.factors, observed=True).groups.values()
    ]
    effects = analysis.effects
    weights = 2.0 ** (effects["contrast"].map(order_of) - len(analysis.factors))
    paired, unpaired = (
        np.sqrt(variance.mean())
        for variance in (effects["std_error"] ** 2, weights**2 * sum(alone))
    )
    return {
        "case": f"pairing_{analysis.outcome.metric}",
        "ratio": (unpaired / paired) ** 2,
        "paired_error": paired,
        "unpaired_error": unpaired,
    }
