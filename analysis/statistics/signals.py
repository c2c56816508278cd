"""Whether something cheap predicts the long-context score."""

from dataclasses import replace

import numpy as np
import pandas as pd
from scipy import stats

from analysis.lengths import show_length
from analysis.statistics.factorial import Factorial
from analysis.statistics.outcome import VALIDATION_LOSS, Outcome, select

EXTENSION_POINT = "extend.after"
MIN_POINTS = 4


def signal_points(outcome: Outcome) -> pd.DataFrame:
    """The outcome and each signal, for each cell. Seeds of a cell would predict each other."""
    results, scores = outcome.results, outcome.results.scores
    stages = list(scores["stage"].unique())
    scores = scores[
        scores["stage"].isin(stages[: max(map(stages.index, outcome.rows["stage"])) + 1])
    ]
    columns = {
        "outcome": outcome.values,
        "count of risky features": results.runs["risky_features"].astype(float),
    }
    if outcome.metric != VALIDATION_LOSS:
        for stage, rows in scores[scores["metric"] == VALIDATION_LOSS].groupby("stage", sort=False):
            columns[f"validation loss after {stage}"] = rows.groupby("run")["value"].mean()
    earlier = scores[scores["headline"] & ~scores["stage"].isin(outcome.rows["stage"])]
    for stage, rows in earlier.groupby("stage", sort=False):
        for length in rows["length"].dropna().unique():
            before = select(
                results,
                replace(
                    outcome.selection,
                    metric=None,
                    stage=stage,
                    length=length,
                    task=None,
                    category=None,
                ),
            )
            columns[f"score at {show_length(length)} after {stage}"] = before.values
    points = pd.DataFrame(columns).loc[outcome.values.index]
    if results.runs["seed"].isna().all() or not len(results.design.columns):
        return points
    design = results.design.loc[points.index]
    return points.groupby([design[name] for name in design], observed=True).mean()


def predictiveness(points: pd.DataFrame) -> pd.DataFrame:
    """A straight line for each signal. Leave-one-out R² below 0 is worse than the mean."""
    import statsmodels.api as sm

    rows = []
    for name in points.columns[1:]:
        pairs = points[["outcome", name]].dropna()
        if len(pairs) >= MIN_POINTS and pairs.nunique().min() > 1:
            line = sm.OLS(
                pairs["outcome"].to_numpy(), sm.add_constant(pairs[name].to_numpy())
            ).fit()
            leverage = line.get_influence().hat_matrix_diag
            press = (
                ((line.resid / (1 - leverage)) ** 2).sum() if leverage.max() < 1 - 1e-9 else np.nan
            )
            rows.append(
                (name, len(pairs), line.params[1], line.rsquared, 1 - press / line.centered_tss)
            )
    return pd.DataFrame(rows, columns=["signal", "points", "slope", "r2", "leave_one_out_r2"])


def ranking(factorial: Factorial) -> pd.DataFrame:
    """How the order of the architectures at each extension point agrees with that at the latest."""
    outcome, results = factorial.outcome, factorial.outcome.results
    others = [name for name in factorial.factors if name != EXTENSION_POINT]
    if EXTENSION_POINT not in factorial.factors or not others:
        return pd.DataFrame()
    means = (
        factorial.means(factorial.factors)
        .pivot(index=others, columns=EXTENSION_POINT, values="mean")
        .dropna()
    )
    points = results.design[EXTENSION_POINT]
    steps = (
        results.runs["pretrain_steps"]
        .astype(float)
        .fillna(pd.to_numeric(points.astype(str), errors="coerce"))
    )
    if len(means) < 2 or steps.isna().any():
        return pd.DataFrame()
    means = means[sorted(means, key=lambda point: steps[points == point].mean())]
    latest, best = means.iloc[:, -1], means.idxmin() if outcome.is_lower_better else means.idxmax()
    labels = means.index.to_frame()
    return pd.DataFrame(
        {
            EXTENSION_POINT: point,
            "kendall_tau": stats.kendalltau(column, latest).statistic,
            "spread": column.max() - column.min(),
            "best": results.label(labels.loc[best[point]], others),
        }
        for point, column in means.items()
    )
