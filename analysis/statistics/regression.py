"""Effects from a formula, for designs with empty cells or numeric predictors."""

import re
from typing import Any

import numpy as np
import pandas as pd

from analysis.errors import AnalysisError
from analysis.statistics.factorial import NOT_ESTIMABLE, Factorial, crossed
from analysis.statistics.noise import adjusted, intervals


def fit(factorial: Factorial, formula: str) -> pd.DataFrame:
    """Treatment coding: beside an interaction, a main effect holds at the reference."""
    import statsmodels.api as sm

    outcome, noise = factorial.outcome, factorial.noise
    matrix, terms = _design(factorial, formula)
    seeds = outcome.results.runs["seed"].loc[outcome.values.index]
    blocks = (
        pd.get_dummies(seeds, drop_first=True, dtype=float)
        if noise.is_paired
        else seeds.to_frame()[[]]
    )
    design = np.hstack([matrix, blocks.to_numpy(float)])
    # Scaled, so that a predictor in billions does not hide the others from the rank test.
    scale = np.maximum(np.abs(design).max(0), 1e-300)
    inverse = np.linalg.pinv(design / scale, rcond=1e-10)
    is_estimable = np.isclose((inverse @ (design / scale)).diagonal(), 1)[: len(terms)]
    weights = np.where(is_estimable[:, None], (inverse / scale[:, None])[: len(terms)], np.nan)
    if outcome.is_untrained or (noise.is_known and seeds.nunique() > 1):
        table = noise.estimate(weights)
    else:
        model = sm.OLS(outcome.values.to_numpy(), design / scale).fit()
        spread = np.sqrt(model.ssr / model.df_resid) if model.df_resid else np.nan
        errors = spread * np.linalg.norm(weights, axis=1)
        table = intervals(weights @ outcome.values.to_numpy(), errors, model.df_resid)
        table = table.assign(seed_error=np.nan, item_error=np.nan)
    table = terms.join(table).assign(note=np.where(is_estimable, "", NOT_ESTIMABLE))
    return adjusted(table[table["term"] != "Intercept"])


def _design(factorial: Factorial, formula: str) -> tuple[Any, pd.DataFrame]:
    import patsy

    data = _variables(factorial)
    # Dots in a name would read as attributes.
    aliases = {name: re.sub(r"\W", "_", name) for name in data if "." in name}
    right = formula.rpartition("~")[2]
    for name in sorted(aliases, key=len, reverse=True):
        right = re.sub(rf"(?<![\w.'\"]){re.escape(name)}(?![\w.])", aliases[name], right)
    variables = {**data, **{alias: data[name] for name, alias in aliases.items()}}
    environment = patsy.EvalEnvironment([{"np": np, "log": np.log, "log2": np.log2}])
    try:
        matrix = patsy.dmatrix(right, variables, eval_env=environment, NA_action="raise")
    except (patsy.PatsyError, SyntaxError) as error:
        raise AnalysisError(
            f"cannot use the formula ({str(error).splitlines()[0]}); it can name {', '.join(data)}"
        ) from None
    info, names = matrix.design_info, {alias: name for name, alias in aliases.items()}
    rows = []
    for term, columns in info.term_slices.items():
        name = ":".join(names.get(factor.name(), factor.name()) for factor in term.factors)
        rows += [
            (name or "Intercept", _contrast(column, term, info))
            for column in info.column_names[columns]
        ]
    return np.asarray(matrix), pd.DataFrame(rows, columns=["term", "contrast"])


def _variables(factorial: Factorial) -> dict[str, pd.Series]:
    """Factors are categories, but for a table's numeric columns of over two levels."""
    results, runs = factorial.outcome.results, factorial.outcome.values.index
    is_a_table = results.runs["origin"].isna().all()
    data = {name: column.loc[runs] for name, column in results.covariates.items()}
    if results.runs["risky_features"].notna().all():
        data["risky_features"] = results.runs["risky_features"].loc[runs]
    for name, column in results.design.loc[runs].items():
        levels = results.levels(name)
        is_numeric = is_a_table and len(levels) > 2 and not isinstance(levels[0], str)
        data[name] = data[results.short_names[name]] = (
            column.astype(float) if is_numeric else column
        )
    return data


def _contrast(column: str, term: Any, info: Any) -> str:
    parts = []
    for factor in term.factors:
        categories: Any = info.factor_infos[factor].categories or ()
        coded = [
            f"{c} vs {categories[0]}" for c in categories if f"{factor.name()}[T.{c}]" in column
        ]
        plain = [f"at {level}" for level in categories if f"{factor.name()}[{level}]" in column]
        parts.append(next(iter(coded + plain), column if categories else "per unit"))
    return crossed(parts)
