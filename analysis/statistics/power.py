"""How many seeds would resolve an effect."""

import numpy as np
import pandas as pd
from scipy import stats

from analysis.statistics.noise import CONFIDENCE

MAX_SEEDS = 1000


def seeds_needed(
    effects: pd.DataFrame, seeds: int, size: float | None, power: float = 0.8
) -> pd.DataFrame:
    """For an effect of `size`, or of its estimated size. NaN where more seeds would not do.

    Seed variance falls with the number of seeds, and item variance stays. The test is at the
    strictest level that Holm's correction asks for.
    """
    table = effects[effects["std_error"].notna() & effects["seed_error"].notna()]
    sizes = table["estimate"].abs().to_numpy() if size is None else np.full(len(table), abs(size))
    counts = np.unique(np.geomspace(2, MAX_SEEDS, 300).round())
    seed = table[["seed_error"]].to_numpy() ** 2 * seeds / counts
    item = table[["item_error"]].fillna(0).to_numpy() ** 2
    degrees = table[["df"]].to_numpy() * (counts - 1) / max(seeds - 1, 1)
    critical = stats.t.isf((1 - CONFIDENCE) / 2 / max(len(table), 1), degrees)
    is_enough = stats.nct.sf(critical, degrees, sizes[:, None] / np.sqrt(seed + item)) >= power
    needed = np.where(is_enough.any(1), counts[is_enough.argmax(1)], np.nan)
    return table[["term", "contrast"]].assign(
        size=sizes,
        seeds_needed=pd.array(needed, "Int64"),
        more_seeds=pd.array(np.maximum(needed - seeds, 0), "Int64"),
    )
