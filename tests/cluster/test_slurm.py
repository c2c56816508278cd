"""Against a real Slurm: tests/cluster/with-slurm pytest -m slurm."""

import json
import os
import subprocess
import time
from pathlib import Path

import pytest
import torch

from tests.studies import outcomes, wait_until

pytestmark = [
    pytest.mark.slurm,
    pytest.mark.slow,
    pytest.mark.skipif("INSIDE_SLURM_SANDBOX" not in os.environ, reason="needs with-slurm"),
]
SLURM = ("hydra/launcher=submitit_slurm", "hydra.launcher.cpus_per_task=1")
LONG = ("model.window_ratio=0.5", "pretrain.tokens=51200")


def queue():
    time.sleep(0.2)
    return subprocess.check_output(["squeue", "-h", "-r", "-o", "%i"], text=True).split()


def steps_done():
    return sum(
        path.read_text().count("\n")
        for path in Path().glob("runs/*/stages/pretrain-*/metrics.jsonl")
    )


def test_a_detached_study_is_fixed_at_submission_and_never_submitted_twice(ablate):
    root = "it's $(touch ran) here"
    study = ablate.study(
        "odd",
        f"""root: "{root}"
sweep: {{factors: {{"a b": {{"x; touch ran": {{}}, "$HOME": {{model.kv_heads: 1}}}}}}}}
hydra: {{launcher: {{additional_parameters: {{hold: true}}}}}}
""",
    )
    for _ in range(2):
        ablate("run", study, *SLURM, "--detach")
    assert len(queue()) == 2
    assert set(ablate.states(root)) == {"queued"}

    written = (ablate.folder / "micro.yaml").read_text()
    (ablate.folder / "micro.yaml").write_text("broken: [")
    subprocess.run(["scontrol", "release", ",".join(queue())], check=True)
    wait_until(lambda: not queue())
    assert set(ablate.states(root)) == {"done"}
    (ablate.folder / "micro.yaml").write_text(written)
    assert "$HOME vs x; touch ran" in ablate("run", study, *SLURM).out
    assert not list(ablate.folder.rglob("ran"))


def test_a_two_task_job_that_is_signalled_saves_requeues_and_ends_as_an_unbroken_run(ablate):
    ablate("run", "micro", *LONG, *SLURM, "runtime.processes=2", "root=whole")
    ablate("run", "micro", *LONG, *SLURM, "hydra.launcher.tasks_per_node=2", "--detach")
    wait_until(lambda: steps_done() > 20)
    assert ablate.states()[:2] == ["running", "queued"]
    subprocess.run(["scancel", "--signal=USR2", *queue()], check=True)
    ablate("run", "micro", *LONG, *SLURM)

    [log] = ablate.folder.glob("runs/micro/launches/*/0/job.log")
    assert "saved step" in log.read_text()
    assert "resuming at step" in log.read_text()
    assert steps_done() == 400
    assert json.loads((ablate.stage("pretrain") / "result.json").read_text())["processes"] == 2
    torch.testing.assert_close(outcomes("runs/micro"), outcomes("whole"), atol=0, rtol=0)


def test_a_failure_on_the_second_rank_alone_fails_the_job(ablate):
    (ablate.folder / "sitecustomize.py").write_text(
        """import os
if os.environ.get("SLURM_PROCID") == "1":
    import torch
    torch.optim.AdamW.step = lambda *_: 1 / 0
"""
    )
    setup = f"hydra.launcher.setup=['export PYTHONPATH={ablate.folder}']"
    reply = ablate("run", "micro", *SLURM, "runtime.processes=2", setup, code=1)
    assert "rank 1: ZeroDivisionError" in reply.out


def test_a_cancelled_job_is_dead_and_a_refused_one_says_why(ablate):
    assert (
        "Slurm refused" in ablate("run", "micro", *SLURM, "hydra.launcher.partition=x", code=2).err
    )
    assert set(ablate.states()) == {"pending"}
    ablate("run", "micro", *SLURM, "+hydra.launcher.additional_parameters.hold=true", "--detach")
    subprocess.run(["scancel", *queue()], check=True)
    wait_until(lambda: not queue())
    assert ablate.states() == ["dead", "pending", "pending", "pending"]
