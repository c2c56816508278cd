import os
import subprocess
import sys

import pytest

from evals import TaskError
from evals.catalog import bundled, resolve_tasks
from evals.graders import Graders
from evals.items import load_items, save_items
from evals.scoring import score_outputs
from evals.sources import source_of
from evals.sources.base import DEPTHS, Generated
from tests.evals.oracles import ORACLES


def headline(task, items, replies):
    outputs = [{"text": reply, "log_likelihood": 0.0} for reply in replies]
    return score_outputs(task, items, outputs, Graders()).means()[task.metrics[0]]


def test_every_generated_task_has_an_oracle():
    names = [name for name in bundled() if name.startswith(("toy_", "synthetic_", "ruler_"))]
    assert all(isinstance(source_of(task), Generated) for task in resolve_tasks(names, {}))
    assert set(names) == set(ORACLES)


@pytest.mark.parametrize("name", ORACLES)
def test_an_oracle_scores_100_and_a_reader_without_the_context_scores_at_chance(build, name):
    task, items, prompts = build(name, 4000, samples=48)
    read, chance = ORACLES[name]
    replies = [read(prompt) for prompt in prompts]
    assert headline(task, items, replies) == pytest.approx(100)
    # Well-formed replies, each about another context.
    assert headline(task, items, replies[12:] + replies[:12]) <= chance
    for item in items:
        used = len(item.prompt) + max(task.new_tokens, len(item.gold))
        assert 3700 < used <= 4000
        assert not item.is_truncated


def test_long_items_fill_their_length(build):
    task, items, _ = build("ruler_cwe", 131072, samples=1)
    assert 0.98 * 131072 < len(items[0].prompt) + task.new_tokens <= 131072


def test_depth_is_where_the_answer_lies(build):
    _, items, prompts = build("synthetic_json_kv", 16000, samples=6)
    assert tuple(item.depth for item in items) == DEPTHS
    for item, prompt in zip(items, prompts, strict=True):
        assert prompt.index(item.answers[0]) / len(prompt) == pytest.approx(item.depth, abs=0.04)


def test_more_samples_keep_the_earlier_items(build):
    assert build("synthetic_rag", 4000, samples=20)[1][:7] == build("synthetic_rag", 4000, 7)[1]


def test_items_are_the_same_in_every_process():
    script = (
        "from evals.catalog import *; import hashlib\n"
        "for t in resolve_tasks([n for n in bundled() if 'synthetic_' in n or 'cwe' in n], {}):\n"
        " print(hashlib.md5(repr(source_of(t).draw(Request(t, 99, Path()), 1, "
        "30)).encode()).digest())"
    )
    outputs = {
        subprocess.check_output(
            [sys.executable, "-c", script], env=os.environ | {"PYTHONHASHSEED": n}
        )
        for n in "12"
    }
    assert len(outputs) == 1


def test_a_length_too_short_for_the_task_is_refused(build):
    with pytest.raises(TaskError, match="does not fit 256 tokens"):
        build("synthetic_json_kv", 256)


def test_saved_items_load_unchanged(build, tmp_path):
    _, items, _ = build("synthetic_cited_list", 4000)
    save_items(tmp_path / "items", items)
    for loaded, item in zip(load_items(tmp_path / "items"), items, strict=True):
        assert vars(loaded) | {"prompt": list(loaded.prompt), "gold": list(loaded.gold)} == vars(
            item
        )
