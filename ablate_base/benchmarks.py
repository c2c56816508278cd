"""What HELMET, RULER and lm-eval mean by their names and numbers, for running and for reading."""

import math
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from ablate_base.errors import UsageError
from ablate_base.files import Json


class Listing(NamedTuple):
    """How a benchmark's task stands in our tables."""

    name: str
    category: str
    metrics: tuple[str, ...]
    """Those that the benchmark itself averages."""


_SUBSTRING, _ROUGE, _CITED = (
    ("substring_exact_match",),
    ("rougeL_f1",),
    ("citation_rec", "citation_prec"),
)
_RULER_IN_HELMET = ("niah_s_1", "niah_s_2", "niah_s_3", "niah_mk_1", "niah_mq", "cwe", "fwe", "vt")
# By a part of HELMET's `datasets` name. The first that fits counts.
_HELMET = {
    **{f"ruler_niah_{name}": ("recall", ("ruler_recall",)) for name in ("mk_2", "mk_3", "mv")},
    **{f"ruler_{name}": ("ruler", ("ruler_recall",)) for name in _RULER_IN_HELMET},
    **dict.fromkeys(("ruler_qa_1", "ruler_qa_2"), ("ruler", _SUBSTRING)),
    "json_kv": ("recall", _SUBSTRING),
    **dict.fromkeys(("nq", "triviaqa", "hotpotqa", "popqa"), ("rag", _SUBSTRING)),
    "msmarco": ("rerank", ("NDCG@10",)),
    **dict.fromkeys(
        ("trec_coarse", "trec_fine", "banking77", "clinic150", "nlu"), ("icl", ("exact_match",))
    ),
    **dict.fromkeys(("narrativeqa", "infbench_qa"), ("long_qa", _ROUGE)),
    "infbench_choice": ("long_qa", ("exact_match",)),
    **dict.fromkeys(("infbench_sum", "multi_lexsum"), ("summary", _ROUGE)),
    "asqa_nocite": ("cite", ("str_em",)),
    "asqa": ("cite", ("str_em", *_CITED)),
    "qampari": ("cite", ("qampari_rec_top5", *_CITED)),
}
# The new tokens of each family of RULER's tasks.
_RULER = {"niah": 128, "vt": 30, "cwe": 120, "fwe": 50, "qa": 32}
_LM_EVAL_SHARES = {"acc", "acc_norm", "acc_mutual_info", "acc_bytes", "exact_match", "pass@1"}
# Every metric of these families runs from 0 to 1.
_LM_EVAL_LONG = ("babilong", "graphwalks", "infinitebench", "longbench", "longproc")


def helmet_listing(dataset: str) -> Listing:
    for name, (category, metrics) in _HELMET.items():
        if f"_{name}_" in f"_{dataset}_":
            return Listing(f"helmet/{name}", category, metrics)
    raise UsageError(f"{dataset} is not one of HELMET's own data sets; leave it out")


def helmet_cluster(record: Json, index: int) -> str:
    """A question comes once for each depth or ordering, and those rows are not independent."""
    if "ctxs" not in record:
        return str(index)
    return str(next(record[key] for key in ("qid", "id", "question") if key in record))


def helmet_points(metric: str, value: float) -> float | None:
    """From 0 to 100, but for a count. None for a length in tokens, which is no score."""
    return None if metric.endswith("_len") else value * (1 if metric == "num_preds" else 100)


def ruler_listing(task: str) -> Listing:
    return Listing(f"ruler/{task}", "ruler", ("ruler_recall",))


def ruler_rules(task: str) -> tuple[int, bool]:
    """Its new tokens, and whether any one of a row's answers is enough."""
    if (family := task.partition("_")[0]) not in _RULER:
        raise UsageError(f"{task} is none of RULER's tasks; start its name with one of {[*_RULER]}")
    return _RULER[family], family == "qa"


def ruler_length(path: Path, row_lengths: Sequence[int]) -> int:
    """RULER names a folder for it. Without one, it is the power of two that holds the rows."""
    longest = max(row_lengths)
    named = (int(part) for part in reversed(path.absolute().parts) if part.isdigit())
    return next((n for n in named if longest <= n <= 2 * longest), 1 << (longest - 1).bit_length())


class HarnessScore(NamedTuple):
    task: str
    length: int | None
    metric: str
    value: float
    items: dict[str, float]
    """By document. Empty unless the value is their mean."""


def lm_eval_scores(task: str, values: Json, samples: Sequence[Json]) -> Iterator[HarnessScore]:
    """One task's entry in `results`, with its logged samples if there are any."""
    for key, value in values.items():
        metric, _, variant = key.partition(",")
        is_number = isinstance(value, int | float) and math.isfinite(value)
        if not variant or metric.endswith("_stderr") or not is_number:
            continue
        # RULER names a metric for each length, and gives -1 where it has no samples.
        length = int(metric) if re.fullmatch(r"\d+", metric) else None
        if length and value == -1:
            continue
        is_share = length or metric in _LM_EVAL_SHARES or task.startswith(_LM_EVAL_LONG)
        scale = 100 if is_share else 1
        items = {
            str(row["doc_id"]): scale * float(row[metric])
            for row in samples
            if row["filter"] == variant and isinstance(row.get(metric), int | float)
            if not (length and row[metric] == -1)
        }
        is_mean = items and math.isclose(
            sum(items.values()) / len(items), scale * value, abs_tol=1e-6
        )
        name = ("ruler_recall" if length else metric) + f",{variant}" * (variant != "none")
        yield HarnessScore(task, length, name, scale * float(value), items if is_mean else {})
