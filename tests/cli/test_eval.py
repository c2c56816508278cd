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
