"""metric_vectors.jsonl: model-written outputs and answers, with the values of HELMET's scorers."""

import json
from pathlib import Path

import pytest

from evals import score
from evals.metrics import METRICS, score_reply

LINES = Path(__file__).with_name("metric_vectors.jsonl").read_text(encoding="utf-8").splitlines()


@pytest.mark.parametrize("case", [json.loads(line) for line in LINES], ids=lambda case: case["id"])
def test_scores_equal_helmets_except_where_it_is_wrong(case):
    scores = score(case["task_kind"], case["output"], case.get("qrels") or case["answers"])
    assert scores == pytest.approx(case["expected"] | case.get("corrected", {}), abs=1e-5)
    assert set(scores) == set(METRICS[case["task_kind"]])


@pytest.mark.parametrize(
    ("kind", "reply", "answers", "metric", "expected"),
    [
        ("qa", " I do not know", ["no"], "substring_exact_match", 0),
        ("qa", " No, it is not", ["no"], "substring_exact_match", 1),
        ("qa", " Porto", ["answer"], "substring_exact_match", 0),
        ("qa", " Porto\nAnswer: Lisbon", ["Lisbon"], "exact_match", 0),
        ("qa", " The", ["The"], "exact_match", 1),
        ("icl", "\n5", ["5"], "exact_match", 1),
        ("choice", " A.", ["A", "A. her cousin"], "exact_match", 1),
        ("rerank", " 2, 1", {"1": 1, "2": 3}, "NDCG@10", 1),
        ("ruler_any", " Paris", ["Paris", "City of Light"], "ruler_recall", 1),
    ],
)
def test_replies_are_free_of_helmets_defects(kind, reply, answers, metric, expected):
    assert score_reply(kind, reply, answers)[metric] == expected
