"""What a study found, in plain sentences."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from ablate_base.spelling import format_bytes
from analysis.estimates import Estimates
from analysis.report.tables import decimals_of, show_p
from analysis.statistics.factorial import NOT_ESTIMABLE, order_of
from analysis.statistics.noise import CONFIDENCE
from analysis.statistics.power import MAX_SEEDS

_MOST_SENTENCES = 5


def findings(analysis: Estimates) -> Iterator[str]:
    writer = _Writer(analysis)
    yield from writer.range()
    yield from writer.effects()
    yield from writer.shortcuts()


class _Writer:
    def __init__(self, analysis: Estimates) -> None:
        self._analysis, self._results = analysis, analysis.results
        self._decimals = decimals_of(analysis)

    def _number(self, value: float, sign: str = "") -> str:
        return f"{value:{sign}z.{self._decimals}f}"

    def range(self) -> Iterator[str]:
        analysis = self._analysis
        cells, title = (
            analysis.cells.dropna(subset="mean").sort_values("mean"),
            analysis.outcome.title,
        )
        if len(cells) == 1:
            yield f"The {title} is {self._number(cells['mean'].iloc[0])}."
            return
        low, high = (
            f"{self._number(row['mean'])} ({self._results.label(row, analysis.factors)})"
            for row in (cells.iloc[0], cells.iloc[-1])
        )
        yield (
            f"Over {len(cells)} cells and {len(analysis.outcome.values)} runs, {title} ranges "
            f"from {low} to {high}."
        )

    def effects(self) -> Iterator[str]:
        effects = self._analysis.effects
        effects = effects[effects["note"] != NOT_ESTIMABLE]
        effects = effects.loc[
            effects["estimate"].abs().sort_values(ascending=False, kind="stable").index
        ]
        is_real, orders = effects["p_adjusted"] < 1 - CONFIDENCE, effects["contrast"].map(order_of)
        shown = effects[is_real].head(_MOST_SENTENCES)
        for order in (1, 2):
            if not is_real[orders == order].any():
                shown = pd.concat([shown, effects[orders == order].head(1)])
        for index, row in shown.iterrows():
            yield f"{self._statement(index, row)} {self._verdict(index, row)}"
        rest = effects.drop(shown.index)
        if more := int((rest["p_adjusted"] < 1 - CONFIDENCE).sum()):
            yield f"{more} more effects are larger than the noise; the table has them."
        elif len(rest) and rest["p_adjusted"].notna().all():
            yield f"No other effect, of {len(rest)}, can be told from the noise."

    def _statement(self, index: Any, row: pd.Series) -> str:
        analysis, short = self._analysis, self._results.short_names
        estimate = self._number(row["estimate"], "+")
        if analysis.formula or order_of(row["contrast"]) > 2:
            term = self._results.short_term(row["term"])
            kind = "coefficient" if analysis.formula else "three-way interaction"
            return f"The {kind} of {term}, {row['contrast']}, is {estimate}."
        (factor, (to, reference)), *given = list(analysis.factorial.terms())[index].items()
        change = f"Changing {short[factor]} from {reference} to {to}"
        if not given:
            return f"{change} moves the {analysis.outcome.metric} by {estimate} on average."
        [(other, (other_to, other_reference))] = given
        apart = analysis.factorial.effect_at(factor, to, other, other_to)
        first, second = (self._number(effect, "+") for effect in apart)
        return (
            f"{change} moves the {analysis.outcome.metric} by {first} with {short[other]}="
            f"{other_reference} and by {second} with {short[other]}={other_to}: an interaction of "
            f"{estimate}."
        )

    def _verdict(self, index: Any, row: pd.Series) -> str:
        if pd.isna(row["p_adjusted"]):
            return "Whether that is more than noise is unknown."
        interval = f"{self._number(row['ci_low'], '+')} to {self._number(row['ci_high'], '+')}"
        evidence = f"(95% interval {interval}, adjusted p {show_p(row['p_adjusted'])})"
        if row["p_adjusted"] < 1 - CONFIDENCE:
            return f"That is larger than the noise {evidence}."
        seeds = self._analysis.seeds_needed()
        if index not in seeds.index:
            return f"That cannot be told from noise {evidence}."
        needed = seeds.loc[index, "seeds_needed"]
        advice = (
            f"even {MAX_SEEDS:,} seeds would not, on these items,"
            if pd.isna(needed)
            else f"about {needed} seeds would"
        )
        return (
            f"That cannot be told from noise {evidence}; {advice} resolve an effect of this size."
        )

    def shortcuts(self) -> Iterator[str]:
        analysis = self._analysis
        if len(signals := analysis.signals.dropna()):
            best = signals.loc[signals["leave_one_out_r2"].idxmax()]
            fit = f"leave-one-out R² {best['leave_one_out_r2']:.2f} on {best['points']} points"
            if best["leave_one_out_r2"] > 0:
                yield f"The cheap signal that predicts it best is the {best['signal']} ({fit})."
            else:
                yield f"No cheap signal predicts it better than the mean does (at best, {fit})."
        if len(ranking := analysis.ranking.dropna()) > 1:
            (point, tau, _, best), latest = ranking.iloc[0], ranking.iloc[-1]
            yield (
                f"The order of the cells when extended at {point} of pretraining agrees with that "
                f"at {latest.iloc[0]} by Kendall's tau {tau:.2f}, and the best cell is "
                f"{'the same' if best == latest['best'] else 'another'}."
            )
        if len(pareto := analysis.pareto):
            front = [
                f"{format_bytes(row['kv_cache_bytes'])}, {self._number(row['mean'])} "
                f"({self._results.label(row, self._results.varied)})"
                for _, row in pareto[pareto["on_front"]].tail(_MOST_SENTENCES).iterrows()
            ]
            yield (
                f"The {'lowest' if analysis.outcome.is_lower_better else 'highest'} means for a "
                f"cache budget, some perhaps by chance: {'; '.join(front)}."
            )
