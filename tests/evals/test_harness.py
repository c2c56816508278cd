"""Our engine and tasks against lm-eval's `hf` back end."""

import json
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from lm_eval import simple_evaluate
from lm_eval.api.instance import Instance
from lm_eval.models.huggingface import HFLM
from lm_eval.tasks import TaskManager
from transformers import AutoConfig, AutoModelForCausalLM

from ablate.infer.engine import Engine
from ablate.infer.fallback import TransformersEngine
from ablate.model.config import ModelConfig
from ablate.model.weights import to_transformers
from evals import TaskError
from evals.harness.model import HarnessModel
from tests.reference import byte_tokenizer, lively_model

CONTEXT = "A context that is long enough to share and to pass the window. "
REQUESTS = {
    "loglikelihood": [(CONTEXT + "Is it", " yes"), (CONTEXT + "Is it ", "no"), ("", "Alone")],
    "loglikelihood_rolling": [(CONTEXT * 4,), ("Short",)],
    "generate_until": [
        (CONTEXT, {"until": ["e", "\n"], "max_gen_toks": 12}),
        ("Hi", {"until": [], "max_gen_toks": 5}),
    ],
}
CHOICES = """task: sums
dataset_path: json
dataset_kwargs: {{data_files: {{test: {folder}/sums.jsonl}}, cache_dir: {folder}/../cache}}
test_split: test
output_type: multiple_choice
doc_to_text: question
doc_to_choice: choices
doc_to_target: answer
metric_list: [{{metric: acc}}]
"""


def ask(model, kind):
    return getattr(model, kind)([Instance(kind, {}, args, 0) for args in REQUESTS[kind]])


@pytest.mark.parametrize("family", ["ours", "gpt2"])
def test_every_kind_of_request_agrees_with_the_hf_back_end(family):
    tokenizer = byte_tokenizer()
    if family == "ours":
        decoder = lively_model(
            ModelConfig(vocab_size=len(tokenizer), layers=2, window_ratio=0.5, window=8)
        )
        model, engine = (
            to_transformers(decoder),
            Engine(decoder, torch.device("cpu"), torch.float32),
        )
    else:
        torch.manual_seed(0)
        sizes = {"vocab_size": len(tokenizer), "n_layer": 2, "n_embd": 32, "n_head": 2}
        model = AutoModelForCausalLM.from_config(
            AutoConfig.for_model("gpt2", **sizes, initializer_range=0.3)
        )
        engine = TransformersEngine(model)
    ours = HarnessModel(engine, tokenizer, 100)
    theirs = HFLM(model, tokenizer=tokenizer.backend, max_length=100)
    assert ask(ours, "generate_until") == ask(theirs, "generate_until")
    for kind in ("loglikelihood", "loglikelihood_rolling"):
        torch.testing.assert_close(ask(ours, kind), ask(theirs, kind), atol=1e-3, rtol=1e-5)
    with pytest.raises(TaskError, match="over the model's 64"):
        ask(HarnessModel(engine, tokenizer, 64), "generate_until")


def test_a_study_runs_an_lm_eval_task_as_a_control(ablate):
    folder = ablate.folder / "tasks"
    folder.mkdir()
    rows = [
        {"question": f"{n}+1=", "choices": [str(n + 1), "x", "?"], "answer": n % 3}
        for n in range(9)
    ]
    (folder / "sums.jsonl").write_text("\n".join(map(json.dumps, rows)))
    (folder / "sums.yaml").write_text(CHOICES.format(folder=folder))
    ablate("run", "micro", "eval.lm_eval=sums", "eval.lm_eval_path=tasks")
    ablate("export", ablate.stage("extend"), "exported")
    manager = TaskManager(include_path=folder, include_defaults=False)
    theirs = simple_evaluate(
        "hf", "pretrained=exported", ["sums"], device="cpu", task_manager=manager
    )
    report = ablate("report", "runs/micro", "--task", "sums", "--metric", "acc").out
    assert f"is {100 * theirs['results']['sums']['acc,none']:.1f}" in report


@pytest.mark.slow
@pytest.mark.download
def test_our_tasks_give_the_same_results_from_lm_evals_command_line(ablate):
    model = "HuggingFaceTB/SmolLM2-135M"
    options = ("eval=recall", "eval.lengths=[1k]", "eval.samples=2", "precision=fp32")
    ours = ablate("eval", model, *options, "--json").json
    command = shlex.split(ablate("tasks", model, "tasks", *options).out.splitlines()[-1])
    command[command.index("--model_args") + 1] += ",dtype=float32"
    subprocess.run(
        [sys.executable, "-m", *command, "--device", "cpu", "--output_path", "theirs"], check=True
    )
    theirs = json.loads(next(Path("theirs").rglob("results_*.json")).read_text())["results"]
    for row in ours:
        name = f"longablate_{row['task']}_1024" + "_likelihood" * ("likelihood" in row["metric"])
        assert theirs[name][f"{row['metric']},none"] == pytest.approx(row["value"], abs=2e-3)
    assert any(row["value"] > 0 for row in ours)
