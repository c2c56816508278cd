import json

import pytest

from analysis import Analysis

SETTINGS = ("eval=mine", "wandb.mode=disabled")


@pytest.fixture
def checkpoints(ablate):
    ablate("run", "micro", "seed=0,1")
    (ablate.folder / "eval").mkdir()
    (ablate.folder / "eval/mine.yaml").write_text("{tasks: toy_recall, lengths: 64, samples: 60}")
    return sorted(map(str, ablate.folder.glob("runs/micro/stages/extend-*")))


def test_checkpoints_are_compared_on_their_items_without_seeds(ablate, checkpoints):
    reply = ablate("eval", *checkpoints, *SETTINGS)
    assert f"{checkpoints[1]} vs {checkpoints[0]}" in reply.out
    assert "Add a seed" not in reply.out + reply.err
    [effect] = Analysis("runs/eval", metric="answer_log_likelihood").effects.itertuples()
    assert effect.seed_error == 0
    assert effect.std_error == effect.item_error > 0


def test_a_root_names_every_model_that_it_has_scored_alike(ablate, checkpoints):
    ablate("eval", checkpoints[0], *SETTINGS)
    printed = ablate("eval", checkpoints[1], *SETTINGS).out
    assert "The score at 64 is" in printed
    assert checkpoints[0] not in printed
    assert list(Analysis("runs/eval").cells["start.model"]) == checkpoints


@pytest.mark.parametrize(
    ("word", "message"), [("micro.yaml", "eval=mine"), ("runs/x/stages/extend-1", "status --all")]
)
def test_what_is_no_model_is_named(ablate, word, message):
    assert message in ablate("eval", word, code=2).err


def test_seeds_that_change_nothing_change_no_interval(ablate, checkpoints):
    ablate("eval", *checkpoints, *SETTINGS, "root=even")
    ablate("eval", checkpoints[0], *SETTINGS, "seed=0,1")
    ablate("eval", checkpoints[1], *SETTINGS)
    even, uneven = (
        Analysis(root, metric="answer_log_likelihood") for root in ("even", "runs/eval")
    )
    assert list(uneven.cells["runs"]) == [2, 1]
    assert uneven.effects["std_error"][0] == pytest.approx(even.effects["std_error"][0])


def test_trusting_one_models_code_does_not_run_an_earlier_ones(ablate, checkpoints):
    ablate("export", checkpoints[0], "other")
    config = ablate.folder / "other/config.json"
    options = json.loads(config.read_text()) | {"auto_map": {"AutoConfig": "own.Config"}}
    config.write_text(json.dumps(options))
    (ablate.folder / "other/own.py").write_text("open('ran', 'w')")
    ablate("eval", "other", *SETTINGS, "eval.samples=2")
    ablate("eval", checkpoints[1], *SETTINGS, "eval.samples=2", "start.trust_code=true")
    assert not (ablate.folder / "ran").exists()


def test_a_study_of_checkpoints_keeps_its_length_and_its_models(ablate):
    ablate("run", "micro")
    short, long = (ablate.stage(kind) for kind in ("pretrain", "extend"))
    text = f"sweep: {{factors: {{start.model: [{short}, {long}]}}}}\nextend: {{enabled: false}}"
    (ablate.folder / "two.yaml").write_text(text)
    study = ("two.yaml", "root=runs/micro", "eval=toy", "eval.lengths=[]", "wandb.mode=disabled")
    table = ablate("run", *study).out
    ablate("prune", "runs/micro", "--weights", "--abandoned")
    assert ablate("run", *study, f"start.model={long}").out == table
