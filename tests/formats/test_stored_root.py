"""What the first release stored opens in this one."""

import json
import shutil
from pathlib import Path

import pytest
import torch

HERE = Path(__file__).parent
STUDY = HERE / "study.yaml"


@pytest.fixture
def root(ablate):
    return shutil.copytree(HERE / "version_1", ablate.folder / "runs/formats")


def scores(root):
    results = sorted(root.glob("stages/eval-*/result.json"))
    return [row["value"] for path in results for row in json.loads(path.read_text())["scores"]]


def test_it_opens_reports_and_is_not_retrained(ablate, root):
    assert set(ablate.states(root)) == {"done"}
    assert "score at 64 after extend" in ablate("report", root).out
    assert "Launching" not in ablate("run", STUDY).err


def test_its_weights_items_and_tokens_give_its_scores_again(ablate, root):
    stored = scores(root)
    for folder in (root / "outputs", *root.glob("stages/eval-*")):
        shutil.rmtree(folder)
    log = ablate("run", STUDY).err
    assert "Tokenising" not in log
    assert "Building" not in log
    assert scores(root) == pytest.approx(stored, abs=1e-4)


def test_its_checkpoint_trains_on(ablate, root):
    assert "resuming at step 2" in ablate("run", STUDY, "pretrain.tokens=256").err


def test_an_interrupted_stage_resumes_and_ends_as_it_did_in_that_release(ablate, root):
    shutil.copytree(HERE / "version_1_interrupted", root, dirs_exist_ok=True)
    before = ablate.finished(root)
    assert ablate.states(root) == ["done"] * 4 + ["dead"] + ["pending"] * 3
    log = ablate("run", STUDY, "seed=0,1").err
    assert "seed=1, pretrain: resuming at step 1" in log
    assert "seed=0" not in log
    assert before.items() <= ablate.finished(root).items()
    assert "Freed" in ablate("prune", root).out
    last = json.loads(
        Path(ablate("status", root, "--json").json[-1]["folder"], "result.json").read_text()
    )
    assert [row["value"] for row in last["scores"]] == pytest.approx(
        [6.342238, 0, -6.336260], abs=1e-4
    )


def test_it_counts_as_made_by_the_released_code(ablate, root, monkeypatch):
    monkeypatch.setattr("torch.nn.functional.silu", torch.relu)
    assert "The code has changed (the model)" in ablate("run", STUDY).err
    assert len(ablate.finished(root, "pretrain")) == 2


def test_a_newer_format_is_refused_by_name(ablate, root):
    (root / "study.json").write_text('{"format": 99}')
    for command in ("status", "report"):
        assert "upgrade longablate" in ablate(command, root, code=2).err
