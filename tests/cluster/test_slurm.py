"""Against a real Slurm of two nodes: tests/cluster/with-slurm pytest -m slurm."""

import json
import os
import re
import shutil
import subprocess
import time
from itertools import pairwise
from pathlib import Path

import pytest
import torch

from tests.studies import outcomes, wait_until

pytestmark = [
    pytest.mark.slurm,
    pytest.mark.slow,
    pytest.mark.skipif("INSIDE_SLURM_SANDBOX" not in os.environ, reason="needs with-slurm"),
]
SLURM = "hydra/launcher=submitit_slurm"
HELD = "+hydra.launcher.additional_parameters.hold=true"
ONE_MODEL = ("micro", "extend.enabled=false", "eval.lengths=[32]")
LONG = (*ONE_MODEL, "model.window_ratio=0.5", "pretrain.tokens=51200")


@pytest.fixture(autouse=True)
def empty_queue():
    yield
    subprocess.run(["scancel", "--me"], check=True)
    wait_until(lambda: not queue())


def queue(field="%i"):
    time.sleep(0.2)
    return subprocess.check_output(["squeue", "-h", "-r", "-o", field], text=True).split()


def described(slurm_id):
    text = subprocess.check_output(["scontrol", "show", "job", "-o", slurm_id], text=True)
    return dict(re.findall(r"(\S+?)=(\S*)", text))


def jobs(root):
    """Each stage's job, as Slurm describes it."""
    launches = (json.loads(path.read_text()) for path in Path(root).glob("launches/*/launch.json"))
    submitted = (job for launch in launches for job in launch["jobs"] if job["slurm_id"])
    return {job["stages"][0]: described(job["slurm_id"]) for job in submitted}


def steps_done(root):
    return sum(
        p.read_text().count("\n") for p in Path(root).glob("stages/pretrain-*/metrics.jsonl")
    )


def with_prelude(ablate, code):
    return f"hydra.launcher.setup=['export PYTHONPATH={ablate.prelude(code)['PYTHONPATH']}']"


