import json
import math

import numpy as np
import pytest

from evals.items import Item
from evals.key_tokens import KeyTokenRule, key_spans
from evals.kinds import KINDS
from evals.stopping import StopRule


class Rememberer:
    """Loses 0.1 nats on a token that it has seen before, and 5 on any other."""

    def token_losses(self, sequences):
        return [
            np.array([0.1 if t in s[:i] else 5.0 for i, t in enumerate(s) if i]) for s in sequences
        ]


def test_key_tokens_are_those_that_only_far_context_predicts(tokenizer):
    text = "XYZ" + "a" * 30 + "XY" + "b" * 20 + "QQ"
    spans = key_spans(text, Rememberer(), tokenizer, KeyTokenRule("", short_context=8, block=4))
    assert spans == [[33, 35]]


def test_losses_are_binned_by_position():
    item = Item("0", [], grading={"key_positions": [2, 4]})
    [scores] = KINDS["perplexity"].score(None, [item], [{"losses": list(range(1, 600))}])
    assert scores == {
        "loss": (300, 599),
        "loss@256": (128, 255),
        "loss@512": (383.5, 256),
        "loss@1024": (555.5, 88),
        "key_token_loss": (3, 2),
    }


def test_a_reply_stops_at_a_stop_string_or_eos_but_not_at_a_leading_newline(tokenizer):
    rule = StopRule(tokenizer, ("\n",))
    [early, whole] = tokenizer.encode(["\n 42", "\n 42\nmore"])
    assert not rule(early)
    assert rule(whole)
    assert rule.text(whole) == rule.text([*early, tokenizer.eos]) == "\n 42"


def test_longppl_in_a_study_finds_its_key_tokens_once(ablate):
    ablate("run", "micro", "root=evaluator")
    texts = [{"context": f"{n} and then some more text, " * 9} for n in range(3)]
    (ablate.folder / "books.jsonl").write_text("\n".join(map(json.dumps, texts)))
    study = ablate.study(
        "perplexity",
        f"""
eval:
  tasks: []
  define: {{books: {{like: longppl, file: books.jsonl}}}}
  key_tokens:
    evaluator: {ablate.stage("extend", "evaluator")}
    alpha: -99
    beta: -99
    short_context: 8
    block: 8
sweep: {{factors: {{model.kv_heads: [2, 1]}}}}
""",
    )
    ablate("run", study)
    assert len(list(ablate.folder.glob("runs/perplexity/data/key_tokens/*"))) == 2 * 3
    assert "longppl at 64" in ablate("report", "runs/perplexity", "--metric", "longppl").out
    result = json.loads(
        next(ablate.folder.glob("runs/perplexity/stages/eval-*/result.json")).read_text()
    )
    values = {row["metric"]: row["value"] for row in result["scores"] if row["length"] == 64}
    assert values["longppl"] == pytest.approx(math.exp(values["key_token_loss"]))
    assert (ablate.folder / "runs/perplexity/report/figures/positions.png").exists()
