"""Cell means, main effects, interactions and conditional effects, as contrasts of cells."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import combinations, permutations, product
from typing import Any

import numpy as np
import pandas as pd

from analysis.statistics.noise import Noise, adjusted
from analysis.statistics.outcome import Outcome
from analysis.statistics.strata import Array

MAX_CONTRASTS = 2000
NOT_ESTIMABLE = "not estimable"

Signs = Mapping[str, Mapping[Any, int]]
"""For some factors, the sign of each level that takes part."""


class Factorial:
    """Tables show `factors`, and average over the study's others."""

    def __init__(self, outcome: Outcome, factors: Sequence[str]) -> None:
        self.outcome, self.factors, self._results = outcome, list(factors), outcome.results
        design = self._results.design.loc[outcome.values.index]
        self._columns = list(design)
        run_cells = list(map(tuple, design.astype(object).to_numpy()))
        self._cells = {cell: index for index, cell in enumerate(dict.fromkeys(run_cells))}
        self.cell_of_run = np.array([self._cells[cell] for cell in run_cells])
        self.noise = Noise(outcome, self.cell_of_run)
        self._grouped: dict[tuple[str, ...], list[dict[tuple[Any, ...], int]]] = {}

    def _strata(
        self, factors: Sequence[str], corners: Iterable[tuple[Any, ...]] = ()
    ) -> list[dict[tuple[Any, ...], int]]:
        """For each setting of the other factors that has all these corners, its cells by corner."""
        if (term := tuple(factors)) not in self._grouped:
            own = [self._columns.index(name) for name in term]
            strata: dict[Any, dict[tuple[Any, ...], int]] = defaultdict(dict)
            for cell, index in self._cells.items():
                rest = tuple(level for place, level in enumerate(cell) if place not in own)
                strata[rest][tuple(cell[place] for place in own)] = index
            self._grouped[term] = list(strata.values())
        wanted = set(corners)
        return [stratum for stratum in self._grouped[term] if wanted <= stratum.keys()]

    def _contrast(self, signs: Signs, strata: list[dict[tuple[Any, ...], int]]) -> Array:
        row = np.zeros(len(self._cells))
        for corner in product(*signs.values()):
            sign = math.prod(
                levels[level] for levels, level in zip(signs.values(), corner, strict=True)
            )
            for stratum in strata:
                row[stratum.get(corner, 0)] += sign / len(strata) if corner in stratum else np.nan
        return row if strata else row + np.nan

    def _estimate(self, contrasts: list[Array]) -> pd.DataFrame:
        rows = np.reshape(contrasts, (len(contrasts), len(self._cells)))
        return self.noise.estimate(self.noise.cell_weights(rows))

    def _note(self, factors: Sequence[str], used: int) -> str:
        others = [name for name in self._columns if name not in factors]
        planned = math.prod(len(self._results.levels(name)) for name in others)
        if used == planned:
            return ""
        return f"from {used} of {planned} settings of the other factors" if used else NOT_ESTIMABLE

    def means(self, factors: Sequence[str]) -> pd.DataFrame:
        """Each planned combination, over the settings of the others that all scored ones share."""
        planned, contrasts = self._mean_contrasts(factors)
        table = self._estimate(contrasts).rename(columns={"estimate": "mean"})
        table = table[["mean", "ci_low", "ci_high"]]
        if self.outcome.is_score:
            table[["ci_low", "ci_high"]] = table[["ci_low", "ci_high"]].clip(0, 100)
        table["runs"] = (np.nan_to_num(contrasts)[:, self.cell_of_run] != 0).sum(1)
        return pd.concat([planned, table], axis=1)

    def margins(self, factors: Sequence[str]) -> pd.Series:
        """Half the interval of each of `means`, as a distance from their average."""
        contrasts = self._mean_contrasts(factors)[1]
        table = self._estimate(contrasts - np.nanmean(contrasts, 0))
        return table["ci_high"] - table["estimate"]

    def _mean_contrasts(self, factors: Sequence[str]) -> tuple[pd.DataFrame, Array]:
        planned = self._results.design[list(factors)].drop_duplicates().sort_values(list(factors))
        corners = list(map(tuple, planned.astype(object).to_numpy())) if factors else [()]
        scored = {corner for stratum in self._strata(factors) for corner in stratum}
        shared = self._strata(factors, scored)
        contrasts = [
            self._contrast(
                {n: {level: 1} for n, level in zip(factors, corner, strict=True)},
                shared or self._strata(factors, [corner]),
            )
            for corner in corners
        ]
        return planned.reset_index(drop=True).head(len(corners)), np.array(contrasts)

    @property
    def highest_order(self) -> int:
        """Three, unless the table would be too long to mean anything."""
        changes = [len(self._results.levels(name)) - 1 for name in self.factors]
        counts = np.cumsum(np.poly(-np.array(changes, float))[1:4]) if changes else np.zeros(0)
        return max(1, int((counts <= MAX_CONTRASTS).sum()))

    def _changes(self, factor: str) -> list[dict[Any, int]]:
        reference, *others = self._results.levels(factor)
        return [{level: 1, reference: -1} for level in others]

    def terms(self) -> Iterator[Signs]:
        for order in range(1, self.highest_order + 1):
            for term in combinations(self.factors, order):
                for changes in product(*map(self._changes, term)):
                    yield dict(zip(term, changes, strict=True))

    def effects(self) -> pd.DataFrame:
        """In the order of `terms`. A two-way estimate is the difference of differences."""
        names, contrasts, notes = [], [], []
        for signs in self.terms():
            strata = self._strata(list(signs), product(*signs.values()))
            names.append((":".join(signs), crossed([*map(_versus, signs.values())])))
            contrasts.append(self._contrast(signs, strata))
            notes.append(self._note(list(signs), len(strata)))
        table = pd.DataFrame(names, columns=["term", "contrast"]).join(self._estimate(contrasts))
        return adjusted(table.assign(note=notes))

    def effect_at(self, factor: str, level: Any, given: str, given_level: Any) -> list[float]:
        """The two effects whose difference is an interaction: at the reference, then the level."""
        change = {level: 1, self._results.levels(factor)[0]: -1}
        levels = [self._results.levels(given)[0], given_level]
        strata = self._strata([factor, given], product(change, levels))
        contrasts = [self._contrast({factor: change, given: {at: 1}}, strata) for at in levels]
        return list(self._estimate(contrasts)["estimate"])

    def conditional(self) -> pd.DataFrame:
        """The effect of each factor at each level of another, and what adding the two predicts."""
        names, contrasts, observed, additive = [], [], [], []
        pairs = permutations(self.factors, 2) if self.highest_order > 1 else ()
        for factor, given in pairs:
            levels = self._results.levels(given)
            for change, level in product(self._changes(factor), levels):
                (changed, _), pair = change, [factor, given]
                strata = self._strata(pair, product(change, levels))
                strata = strata or self._strata(pair, product(change, [level]))
                names.append(
                    (factor, _versus(change), given, str(level), self._note(pair, len(strata)))
                )
                contrasts.append(self._contrast({factor: change, given: {level: 1}}, strata))
                observed.append(self._contrast({factor: {changed: 1}, given: {level: 1}}, strata))
                alone = self._contrast({factor: change, given: {levels[0]: 1}}, strata)
                additive.append(observed[-1] - contrasts[-1] + alone)
        table = pd.DataFrame(names, columns=["factor", "contrast", "given", "level", "note"])
        table = table.join(self._estimate(contrasts))
        table["observed"] = self._estimate(observed)["estimate"]
        table["additive"] = self._estimate(additive)["estimate"]
        return adjusted(table.assign(note=table.pop("note")))


def crossed(contrasts: Sequence[str]) -> str:
    return (
        " x ".join(f"({each})" for each in contrasts) if len(contrasts) > 1 else "".join(contrasts)
    )


def order_of(contrast: str) -> int:
    """2 for a two-way interaction. A term's colons may be part of a factor's name."""
    return contrast.count(") x (") + 1


def _versus(change: Mapping[Any, int]) -> str:
    return " vs ".join(map(str, change))