def test_a_graph_from_one_submission_equals_a_local_run(ablate, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    study = (
        "uptrain_toy",
        "seed=0",
        "uptrain.kv_heads=4,1",
        "uptrain.method=mean",
        "wandb.mode=disabled",
    )
    study += ("pretrain.tokens=40960", "eval.samples=12")
    ablate("run", *study, SLURM, "--detach")
    wait_until(lambda: not queue())
    ablate("run", *study, "root=local")
    torch.testing.assert_close(outcomes("runs/uptrain_toy"), outcomes("local"), atol=0, rtol=0)
    ran = jobs("runs/uptrain_toy")
    kinds = sorted(key.partition("-")[0] for key in ran)
    assert kinds == ["convert", *["eval"] * 4, "items", "pretrain", "tokens", "uptrain", "uptrain"]
    assert {job["JobState"] for job in ran.values()} == {"COMPLETED"}
    assert len({job["StartTime"] for job in ran.values()}) < len(ran)


def test_two_jobs_share_a_sources_parts_and_make_the_store_of_one(ablate):
    with (ablate.folder / "many.jsonl").open("w") as file:
        file.writelines(json.dumps({"text": f"{n} " + "word " * 999}) + "\n" for n in range(6000))
    own = "sources: {own: {files: many.jsonl, jobs: 2}}\npretrain: {mixture: [own]}"
    words = ("run", ablate.study("own", own), *ONE_MODEL[1:])
    ablate(*words, SLURM)
    ablate(*words, "root=local", "sources.own.jobs=1")
    torch.testing.assert_close(outcomes("runs/own"), outcomes("local"))
    helpers = [job for key, job in jobs("runs/own").items() if key.startswith("parts-")]
    assert [job["JobState"] for job in helpers] == ["COMPLETED"] * 2
    assert max(job["StartTime"] for job in helpers) < min(job["EndTime"] for job in helpers)


def test_a_detached_study_is_fixed_at_submission_and_never_submitted_twice(ablate):
    root = "it's $(touch ran) here"
    study = ablate.study(
        "odd",
        f"""root: "{root}"
name: "a; touch ran"
sweep: {{factors: {{"a b": {{"x; touch ran": {{}}, "$HOME": {{model.kv_heads: 1}}}}}}}}
""",
    )
    words = ("run", study, *ONE_MODEL[1:], SLURM)
    for _ in range(2):
        ablate(*words, HELD, "--detach")
    assert len(queue()) == 6
    assert set(ablate.states(root)) == {"queued"}

    written = (ablate.folder / "micro.yaml").read_text()
    (ablate.folder / "micro.yaml").write_text("broken: [")
    subprocess.run(["scontrol", "release", ",".join(queue())], check=True)
    wait_until(lambda: not queue())
    assert set(ablate.states(root)) == {"done"}
    (ablate.folder / "micro.yaml").write_text(written)
    assert "$HOME vs x; touch ran" in ablate(*words).out
    assert not list(ablate.folder.rglob("ran"))


def test_each_job_asks_for_what_its_stage_needs(ablate):
    study = ablate.study(
        "large",
        """precision: bf16
pretrain: {tokens: 1T, batch_tokens: 1m}
runtime: {device: auto, processes: 4, extend: {processes: 2}, data: {launcher: {partition: cpu}}}
hydra: {launcher: {nodes: 2, gres: "gpu:h100:2", array_parallelism: 1}}
""",
    )
    ablate("run", study, "model=150m", SLURM, HELD, "--detach")
    asked = jobs("runs/large")
    fields = ("Partition", "NumTasks", "TresPerNode")
    assert {key.partition("-")[0]: tuple(map(job.get, fields)) for key, job in asked.items()} == {
        "items": ("cpu", "1", None),
        "tokens": ("cpu", "1", None),
        "pretrain": ("main", "4", "gres:gpu:h100:2"),
        "extend": ("main", "2", "gres:gpu:h100:2"),
        "eval": ("main", "1", "gres:gpu:h100:1"),
    }
    [pretrain] = (job for key, job in asked.items() if key.startswith("pretrain"))
    assert "01:00:00" < pretrain["TimeLimit"] <= "12:00:00"
    assert pretrain["MinMemoryNode"] == "18000M"
    in_order = sorted(asked.values(), key=lambda job: int(job["JobId"]))
    for before, job in pairwise(in_order):  # One at a time, as asked.
        assert f"afterany:{before['JobId']}" in job["Dependency"]

    ablate("cancel", "runs/large")
    assert not queue()
    assert set(ablate.states("runs/large")) == {"pending"}


SLOW_AT_FIRST = """
    import os, time
    if "SLURM_PROCID" in os.environ and "SLURM_RESTART_COUNT" not in os.environ:
        import torch.distributed.checkpoint as dcp
        from ablate.train.trainer import Trainer

        Trainer.step = lambda *args, step=Trainer.step: time.sleep(0.3) or step(*args)
        if "hangs" in os.environ["SLURM_JOB_NAME"]:
            dcp.save = lambda *_, **__: time.sleep(600)
"""


def test_two_nodes_are_requeued_at_a_real_time_limit_even_if_their_save_outlasts_it(ablate):
    shared = (*LONG, SLURM, "data_root=data", "hydra.launcher.nodes=2")
    ablate("data", *shared)
    ablate("run", *shared, "root=whole")
    limited = (with_prelude(ablate, SLOW_AT_FIRST), "+runtime.pretrain.launcher.timeout_min=2")
    for name in ("saves", "hangs"):
        ablate(
            "run", *shared, *limited, f"name={name}", "hydra.launcher.signal_delay_s=30", "--detach"
        )
    wait_until(lambda: not queue(), 600)
    for root in ("runs/saves", "runs/hangs"):
        [job] = (job for key, job in jobs(root).items() if key.startswith("pretrain"))
        assert (job["Restarts"], job["NodeList"], job["JobState"]) == (
            "1",
            "node[1-2]",
            "COMPLETED",
        )
        torch.testing.assert_close(outcomes(root), outcomes("whole"), atol=0, rtol=0)
    assert steps_done("runs/saves") == 400 < steps_done("runs/hangs")


def test_a_failure_on_the_second_rank_fails_its_job_and_no_other(ablate):
    breaks = """
        import os
        if os.environ.get("SLURM_PROCID") == "1":
            from ablate.study.execute import training

            def train(trainer, *rest, train=training.train):
                1 / (trainer.model.config.kv_heads - 1)
                return train(trainer, *rest)

            training.train = train
    """
    study = (*ONE_MODEL, "model.kv_heads=1,2", "hydra.launcher.tasks_per_node=2")
    ablate("data", *study[:-1])
    reply = ablate("run", *study, SLURM, with_prelude(ablate, breaks), code=1)
    assert "rank 1: ZeroDivisionError" in reply.out
    assert ablate.states() == ["failed", "pending", "done", "done"]
    wait_until(lambda: not queue())
    states = sorted(job["JobState"] for job in jobs("runs/micro").values())
    assert states == ["CANCELLED", "COMPLETED", "COMPLETED", "FAILED"]


def test_cancel_saves_and_a_second_command_builds_on_the_firsts_jobs(ablate):
    study = ("micro", "pretrain.tokens=10M", SLURM)
    ablate("data", *study)
    ablate("run", *study, "--detach")
    ablate("run", *study, "extend.lr=0.01", "--detach")
    assert len(queue()) == 6
    wait_until(lambda: steps_done("runs/micro") > 5)
    assert ablate.states() == ["running", "queued", "queued", "queued"] * 2
    ablate("cancel", "runs/micro")
    assert not queue()
    [stage, *_] = ablate("status", "--json").json
    assert stage["state"] == "interrupted"
    assert f"from step {steps_done('runs/micro')}" in stage["reason"]


AT_MOST_TWO = """#!/bin/sh
if [ "$(squeue -h | wc -l)" -ge 2 ]; then
  echo "sbatch: error: QOSMaxSubmitJobPerUserLimit" >&2
  exit 1
fi
exec {} "$@"
"""


def test_past_a_limit_on_submitted_jobs_the_jobs_submit_the_rest(ablate, monkeypatch):
    (sbatch := ablate.folder / "sbatch").write_text(AT_MOST_TWO.format(shutil.which("sbatch")))
    sbatch.chmod(0o755)
    monkeypatch.setenv("PATH", f"{ablate.folder}:{os.environ['PATH']}")
    assert "the other 2 follow" in ablate("run", *ONE_MODEL, SLURM, "--detach").err
    assert set(ablate.states()) == {"queued"}
    wait_until(lambda: not queue())
    assert set(ablate.states()) == {"done"}


def test_a_lost_job_is_dead_and_a_refused_one_leaves_nothing_queued(ablate):
    refused = ("run", "micro", SLURM, "+runtime.eval.launcher.partition=x", HELD)
    assert "Slurm refused the job for eval" in ablate(*refused, code=2).err
    assert not queue()
    assert set(ablate.states()) == {"pending"}
    ablate("data", "micro")
    ablate("run", "micro", SLURM, HELD, "--detach")
    subprocess.run(["scancel", *queue()], check=True)
    wait_until(lambda: not queue())
    assert ablate.states() == ["dead", "pending", "pending", "pending"]


def test_a_task_that_does_not_fit_is_refused_before_anything_is_queued(ablate):
    words = ("run", "micro", SLURM, "eval.tasks=[synthetic_rag]", "--detach")
    assert "does not fit" in ablate(*words, code=2).err
    assert not queue()
