"""Quality against the size of the KV cache."""

import pandas as pd

from analysis.statistics.factorial import Factorial


def pareto_table(factorial: Factorial) -> pd.DataFrame:
    """Cells by cache size. One is on the front if no cache as small gives a better mean."""
    outcome, design = factorial.outcome, factorial.outcome.results.design
    sizes, factors = outcome.per_run["kv_cache_bytes"].dropna(), list(design)
    if sizes.nunique() < 2:
        return pd.DataFrame()
    sizes = (
        design.loc[sizes.index]
        .assign(kv_cache_bytes=sizes.astype("int64"))
        .drop_duplicates(factors)
    )
    table = factorial.means(factors).merge(sizes, on=factors)
    table["quality"] = -table["mean"] if outcome.is_lower_better else table["mean"]
    table = table.sort_values(
        ["kv_cache_bytes", "quality"], ascending=[True, False], ignore_index=True
    )
    quality = table.pop("quality")
    return table.assign(on_front=quality > quality.cummax().shift(fill_value=-float("inf")))
