import json
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import nbformat
import pytest
import torch
from nbclient import NotebookClient
from safetensors.torch import load_file

from ablate import Study, StudyError, UsageError
from ablate.model.weights import to_transformers
from ablate.study.execute import training
from ablate.study.plan.planner import make_plan
from ablate.study.settings.composer import Composer
from ablate.study.settings.studyfile import read_study
from analysis import Analysis

GRID = ("micro", "model.kv_heads=2,1", "seed=0,1")


def test_it_plans_and_runs_as_the_commands_do_off_the_main_thread(ablate):
    study = Study(*GRID)
    assert study.plan() == ablate("plan", *GRID, "--json").json
    with ThreadPoolExecutor() as pool:
        analysis = pool.submit(study.run).result()
    ablate("run", *GRID, "root=shell")
    assert analysis.effects.equals(Analysis("shell").effects)
    assert (
        "step 8/8"
        in (ablate.folder / ablate("status", "micro", "--json").json[0]["log"]).read_text()
    )


def test_a_model_is_the_one_that_was_trained_and_scored(ablate):
    study = Study(*GRID)
    with pytest.raises(UsageError, match="has not finished extend"):
        study.model(kv_heads=1, seed=1)
    study.run()
    model = study.model(kv_heads=1, seed=1)
    folder = ablate.folder / "runs/micro/stages" / study.plan()["cells"][3]["stages"][2]
    torch.testing.assert_close(model.state_dict(), load_file(folder / "model/weights.safetensors"))
    assert (model.config.kv_heads, model.config.rope.theta) == (1, 1e6)
    assert study.model(kv_heads=1, seed=1, stage="pretrain").config.rope.theta == 10_000
    tokens = torch.arange(40)
    torch.testing.assert_close(model(tokens), to_transformers(model)(tokens[None]).logits[0])
    narrow, wide = (study.model(kv_heads=n, seed=0, stage="initial") for n in (1, 2))
    assert torch.equal(narrow.embedding.weight, wide.embedding.weight)


@pytest.mark.parametrize(
    ("choices", "message"),
    [
        ({"kv_heads": 1}, "2 runs have those levels"),
        ({"kv_head": 1}, "did you mean model.kv_heads"),
        ({"kv_heads": 4}, "choose from 2, 1"),
        ({"kv_heads": 1, "seed": 0, "stage": "pretain"}, "did you mean pretrain"),
    ],
)
def test_a_choice_that_is_not_one_model_is_refused(ablate, choices, message):
    with pytest.raises(UsageError, match=message):
        Study(*GRID).model(**choices)


def test_items_hold_the_prompts_and_replies_behind_each_score(ablate):
    study = Study(*GRID)
    analysis = study.run()
    items = study.items(length=64)
    assert len(items) == 4 * 12
    means = items.groupby("model.kv_heads", sort=False)["ruler_recall"].mean()
    assert list(means) == pytest.approx(list(analysis.cells["mean"]))
    for row in items.itertuples():
        key, value = row.prompt.rpartition("<")[2].removesuffix("?>"), row.answers[0].strip("<>")
        assert f"<{key}={value}>" in row.prompt
        assert row.ruler_recall == 100 * (row.answers[0] in row.reply)
    early = study.items(stage="pretrain", kv_heads=1, seed=0)
    assert list(early.groupby(["stage", "length"]).size().index) == [
        ("pretrain", 32),
        ("pretrain", 64),
    ]


def test_a_failed_stage_raises_once_the_others_are_done(ablate, monkeypatch):
    def failing(trainer, *rest, train=training.train):
        assert trainer.model.config.kv_heads == 2, "a cosmic ray"
        return train(trainer, *rest)

    monkeypatch.setattr(training, "train", failing)
    study = Study("micro", "model.kv_heads=1,2")
    with pytest.raises(StudyError, match="a cosmic ray"):
        study.run()
    assert list(study.analysis().cells["runs"]) == [0, 1]


def test_a_plan_is_plain_data_that_opens_without_hydra(ablate):
    plan = make_plan(Composer(read_study("micro"), GRID[1:]))
    code = """import json, pickle, sys
sys.modules.update(hydra=None, omegaconf=None, torch=None)
print(json.dumps(pickle.load(sys.stdin.buffer).graph))"""
    graph = subprocess.check_output([sys.executable, "-c", code], input=pickle.dumps(plan))
    assert json.loads(graph) == plan.graph


HOST_APP = """
import logging, os, signal
from dataclasses import dataclass
import hydra
from hydra.core.config_store import ConfigStore
from hydra.core.global_hydra import GlobalHydra
from hydra.core.hydra_config import HydraConfig
import ablate

@dataclass
class Theirs:
    answer: int = 42

ConfigStore.instance().store("config", Theirs)
ConfigStore.instance().store("tiny", Theirs, group="model")

def state():
    loggers = map(logging.getLogger, [None, "ablate", "evals", "mine"])
    return (
        [(each.level, list(each.handlers), each.disabled) for each in loggers],
        GlobalHydra.instance().hydra, HydraConfig.get().job.name, hydra.version.getbase(),
        sorted(ConfigStore.instance().repo), ConfigStore.instance().list("model"),
        signal.getsignal(signal.SIGINT), signal.getsignal(signal.SIGTERM), os.getcwd(),
    )

@hydra.main(config_name="config", version_base="1.2")
def main(config):
    before = state()
    ablate.Study("micro").run()
    assert state() == before
    logging.getLogger("mine").info("still %s", hydra.compose("config").answer)

main()
"""


def test_it_leaves_a_host_apps_hydra_logging_and_signals_alone(ablate):
    (ablate.folder / "app.py").write_text(HOST_APP)
    subprocess.run([sys.executable, "app.py"], check=True)
    assert "still 42" in next(ablate.folder.glob("outputs/*/*/app.log")).read_text()


@pytest.mark.slow
def test_it_works_in_a_notebook_with_workers_side_by_side(ablate):
    cell = """import ablate
study = ablate.Study("micro", "seed=0,1", "hydra/launcher=joblib")
print(study.run().cells["runs"][0], len(study.items()), study.model(seed=1).config.layers)"""
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(cell)])
    NotebookClient(notebook, timeout=300).execute()
    shown = "".join(output["text"] for output in notebook.cells[0].outputs)
    assert "Launching 8 of 8 stages" in shown
    assert "2 48 2" in shown
