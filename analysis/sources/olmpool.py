"""OlmPool's 26 models: the figures of Tables 1 and 2 in Bertsch et al., arXiv 2608.10296."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import pandas as pd

from analysis.results import Results
from analysis.sources.spreadsheet import read_sheet
from analysis.sources.table import from_sheet

TABLE = Path(__file__).parents[1] / "data" / "olmpool.csv"
_FEATURES = ("swa", "gqa", "qk", "short")
_NOTES = (
    "The figures are those of Tables 1 and 2 in Bertsch et al., arXiv 2608.10296. swa: three "
    "windowed layers in four; gqa: under 32 KV heads; qk: any QK norm; short: 4K pretraining.",
    "The models are no planned factorial. Their sizes run from about 7.3B to 7.8B, and norm order, "
    "fp8 and initialisation vary along with these four features.",
    "The RULER scores of G_pre_8kv_4k_14k are left out: the paper repeats another model's there.",
)


def read_olmpool(factors: Sequence[str] = ()) -> Results:
    sheet = read_sheet(TABLE)
    sheet.loc[sheet["name"] == "G_pre_8kv_4k_14k", list(sheet.filter(like="ruler"))] = ""
    flags = {
        "swa": sheet["swa"] == "1",
        "gqa": sheet["kv_heads"] != "32",
        "qk": sheet["qk_norm"] != "none",
        "short": sheet["pretrain_ctx"] == "4096",
    }
    count = pd.DataFrame(flags).sum(axis=1)
    sheet = sheet.assign(
        **{name: flag.astype(int).astype(str) for name, flag in flags.items()},
        count=count.astype(str),
    )
    results = from_sheet(sheet, TABLE, factors or _FEATURES, "helmet")
    runs = results.runs.assign(risky_features=count.to_numpy())
    formula = None if factors else "swa*gqa + qk + short"
    return replace(
        results,
        name="OlmPool",
        runs=runs,
        notes=_NOTES,
        default_formula=formula,
        default_length=32_768,
    )
