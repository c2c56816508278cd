import os
import re
import subprocess
import sys
from collections import Counter
from dataclasses import replace
from random import Random

import pytest

from evals import TaskError
from evals.catalog import bundled, resolve_tasks
from evals.fitting import NEAR_TOKENS
from evals.graders import Graders
from evals.items import load_items, save_items
from evals.scoring import score_outputs
from evals.sources import source_of
from evals.sources.base import DEPTHS, Generated
from tests.evals.oracles import ORACLES, after_demos

LENGTHS = (4000, 16000)
BLANK = {"text": "", "log_likelihood": 0.0}


def headline(task, items, replies):
    outputs = [BLANK | {"text": reply} for reply in replies]
    return score_outputs(task, items, outputs, Graders()).means()[task.metrics[0]]


def test_every_generated_task_has_an_oracle():
    names = [name for name in bundled() if name.startswith(("toy_", "synthetic_", "ruler_"))]
    assert all(isinstance(source_of(task), Generated) for task in resolve_tasks(names, {}))
    assert set(names) == set(ORACLES)


@pytest.mark.parametrize("length", LENGTHS)
@pytest.mark.parametrize("name", ORACLES)
def test_an_oracle_scores_100_in_any_wording(build, name, length):
    task, items, prompts = build(name, length, samples=12)
    read, wordings = ORACLES[name]
    for replies in zip(*(wordings(read(prompt)) for prompt in prompts), strict=True):
        assert headline(task, items, replies) == pytest.approx(100), replies[0]
    for item in items:
        assert 0.92 * length < len(item.prompt) + max(task.new_tokens, len(item.gold)) <= length
        assert len(item.gold) <= (item.new_tokens or task.new_tokens)
        assert not item.is_truncated


def rules_over(near, prompt, name):
    """The oracle itself, then guesses from the words that are near: each one's reply."""
    read, wordings = ORACLES[name]
    asked = re.findall(r"(?:Question|Query|Key): .*", prompt)[-1:]  # It may precede the context.
    try:
        yield wordings(read("\n\n".join([*asked, near])))[0]
    except (TypeError, LookupError, StopIteration):
        yield ""
    words = re.findall(r"[\w-]{4,}", near)
    yield near
    yield " ".join(reversed(words))
    yield " ".join(word for word, _ in Counter(words).most_common())
    yield " > ".join(re.findall(r"\[(\d+)\]", near))


@pytest.mark.parametrize("length", LENGTHS)
@pytest.mark.parametrize("name", [name for name in ORACLES if name != "toy_recall"])
def test_no_rule_over_the_last_512_tokens_beats_chance(build, tokenizer, name, length):
    task, items, prompts = build(name, length, samples=24 if "choice" not in name else 120)
    chance = score_outputs(task, items, [BLANK] * len(items), Graders()).chance
    nears = (tokenizer.decode(item.prompt[-NEAR_TOKENS:]) for item in items)
    rules = [rules_over(near, prompt, name) for near, prompt in zip(nears, prompts, strict=True)]
    margin = 3 * (chance * (100 - chance) / len(items)) ** 0.5 + 1
    for replies in zip(*rules, strict=True):
        assert headline(task, items, replies) <= chance + margin, replies[0]


@pytest.mark.parametrize("name", ["toy_recall", "synthetic_long_qa", "synthetic_ordinal"])
def test_the_stated_chance_is_what_a_guess_scores(build, name):
    task, items, _ = build(name, 1500, samples=600)
    random, values = Random(0), [f"<{value}>" for value in range(16)]
    guesses = [random.choice(item.grading.get("candidates", values)) for item in items]
    result = score_outputs(task, items, [BLANK | {"text": text} for text in guesses], Graders())
    assert result.means()[task.metrics[0]] == pytest.approx(result.chance, abs=4)


def test_listing_every_candidate_earns_no_more_than_a_guess(build):
    task, items, _ = build("synthetic_long_qa", 2000, samples=60)
    replies = [", ".join(item.grading["candidates"]) for item in items]
    assert headline(task, items, replies) == pytest.approx(100 / 6)


def test_icl_classes_grow_with_the_length_and_no_question_is_a_demo(build):
    for length, classes in ((4000, 25), (16000, 100)):
        _, _, prompts = build("synthetic_icl", length, samples=6)
        demos = re.findall(r"(.*)\nlabel: (\d+)", prompts[0])
        assert len({label for _, label in demos}) > classes
        shown = [set(text.split()) for text, _ in demos]
        assert all(set(prompt.splitlines()[-2].split()) not in shown for prompt in prompts)


@pytest.mark.parametrize("name", ["synthetic_multivalue", "ruler_niah_multivalue", "ruler_cwe"])
def test_the_likelihood_is_of_the_answers_in_the_contexts_order(build, tokenizer, name):
    _, items, prompts = build(name, 4000)
    for item, prompt in zip(items, prompts, strict=True):
        context = after_demos(prompt)
        said = tokenizer.decode(item.gold).strip().split(", ")
        assert said == sorted(said, key=lambda word: re.search(rf" {word}\b", context).start())


def test_long_items_fill_their_length(build):
    task, items, _ = build("ruler_cwe", 131072, samples=1)
    assert 0.98 * 131072 < len(items[0].prompt) + task.new_tokens <= 131072


def test_depth_is_where_the_answer_lies(build):
    _, items, prompts = build("synthetic_json_kv", 16000, samples=6)
    assert tuple(item.depth for item in items) == DEPTHS
    for item, prompt in zip(items, prompts, strict=True):
        assert prompt.index(item.answers[0]) / len(prompt) == pytest.approx(
            0.94 * item.depth, abs=0.02
        )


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
        assert replace(loaded, prompt=list(loaded.prompt), gold=list(loaded.gold)) == item
