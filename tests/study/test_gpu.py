"""A whole study on a GPU against the same on the CPU."""

import pytest

pytest.importorskip("hydra")

from tests.studies import outcomes

pytestmark = pytest.mark.gpu


@pytest.mark.parametrize(("compiles", "bits"), [("true", 16), ("false", 8)])
def test_a_study_gives_the_losses_that_it_gives_on_the_cpu(ablate, compiles, bits):
    study = ["micro.yaml", "model.window_ratio=0.5", "eval.probes=true", "eval.speed=true"]
    study.append(f"eval.cache_bits={bits}")
    ablate("run", *study, "root=cuda", "runtime.device=cuda", f"runtime.compile={compiles}")
    ablate("run", *study, "root=cpu", "runtime.device=cpu")
    actual, expected = outcomes("cuda"), outcomes("cpu")
    assert actual.keys() == expected.keys()
    compared = [
        (actual[stage][name], value)
        for stage, scores in expected.items()
        for name, value in scores.items()
        if name.endswith(("validation_loss", "answer_log_likelihood"))
    ]
    assert compared
    assert [ours for ours, _ in compared] == pytest.approx([v for _, v in compared], rel=0.02)
