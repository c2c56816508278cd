"""Seed noise, split by the stage that it enters at: pretraining, later training or scoring."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import linalg, sparse

Array = Any
TINY = 1e-9
# A light prior that cells are alike, without which two seeds would give a cell no usable interval.
_PRIOR_DEGREES = 2


def indicators(labels: Any) -> Any:
    """A row for each label, with a one in its group's column."""
    codes = pd.factorize(labels, use_na_sentinel=False)[0]
    shape = (len(codes), codes.max(initial=-1) + 1)
    return sparse.csr_array((np.ones(len(codes)), (np.arange(len(codes)), codes)), shape)


def within(cells: Any, columns: Array) -> Array:
    """The columns less their cell means."""
    return columns - cells @ (cells.T @ columns / cells.sum(0)[:, None])


@dataclass(frozen=True)
class _Stratum:
    residuals: Array
    run_degrees: Array
    """Each run's share of the degrees of freedom."""
    loads: Array
    """What each grouping's variance adds to the expected sum of squares."""

    def variance(self, scale: Array, weights: Array, cells: Any) -> tuple[Array, Array]:
        """Pooled, unless the cells that carry the weights are noisier than the rest."""
        degrees, is_seen = self.run_degrees.sum(), self.run_degrees > TINY
        pooled = self.residuals @ self.residuals / degrees
        by_run = is_seen * self.residuals**2 / np.maximum(self.run_degrees, TINY)
        shares = weights**2 / np.maximum((weights**2).sum(1, keepdims=True), TINY)
        by_cell = (shares * by_run) @ cells
        # A cell of one run shows no noise of its own, so it is taken to have the pooled.
        mean_square = np.maximum(pooled, by_cell.sum(1) + pooled * (shares @ ~is_seen))
        welch = (by_cell**2 / (self.run_degrees @ cells + _PRIOR_DEGREES)).sum(1)
        spread = np.maximum(mean_square**2 / degrees, welch)
        return scale * degrees * mean_square, (scale * degrees) ** 2 * spread


class Strata:
    """Henderson's third method, over groupings of the runs that are nested, the coarsest first."""

    def __init__(self, values: Array, cells: Any, blocks: Array, groupings: Sequence[Any]) -> None:
        groups = list({each.shape[1]: each for each in map(indicators, groupings)}.values())
        self._cells, self._groups, self.seen = cells, groups, []
        basis, residuals = _orthonormal(within(cells, blocks)), within(cells, values[:, None])[:, 0]
        residuals = residuals - basis @ (basis.T @ residuals)
        for group in groups:
            if group.shape[1] < len(values):
                spread = within(cells, group.toarray())
                part = _orthonormal(spread - basis @ (basis.T @ spread))
                basis = np.hstack([basis, part])
                loads = [((each.T @ part) ** 2).sum() for each in groups]
                stratum = _Stratum(part @ (part.T @ residuals), (part**2).sum(1), loads)
            else:  # Each run is its own group, which takes all that is left.
                left = 1 - cells @ (1 / cells.sum(0)) - (basis**2).sum(1)
                stratum = _Stratum(residuals, left, [left.sum() * (g is group) for g in groups])
            residuals = residuals - stratum.residuals
            if round(stratum.run_degrees.sum()):
                self.seen.append(stratum)

    def variance(self, weights: Array) -> tuple[Array, Array]:
        """Of each row of weights on the runs, with the denominator of Satterthwaite's degrees."""
        if not self.seen:
            return np.full(len(weights), np.nan), np.full(len(weights), np.nan)
        expected = np.array([stratum.loads for stratum in self.seen])
        loads = np.stack([((weights @ group) ** 2).sum(1) for group in self._groups], 1)
        mix = loads @ np.linalg.pinv(expected)
        is_unseen = np.abs(mix @ expected - loads).sum(1) > 1e-6 * loads.sum(1) + TINY
        parts = zip(self.seen, np.maximum(mix, 0).T, strict=True)
        variance, spread = np.sum([s.variance(x, weights, self._cells) for s, x in parts], axis=0)
        return np.where(is_unseen, np.nan, variance), spread


def _orthonormal(columns: Array) -> Array:
    if not columns.size:
        return columns
    vectors, sizes, _ = linalg.svd(columns, full_matrices=False)
    return vectors[:, sizes > TINY**0.5]
