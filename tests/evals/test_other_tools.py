"""HELMET's checkout, RULER's files and lm-eval's long tasks, and reports on all three's results.

The checkout here is a small invention with the same entry points as HELMET's.
"""

import json
import subprocess
from itertools import product
from random import Random
from statistics import fmean, stdev

import pytest
from transformers import AutoModelForCausalLM, AutoTokenizer

import ablate as package
from ablate.data.tokenizer import Tokenizer
from analysis import Analysis
from evals.harness.model import HarnessModel
from tests.checkpoints import save_checkpoint

QUIET = ("eval=none", "precision=fp32", "wandb.mode=disabled")
CHECKOUT = {
    "arguments.py": """
import argparse, json, sys
def parse_arguments():
    given = dict(zip(sys.argv[1::2], sys.argv[2::2]))
    config = json.load(open(given["--config"]))
    return argparse.Namespace(**config, output_dir=given["--output_dir"], system_message=None)
""",
    "model_utils.py": """
def tokenize(sample, data, tokenizer, max_length, generation_max_length, **_):
    sample["context"] = sample["context"][: max_length - generation_max_length - 9]
    return tokenizer([sample["context"] + " Answer:"], return_tensors="np")
""",
    "eval.py": """
import json
def run_test(args, model, dataset, test_file, demo_file):
    def rows():
        return list(map(json.loads, open(test_file)))[: args.max_test_samples]
    replies = model.generate_batch([model.prepare_inputs(row, {}) for row in rows()])
    metrics = {"substring_exact_match": [len(each["output"]) % 2 for each in replies]}
    path = args.output_dir + "/out.json"
    json.dump({"data": rows(), "metrics": metrics | {"input_len": [7] * 9}}, open(path, "w"))
    return path
""",
    "configs/rag.yaml": """
datasets: kilt_nq,kilt_nq
input_max_length: 64,128
generation_max_length: 6
test_files: data/nq.jsonl,data/nq.jsonl
demo_files: ','
max_test_samples: 4
""",
    "data/nq.jsonl": "\n".join(
        json.dumps({"question": n // 2, "context": f"text {n} " * 12, "ctxs": [], "answer": ["x"]})
        for n in range(5)
    ),
}


@pytest.fixture
def model(ablate):
    return save_checkpoint(ablate.folder / "model")


@pytest.fixture
def checkout(ablate):
    for name, text in CHECKOUT.items():
        (path := ablate.folder / "theirs" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    git = ["git", "-C", "theirs", "-c", "user.name=t", "-c", "user.email=t@example.org"]
    for command in (["init"], ["add", "."], ["commit", "-m", "All"], ["rev-parse", "HEAD"]):
        commit = subprocess.check_output([*git, *command], text=True)
    return commit[:7], ("eval.helmet.checkout=theirs", "eval.helmet.configs=rag", *QUIET)


def greedy(folder, prompt, count):
    tokenizer = AutoTokenizer.from_pretrained(folder)
    tokens = tokenizer(prompt, return_tensors="pt").input_ids
    output = AutoModelForCausalLM.from_pretrained(folder).generate(tokens, max_new_tokens=count)
    return tokenizer.decode(output[0, tokens.shape[1] :], skip_special_tokens=True)


def replies(ablate):
    [path] = ablate.folder.glob("runs/eval/stages/*/replies.jsonl")
    return [json.loads(line)["text"] for line in path.read_text().splitlines()]


def test_a_checkout_builds_and_scores_what_our_engine_answers(ablate, model, checkout):
    commit, settings = checkout
    short, long = (
        row for row in ablate("eval", model, *settings, "--json").json if row["headline"]
    )
    expected = [greedy(model, f"text {n} " * 12 + " Answer:", 6) for n in range(4)]
    assert replies(ablate)[4:] == expected
    assert long["value"] == 100 * fmean(len(text) % 2 for text in expected)
    assert (long["task"], long["category"], long["length"]) == ("helmet/nq", "rag", 128)
    assert (short["truncated"], long["truncated"]) == (4, 0)
    assert commit in long["protocol"]
    assert set(Analysis("runs/eval").outcome.items["cluster"]) == {"0", "1"}


def test_an_edit_to_a_checkout_is_another_protocol(ablate, model, checkout):
    def headline():
        rows = ablate("eval", model, *checkout[1], "eval.lengths=[64]", "--json").json
        return [(row["protocol"], row["value"]) for row in rows if row["headline"]]

    [(protocol, value)] = headline()
    (ablate.folder / "theirs/eval.py").write_text(
        CHECKOUT["eval.py"].replace('["output"])', '["output"] + "x")')
    )
    [(edited, flipped)] = headline()
    assert (edited != protocol, flipped) == (True, 100 - value)


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("eval.helmet.configs=rags", "did you mean rag"),
        ("eval.helmet.checkout=model", "no eval.py"),
        ("eval.helmet.python=absent", "eval.helmet.python"),
        ("eval.lengths=[1k]", "exist at 64, 128"),
    ],
)
def test_a_checkout_that_cannot_run_says_why(ablate, model, checkout, setting, message):
    settings = [each for each in checkout[1] if each.split("=")[0] != setting.split("=")[0]]
    assert message in ablate("eval", model, *settings, setting, code=2).err


def test_rulers_files_are_read_as_they_are(ablate, model):
    prompt = "<eos>The code is 7. " * 8
    reply = greedy(model, prompt + "Answer:", 32)
    row = {"index": 0, "input": prompt, "answer_prefix": "Answer:", "length": 150}
    for task in ("qa_1", "fwe"):
        (folder := ablate.folder / "made/160/data" / task).mkdir(parents=True)
        (folder / "validation.jsonl").write_text(
            json.dumps(row | {"outputs": [reply[:4], "absent"]})
        )
    rows = ablate("eval", model, "eval.ruler=made", *QUIET, "--json").json
    scores = {(row["task"], row["length"]): row["value"] for row in rows if row["headline"]}
    assert scores == {("ruler/qa_1", 160): 100, ("ruler/fwe", 160): 50}
    assert replies(ablate)[1] == reply


@pytest.mark.slow
def test_lm_evals_ruler_runs_by_name_at_each_length(ablate, model, monkeypatch):
    monkeypatch.setattr("nltk.download", print)  # This task has no use for what it fetches.
    settings = ("eval.lm_eval=[niah_single_1]", "eval.lengths=[1k,2k]", "eval.lm_eval_limit=2")
    rows = ablate("eval", model, *settings, *QUIET, "--json").json
    assert [(row["length"], row["metric"], row["value"], row["items"]) for row in rows] == [
        (1024, "ruler_recall", 0, 2),
        (2048, "ruler_recall", 0, 2),
    ]


def test_a_continuation_without_tokens_is_refused():
    request = type("Request", (), {"args": ("Answer:", " C")})
    with pytest.raises(package.UsageError, match="no token to score"):
        HarnessModel(None, Tokenizer.of_bytes([": C"]), 99).loglikelihood([request])


def write_helmet(folder, rights):
    args = {"datasets": "json_kv", "test_files": "data/k.jsonl", "input_max_length": 8192}
    metrics = {"substring_exact_match": rights, "input_len": [8000] * len(rights)}
    result = {"args": args, "data": [{}] * len(rights), "metrics": metrics}
    (folder / "json_kv_eval_k_in8192_size40_shots2_42.json").write_text(json.dumps(result))


def write_ruler(folder, rights):
    rows = [
        {"outputs": [f"K{n}.", "other"], "pred": f"k{n}." * right, "length": 8000}
        for n, right in enumerate(rights)
    ]
    Random(str(folder)).shuffle(rows)
    (folder / "pred").mkdir()
    (folder / "pred/qa_1.jsonl").write_text("\n".join(map(json.dumps, rows)))


def write_lm_eval(folder, rights):
    values = {"alias": "vt", "4096,none": -1, "8192,none": fmean(rights), "8192_stderr,none": "N/A"}
    result = {"results": {"ruler_vt": values, "ruler": values}, "configs": {"ruler_vt": {}}}
    (folder / "results_2027.json").write_text(json.dumps(result))
    rows = [{"doc_id": n, "filter": "none", "4096": -1, "8192": r} for n, r in enumerate(rights)]
    (folder / "samples_ruler_vt_2027.jsonl").write_text("\n".join(map(json.dumps, rows)))


@pytest.mark.parametrize("write", [write_helmet, write_ruler, write_lm_eval])
def test_folders_of_results_give_interactions_with_paired_item_noise(ablate, write):
    rights, lines = {}, ["Folder;windows;kv_heads"]
    for windows, heads in product(("off", "on"), (8, 1)):
        random, share = Random(f"{windows}{heads}"), 0.3 if (windows, heads) == ("on", 1) else 0.8
        rights[windows, heads] = [int(random.random() < share) for _ in range(40)]
        (folder := ablate.folder / f"out/{windows}-{heads}").mkdir(parents=True)
        write(folder, rights[windows, heads])
        lines.append(f"{folder.name};{windows};{heads}")
    assert list(Analysis("out").cells["model"]) == ["off-1", "off-8", "on-1", "on-8"]
    (ablate.folder / "out/runs.csv").write_text("\n".join(lines))
    by_item = [100 * (d - c - b + a) for a, b, c, d in zip(*rights.values(), strict=True)]
    interaction = Analysis("out").effects.iloc[-1]
    assert interaction["estimate"] == pytest.approx(fmean(by_item))
    assert interaction["std_error"] == pytest.approx(stdev(by_item) / 40**0.5)
    assert "score at 8K" in ablate("report", "out").out
    (ablate.folder / "out/runs.csv").write_text("\n".join([*lines, "absent;on;2"]))
    assert "line 6: absent holds no results" in ablate("report", "out", code=2).err


def test_seeds_in_the_table_give_seed_noise(ablate):
    lines = ["folder,windows,seed"]
    for windows, seed in product((0, 1), range(3)):
        (folder := ablate.folder / f"{windows}-{seed}").mkdir()
        write_helmet(folder, [int(n < 30 - 10 * windows - seed * (1 + windows)) for n in range(40)])
        lines.append(f"{folder.name},{windows},{seed}")
    (ablate.folder / "mine.csv").write_text("\n".join(lines))
    [effect] = Analysis("mine.csv").effects.itertuples()
    assert effect.estimate == pytest.approx(-27.5)
    assert effect.seed_error == pytest.approx(2.5 / 3**0.5)
    assert effect.item_error > 0
