"""What could make a number mislead. Nothing is dropped without a line here."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ablate_base.runs import size_mismatch
from analysis.estimates import Estimates
from analysis.lengths import show_length
from analysis.statistics.factorial import NOT_ESTIMABLE

FLOOR, CEILING = 10, 95
_NAMED = 3


def caveats(analysis: Estimates) -> Iterator[str]:
    yield from analysis.results.notes
    for check in (_absent_runs, _noise, _design, _scale, _prompts):
        yield from check(analysis)


def _some(names: Sequence[Any]) -> str:
    more = f"; and {len(names) - _NAMED} more" if len(names) > _NAMED else ""
    return "; ".join(map(str, names[:_NAMED])) + more


def _absent_runs(analysis: Estimates) -> Iterator[str]:
    results, outcome = analysis.results, analysis.outcome
    absent = results.runs.drop(outcome.values.index)
    causes = {
        "diverged, which may itself be an effect of the architecture": absent["state"]
        == "diverged",
        "were scored under another protocol than the rest": absent.index.isin(
            outcome.other_protocol
        ),
    }
    causes["lack this score"] = ~np.any(list(causes.values()), axis=0)
    for cause, applies in causes.items():
        names = [
            results.label(results.design.loc[run], list(results.design))
            + (f", seed {seed}" if seed is not None else "")
            for run, seed in absent["seed"][applies].items()
        ]
        if names:
            yield (
                f"Left out: {len(names)} of {len(results.runs)} runs that {cause} ({_some(names)})."
            )


def _noise(analysis: Estimates) -> Iterator[str]:
    noise, effects = analysis.factorial.noise, analysis.effects
    if effects.empty and analysis.outcome.is_untrained:
        return
    if analysis.formula:
        yield (
            f"The effects are the coefficients of {analysis.formula}, each at the reference levels."
        )
    if analysis.outcome.is_untrained and analysis.outcome.items.empty:
        yield "Nothing was trained, and this outcome has no item scores, so it has no intervals."
    elif analysis.outcome.is_untrained:
        yield (
            "Nothing was trained, so the intervals cover the choice of items alone. They compare "
            "these checkpoints, and not the recipes that made them."
        )
    elif analysis.formula and analysis.seeds < 2:
        yield (
            "Without repeated seeds, seed noise is unknown. The intervals come from what the "
            "formula leaves unexplained, and take the runs to be independent."
        )
    elif not noise.is_known:
        yield "With one seed, noise is unknown, so there are no intervals or p-values. Add a seed."
    elif not noise.is_paired and len(effects):
        yield (
            "The cells share no seeds, so the noise is the spread among runs of one cell, "
            "whatever its cause."
        )
    elif (effects["std_error"].isna() & effects["estimate"].notna()).any():
        yield "Some effects have no interval, since their runs show no variation to judge by."


def _design(analysis: Estimates) -> Iterator[str]:
    results, effects = analysis.results, analysis.effects
    if lost := list(effects["term"][effects["note"] == NOT_ESTIMABLE].unique()):
        advice = "" if analysis.formula else " A --formula with fewer terms can use every run."
        yield f"Not estimable, in whole or part, for lack of cells: {_some(lost)}.{advice}"
    if empty := int(analysis.cells["mean"].isna().sum()):
        yield f"{empty} of {len(analysis.cells)} cells have no score."
    if others := [name for name in results.varied if name not in analysis.factors]:
        yield f"The tables average over {', '.join(others)}."
    if analysis.factorial.highest_order < min(3, len(analysis.factors)) and not analysis.formula:
        yield "Higher interactions are too many to list; choose some factors with --factors."
    sizes = results.runs["parameters"].loc[analysis.outcome.values.index].dropna()
    if mismatch := size_mismatch(list(sizes)):
        yield mismatch


def _scale(analysis: Estimates) -> Iterator[str]:
    outcome, means = analysis.outcome, analysis.cells["mean"].dropna()
    if not outcome.is_score:
        return
    advice = (
        "which squeezes effects and can feign an interaction; see --metric answer_log_likelihood"
    )
    for edge, count in (
        (f"floor ({FLOOR} or less)", (means <= FLOOR).sum()),
        (f"ceiling ({CEILING} or more)", (means >= CEILING).sum()),
    ):
        if count:
            yield f"{count} of {len(means)} cells are near the {edge}, {advice}."
    tasks = outcome.rows.groupby("task", sort=False)["value"].agg(["min", "max"])
    for edge, stuck in (("floor", tasks["max"] <= FLOOR), ("ceiling", tasks["min"] >= CEILING)):
        if stuck.any() and not stuck.all():
            yield (
                f"Tasks at the {edge} in every run, which dilute the mean: "
                f"{_some(tasks.index[stuck])}."
            )


def _prompts(analysis: Estimates) -> Iterator[str]:
    rows = analysis.outcome.rows
    if (rows["task"] == "toy_recall").any():
        yield (
            "This is a toy: a tiny model on a made-up language. It says nothing about real models."
        )
    if beyond := rows["run"][rows["beyond_training"].eq(True)].nunique():
        length = show_length(rows["length"].iloc[0])
        yield f"{length} is beyond the trained length of {beyond} runs."
    most = rows.groupby("task", sort=False)[
        ["items", "truncated", "lost_answers", "unusable"]
    ].max()
    for column, what in (
        ("truncated", "Contexts were cut to fit"),
        ("lost_answers", "Cutting removed the answer"),
        ("unusable", "The judge gave no usable verdict, which scores 0,"),
    ):
        counts = [
            f"{row[column]:.0f} of {row['items']:.0f} in {task}"
            for task, row in most[most[column] > 0].iterrows()
        ]
        if counts:
            yield f"{what} for some items: {_some(counts)}."
    uneven = rows.groupby("task", sort=False)[["truncated", "lost_answers"]].nunique().gt(1)
    if tasks := list(uneven.index[uneven.any(axis=1)]):
        yield (
            f"The runs' tokenizers cut contexts differently in {_some(tasks)}, so part of an "
            "effect may come from what was cut; use a length at which nothing is."
        )
