"""Everything that can be said about one outcome of a study, as DataFrames."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, get_args

import pandas as pd

from ablate_base.spelling import format_bytes
from analysis.errors import AnalysisError, unknown
from analysis.lengths import show_length
from analysis.results import Results
from analysis.sources import load
from analysis.statistics.factorial import Factorial
from analysis.statistics.noise import adjusted
from analysis.statistics.outcome import Outcome, Selection, candidates, select
from analysis.statistics.pareto import pareto_table
from analysis.statistics.power import seeds_needed
from analysis.statistics.regression import fit
from analysis.statistics.signals import predictiveness, ranking, signal_points

Part = Literal["length", "category", "task"]


class Estimates:
    def __init__(
        self,
        results: Results | str | Path,
        *,
        metric: str | None = None,
        factors: str | Sequence[str] = (),
        where: Mapping[str, Any] | None = None,
        slice: Mapping[str, Any] | None = None,
        formula: str | None = None,
        stage: str | None = None,
        length: int | str | None = None,
        category: str | None = None,
        task: str | None = None,
    ) -> None:
        metric = metric or _response_of(formula)
        if isinstance(factors, str):
            factors = [name.strip() for name in factors.split(",") if name.strip()]
        if not isinstance(results, Results):
            results = load(results, factors, metric)
        results = results.where(where) if where else results
        results = results.sliced(slice) if slice else results
        self.results, self.formula = results, formula or results.default_formula
        selection = Selection(metric, stage, length, category, task)
        self.outcome = select(results, selection)
        named = dict.fromkeys(map(results.find_factor, factors)) or results.design
        self.factors = [name for name in named if name in results.varied]
        self.factorial = Factorial(self.outcome, self.factors)

    @property
    def seeds(self) -> int:
        """In the fullest cell. Without a seed column there are none."""
        seeds = self.results.runs["seed"].loc[self.outcome.values.index]
        return int(seeds.groupby(self.factorial.cell_of_run).nunique().max())

    @cached_property
    def cells(self) -> pd.DataFrame:
        """Cell means, adjusted for any missing seed, with 95% intervals."""
        return self.factorial.means(self.factors)

    @cached_property
    def effects(self) -> pd.DataFrame:
        """Main effects and interactions, or the formula's coefficients."""
        return self._effects(self.factorial)

    def _effects(self, factorial: Factorial) -> pd.DataFrame:
        return fit(factorial, self.formula) if self.formula else factorial.effects()

    @cached_property
    def conditional(self) -> pd.DataFrame:
        """The effect of each factor at each level of another."""
        return self.factorial.conditional()

    def effects_by(self, part: Part) -> pd.DataFrame:
        """The effects for each length, category or task. The adjustment covers the whole table."""
        if part not in get_args(Part):
            raise unknown("way to split effects by", part, get_args(Part))
        tables = {
            name: self._effects(Factorial(outcome, self.factors)).assign(p_adjusted=float("nan"))
            for name, outcome in self._outcomes(self.outcome.selection, part)
        }
        return (
            adjusted(pd.concat(tables, names=[part]).reset_index(0)) if tables else pd.DataFrame()
        )

    def _outcomes(self, selection: Selection, part: str) -> Iterator[tuple[Any, Outcome]]:
        rows = candidates(self.results, selection)[0] if part == "length" else self.outcome.rows
        names: Any = rows[part].dropna().unique().tolist()
        if part == "length":
            names.sort()
        for name in names:
            with suppress(AnalysisError):  # No run has all of this part.
                yield name, select(self.results, replace(selection, **{part: name}))

    @cached_property
    def outcomes_by_length(self) -> dict[tuple[str, int], Outcome]:
        """The same metric at every length, after each stage that has it."""
        outcomes = {}
        for stage in self.results.scores["stage"].unique():
            with suppress(AnalysisError):
                for length, outcome in self._outcomes(
                    replace(self.outcome.selection, stage=stage), "length"
                ):
                    if outcome.metric == self.outcome.metric:
                        outcomes[stage, length] = outcome
        return outcomes

    @cached_property
    def by_length(self) -> pd.DataFrame:
        """Cell means by stage and length."""
        tables = {
            key: Factorial(each, self.factors).means(self.factors)
            for key, each in self.outcomes_by_length.items()
        }
        return (
            pd.concat(tables, names=["stage", "length"]).reset_index([0, 1]).reset_index(drop=True)
            if tables
            else pd.DataFrame()
        )

    @cached_property
    def overview(self) -> pd.DataFrame:
        """`cells`, with the means of the other stages and lengths beside them."""
        table = self.cells[self.factors].copy()
        own = {(stage, self.outcome.selection.length) for stage in self.outcome.rows["stage"]}
        for (stage, length), outcome in self.outcomes_by_length.items():
            if {(stage, length)} != own:
                is_only_stage = stage == "final" or self.outcome.is_untrained
                name = f"{'' if is_only_stage else stage} {show_length(length)}".strip()
                name += "*" * outcome.is_beyond_training
                rows = self.by_length[
                    (self.by_length["stage"] == stage) & (self.by_length["length"] == length)
                ]
                table[name] = rows["mean"].to_numpy()
        return table.join(self.cells.drop(columns=self.factors))

    def seeds_needed(self, size: float | None = None, power: float = 0.8) -> pd.DataFrame:
        """The seeds that would resolve each effect, if it were of `size` or of its estimate."""
        if self.seeds < 2 or self.outcome.is_untrained:
            return pd.DataFrame()
        return seeds_needed(self.effects, self.seeds, size, power)

    @cached_property
    def signal_points(self) -> pd.DataFrame:
        return signal_points(self.outcome)

    @cached_property
    def signals(self) -> pd.DataFrame:
        """How well each cheap signal predicts the outcome."""
        return predictiveness(self.signal_points)

    @cached_property
    def ranking(self) -> pd.DataFrame:
        """Whether the order after an early extension holds after later ones."""
        return ranking(self.factorial)

    @cached_property
    def pareto(self) -> pd.DataFrame:
        """Cells by KV-cache size, with the Pareto front marked."""
        return pareto_table(self.factorial)

    def best_within(self, cache_bytes: float) -> pd.Series:
        """The best cell whose cache, for one sequence of the outcome's length, fits."""
        if self.pareto.empty:
            raise AnalysisError("the cells do not differ in cache size; vary model.kv_heads, say")
        fitting = self.pareto[
            self.pareto["on_front"] & (self.pareto["kv_cache_bytes"] <= cache_bytes)
        ]
        if fitting.empty:
            smallest = format_bytes(self.pareto["kv_cache_bytes"].min())
            raise AnalysisError(f"no cell's cache fits; the smallest takes {smallest}")
        return fitting.iloc[-1]


def _response_of(formula: str | None) -> str | None:
    """The left side of a formula names the metric."""
    response = (formula or "").rpartition("~")[0].strip()
    return response if response not in ("", "value") else None
