"""The uncertainty of any weighted sum of runs. docs/analysis.md derives it."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy import linalg, sparse, stats
from scipy.sparse.csgraph import connected_components

from analysis.outcome import Outcome

Array = Any
CONFIDENCE = 0.95
_TINY = 1e-9


def _indicators(labels: Any) -> Any:
    """Runs by groups."""
    codes = pd.factorize(labels, use_na_sentinel=False)[0]
    return sparse.csr_array((np.ones(len(codes)), (np.arange(len(codes)), codes)))


class Noise:
    """Cells are fixed and seeds are blocks. What is left varies by pretraining, weights and run."""

    def __init__(self, outcome: Outcome, cell_of_run: Array) -> None:
        runs = outcome.results.runs.loc[outcome.values.index]
        self._outcome, self._values = outcome, outcome.values.to_numpy()
        self._cells, seeds = _indicators(cell_of_run), _indicators(runs["seed"])
        self._sizes = self._cells.sum(0)
        # Blocks that share no cell would absorb part of the difference between cells.
        linked = connected_components(seeds.T @ self._cells @ self._cells.T @ seeds)[0] == 1
        self.is_paired = bool(linked and seeds.shape[1] > 1)
        self._seeds = seeds
        self._blocks = seeds.toarray() if self.is_paired else np.zeros((len(runs), 0))
        self._within_blocks = self._within_cells(self._blocks)
        nested = [runs["origin"], outcome.per_run["weights"], outcome.per_run["eval"]]
        # What never varies within a cell, such as a given checkpoint, is part of the cell.
        groupings = [each for each in nested if each.groupby(cell_of_run).nunique().max() > 1]
        if self.is_paired:  # And a pretraining that all of a seed's cells share is the block.
            groupings = [
                each for each in groupings if each.groupby(runs["seed"]).nunique().max() > 1
            ]
        self._strata(groupings or [runs.index])

    @cached_property
    def _block_weights(self) -> Array:
        return linalg.pinv(self._within_blocks, atol=_TINY, rtol=0)

    @property
    def is_known(self) -> bool:
        """False with one seed."""
        return len(self._degrees) > 0

    def _within_cells(self, columns: Array) -> Array:
        return columns - self._cells @ (self._cells.T @ columns / self._sizes[:, None])

    def cell_weights(self, contrasts: Array) -> Array:
        """Least-squares weights on the runs, for rows of weights on the cell means."""
        weights = (self._cells @ (contrasts / self._sizes).T).T
        if not self.is_paired:
            return weights
        imbalance = weights @ self._blocks - weights.sum(1, keepdims=True) / self._blocks.shape[1]
        return weights - imbalance @ self._block_weights

    def _strata(self, groupings: Sequence[Any]) -> None:
        """Split the residuals by nested groupings (Henderson's third method)."""
        groups = list({each.shape[1]: each for each in map(_indicators, groupings)}.values())
        basis = _orthonormal(self._within_blocks)
        residuals = self._within_cells(self._values[:, None])[:, 0]
        residuals = residuals - basis @ (basis.T @ residuals)
        self._groups, squares, degrees, parts = [], [], [], []
        for group in groups:
            part = None
            if group.shape[1] < len(residuals):
                spread = self._within_cells(group.toarray())
                part = _orthonormal(spread - basis @ (basis.T @ spread))
                basis, explained = np.hstack([basis, part]), part @ (part.T @ residuals)
                degree = part.shape[1]
            else:  # Each run is its own group, which takes all that is left.
                degree, explained = len(residuals) - len(self._sizes) - basis.shape[1], residuals
            residuals = residuals - explained
            self._groups.append(group)
            squares.append(explained @ explained)
            degrees.append(degree)
            parts.append(part)
        # Row k holds what each group's variance adds to the expectation of squares[k].
        expected = np.array(
            [
                [
                    ((g.T @ part) ** 2).sum() if part is not None else degree * (g is groups[-1])
                    for g in groups
                ]
                for part, degree in zip(parts, degrees, strict=True)
            ]
        )
        is_seen = np.array(degrees) > 0
        self._squares, self._degrees = np.array(squares)[is_seen], np.array(degrees)[is_seen]
        self._expected = expected[is_seen]

    def _seed_variance(self, weights: Array) -> tuple[Array, Array]:
        """The variance, and the denominator of Satterthwaite's degrees of freedom."""
        if not self.is_known:
            return np.full(len(weights), np.nan), np.full(len(weights), np.nan)
        loads = np.stack([((weights @ group) ** 2).sum(1) for group in self._groups], 1)
        mix = loads @ np.linalg.pinv(self._expected)
        terms = np.maximum(mix, 0) * self._squares
        is_unseen = np.abs(mix @ self._expected - loads).sum(1) > 1e-6 * loads.sum(1) + _TINY
        return np.where(is_unseen, np.nan, terms.sum(1)), (terms**2 / self._degrees).sum(1)

    def _block_variance(self, weights: Array) -> tuple[Array, Array]:
        """What a seed adds to all its cells. It cancels in a difference, but not in a mean."""
        if not (self.is_paired and self.is_known):
            return np.zeros(len(weights)), np.zeros(len(weights))
        seeds = len(self._block_weights)
        noise = np.nansum(self._seed_variance(self._block_weights)[0])
        spread = max(((self._block_weights @ self._values) ** 2).sum() - noise, 0) / (seeds - 1)
        variance = weights.sum(1) ** 2 * spread / seeds
        return variance, variance**2 / (seeds - 1)

    def _item_variance(self, weights: Array) -> tuple[Array, Array]:
        """What every seed shares of the item noise. The rest is in the seed variance already."""
        influence, seeds = self._outcome.influence, self._seeds.T.toarray().astype(bool)
        variance = ((weights @ influence) ** 2).sum(1)
        if len(seeds) > 1:
            own = sum(((weights[:, runs] @ influence[runs]) ** 2).sum(1) for runs in seeds)
            variance = np.maximum(variance - own, 0) * len(seeds) / (len(seeds) - 1)
        return variance, variance**2 / max(influence.shape[1] - 1, 1)

    def estimate(self, weights: Array) -> pd.DataFrame:
        """A row for each row of weights on the runs. A row of NaN cannot be estimated."""
        seed, seed_spread = np.add(self._seed_variance(weights), self._block_variance(weights))
        item, item_spread = self._item_variance(weights)
        with np.errstate(divide="ignore", invalid="ignore"):
            degrees = (seed + item) ** 2 / (seed_spread + item_spread)
        table = intervals(weights @ self._values, np.sqrt(seed + item), degrees)
        has_items = self._outcome.influence.shape[1] > 0
        return table.assign(
            seed_error=np.sqrt(seed), item_error=np.sqrt(item) if has_items else np.nan
        )


def _orthonormal(columns: Array) -> Array:
    if not columns.size:
        return columns
    vectors, sizes, _ = linalg.svd(columns, full_matrices=False)
    return vectors[:, sizes > _TINY**0.5]


def intervals(estimate: Array, error: Array, degrees: Array) -> pd.DataFrame:
    estimate = np.round(estimate, 11) + 0.0
    # Runs that agree exactly, as at a floor, say nothing about the noise.
    error = np.where(error > _TINY, error, np.nan)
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
