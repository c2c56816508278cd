"""The uncertainty of any weighted sum of runs. docs/analysis.md derives it."""

from functools import cached_property

import numpy as np
import pandas as pd
from scipy import linalg, stats
from scipy.sparse.csgraph import connected_components

from analysis.statistics.outcome import Outcome
from analysis.statistics.strata import TINY, Array, Strata, indicators, within

CONFIDENCE = 0.95
_MOST_EXACT_CLUSTERS = 16


class Noise:
    """Cells are fixed and seeds are blocks. What is left varies by pretraining, weights and run."""

    def __init__(self, outcome: Outcome, cell_of_run: Array) -> None:
        runs = outcome.results.runs.loc[outcome.values.index]
        self._outcome, self._values = outcome, outcome.values.to_numpy()
        self._cells, seeds = indicators(cell_of_run), indicators(runs["seed"])
        self._sizes = self._cells.sum(0)
        # Blocks that share no cell would absorb part of the difference between cells.
        linked = connected_components(seeds.T @ self._cells @ self._cells.T @ seeds)[0] == 1
        self.is_paired = bool(linked and seeds.shape[1] > 1 and len(self._sizes) > 1)
        self._seeds = seeds
        self._blocks = seeds.toarray() if self.is_paired else np.zeros((len(runs), 0))
        nested = [runs["origin"], outcome.per_run["weights"], outcome.per_run["eval"]]
        # What never varies within a cell, such as a given checkpoint, is part of the cell.
        groupings = [each for each in nested if each.groupby(cell_of_run).nunique().max() > 1]
        if self.is_paired:  # And a pretraining that all of a seed's cells share is the block.
            groupings = [
                each for each in groupings if each.groupby(runs["seed"]).nunique().max() > 1
            ]
        self._strata = Strata(self._values, self._cells, self._blocks, groupings or [runs.index])

    @cached_property
    def _block_weights(self) -> Array:
        return linalg.pinv(within(self._cells, self._blocks), atol=TINY, rtol=0)

    @property
    def is_known(self) -> bool:
        """False with one seed."""
        return bool(self._strata.seen)

    def cell_weights(self, contrasts: Array) -> Array:
        """Least-squares weights on the runs, for rows of weights on the cell means."""
        weights = (self._cells @ (contrasts / self._sizes).T).T
        if not self.is_paired:
            return weights
        imbalance = weights @ self._blocks - weights.sum(1, keepdims=True) / self._blocks.shape[1]
        return weights - imbalance @ self._block_weights

    def _seed_variance(self, weights: Array) -> Array:
        """The variance, and the denominator of Satterthwaite's degrees of freedom."""
        if self._outcome.is_untrained:
            return np.zeros((2, len(weights)))
        return np.add(self._strata.variance(weights), self._block_variance(weights))

    def _block_variance(self, weights: Array) -> tuple[Array, Array]:
        """What a seed adds to all its cells. It cancels in a difference, but not in a mean."""
        if not (self.is_paired and self.is_known):
            return np.zeros(len(weights)), np.zeros(len(weights))
        seeds = len(self._block_weights)
        noise = np.nansum(self._strata.variance(self._block_weights)[0])
        spread = max(((self._block_weights @ self._values) ** 2).sum() - noise, 0) / (seeds - 1)
        variance = weights.sum(1) ** 2 * spread / seeds
        return variance, variance**2 / (seeds - 1)

    def _item_variance(self, weights: Array) -> tuple[Array, Array]:
        """What every seed shares of the item noise. The rest is in the seed variance already."""
        table, seeds = self._outcome.influence, self._seeds.T.toarray().astype(bool)
        influence, tasks = table.to_numpy(float), indicators(table.columns.get_level_values(0))
        by_task = (weights @ influence) ** 2 @ tasks
        if len(seeds) > 1 and not self._outcome.is_untrained:
            own = sum((weights[:, runs] @ influence[runs]) ** 2 for runs in seeds) @ tasks
            by_task = (by_task - own) * len(seeds) / (len(seeds) - 1)
        variance, parts = np.maximum(by_task.sum(1), 0), np.maximum(by_task, 0)
        # A task of few clusters leaves few degrees of freedom, however many the others have.
        shares = parts / np.maximum(parts.sum(1, keepdims=True), TINY**2)
        return variance, variance**2 * (shares**2 / np.maximum(tasks.sum(0) - 1, 1)).sum(1)

    def estimate(self, weights: Array) -> pd.DataFrame:
        """A row for each row of weights on the runs. A row of NaN cannot be estimated."""
        seed, seed_spread = self._seed_variance(weights)
        item, item_spread = self._item_variance(weights)
        with np.errstate(divide="ignore", invalid="ignore"):
            degrees = (seed + item) ** 2 / (seed_spread + item_spread)
        table = intervals(weights @ self._values, np.sqrt(seed + item), degrees)
        if self._outcome.is_untrained:
            exact = [
                _sign_flip_p(row) for row in weights @ self._outcome.contributions.to_numpy(float)
            ]
            table["p_value"] = np.fmax(table["p_value"], exact).where(table["std_error"].notna())
        has_items = self._outcome.influence.shape[1] > 0
        return table.assign(
            seed_error=np.sqrt(seed), item_error=np.sqrt(item) if has_items else np.nan
        )


def _sign_flip_p(differences: Array) -> float:
    """Exact, where so few clusters differ that the t test would be too bold. Else NaN."""
    differences, sums = differences[np.abs(differences) > TINY], np.zeros(1)
    if not 0 < len(differences) <= _MOST_EXACT_CLUSTERS:
        return np.nan
    for difference in differences:
        sums = np.concatenate([sums + difference, sums - difference])
    return float(np.mean(np.abs(sums) >= abs(differences.sum()) - TINY))


def intervals(estimate: Array, error: Array, degrees: Array) -> pd.DataFrame:
    estimate = np.round(estimate, 11) + 0.0
    # Runs that agree exactly, as at a floor, say nothing about the noise.
    error = np.where(error > TINY, error, np.nan)
    margin = stats.t.ppf((1 + CONFIDENCE) / 2, degrees) * error
    return pd.DataFrame(
        {
            "estimate": estimate,
            "std_error": error,
            "ci_low": estimate - margin,
            "ci_high": estimate + margin,
            "p_value": 2 * stats.t.sf(np.abs(estimate) / error, degrees),
            "p_adjusted": np.nan,
            "df": np.where(np.isnan(error), np.nan, degrees),
        }
    )


def adjusted(table: pd.DataFrame) -> pd.DataFrame:
    """Holm's correction. statsmodels' own runs the garbage collector, which can take seconds."""
    table = table.reset_index(drop=True)
    tested = table["p_value"].dropna().sort_values()
    return table.assign(p_adjusted=(tested * np.arange(len(tested), 0, -1)).cummax().clip(upper=1))
