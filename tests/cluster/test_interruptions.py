"""Kills, signals, a full disk and a damaged checkpoint lose no finished work."""

import os
import random
import shutil
import signal
import subprocess
import time

import pytest
import torch

from tests.studies import COMMAND, outcomes, start, wait_until

STUDY = ("micro", "model.window_ratio=0.5", "pretrain.tokens=2560", "extend.tokens=1280")
SAVING_OFTEN = "runtime.checkpoint_minutes=0.0005"


def assert_same_as_unbroken(root):
    torch.testing.assert_close(outcomes(root), outcomes("whole"), atol=0, rtol=0)


def is_saving(root):
    return any(
        name.endswith(".partial")
        for folder in root.glob("stages/*/checkpoints")
        for name in next(os.walk(folder), [0, []])[1]
    )


@pytest.mark.slow
def test_a_run_killed_at_twenty_random_moments_ends_each_time_as_an_unbroken_one(ablate):
    options = (*STUDY, SAVING_OFTEN, "data_root=data")
    ablate("data", *options)
    unbroken = start("run", *options, "root=whole")
    wait_until(lambda: any(ablate.folder.glob("whole/stages/*/metrics.jsonl")))
    began = time.monotonic()
    wait_until(lambda: len(ablate.finished("whole")) == 4)
    seconds, moments = time.monotonic() - began, random.Random(0)
    unbroken.communicate()
    torn_saves = deaths = 0
    for trial in range(20):
        root = ablate.folder / f"killed{trial}"
        process = start("run", *options, f"root={root}")
        wait_until(lambda: any(root.glob("stages/*/metrics.jsonl")))  # noqa: B023
        time.sleep(moments.uniform(0, seconds) / (3 if trial % 2 else 1))
        if trial % 2:
            wait_until(lambda: is_saving(root) or process.poll() is not None)  # noqa: B023
        process.kill()
        process.communicate()
        torn_saves += is_saving(root)
        deaths += "dead" in ablate.states(root)
        ablate("run", *options, f"root={root}")
        assert_same_as_unbroken(root)
        assert not is_saving(root)
    print(f"{deaths} kills hit a stage, and {torn_saves} hit a save")
    assert deaths >= 10
    assert torn_saves >= 3


@pytest.mark.slow
@pytest.mark.parametrize(
    ("number", "launcher"),
    [(signal.SIGTERM, "basic"), (signal.SIGINT, "basic"), (signal.SIGINT, "joblib")],
)
def test_a_signal_saves_the_step_and_no_step_is_repeated(ablate, number, launcher):
    options = ("micro", "pretrain.tokens=64000", "seed=0,1", f"hydra/launcher={launcher}")
    options += ("hydra.launcher.n_jobs=2",) * (launcher == "joblib")
    process = start(
        "run",
        *options,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    wait_until(lambda: any(ablate.folder.glob("runs/micro/stages/*/metrics.jsonl")))
    os.killpg(process.pid, number)
    assert "saved step" in process.communicate()[0]
    assert process.returncode == 130
    assert set(ablate.states()) == {"interrupted", "pending"}
    assert not ablate.finished()
    assert "resuming at step" in ablate("run", *options[:3]).err
    for metrics in ablate.folder.glob("runs/micro/stages/pretrain-*/metrics.jsonl"):
        assert metrics.read_text().count('"step"') == 500


SAVES_SLOWLY = """
    import time
    import torch.distributed.checkpoint as dcp

    dcp.save = lambda *args, save=dcp.save, **options: time.sleep(40) or save(*args, **options)
"""


@pytest.mark.slow
def test_a_save_of_forty_seconds_after_a_signal_completes_on_two_ranks(ablate):
    options = ("micro", "pretrain.tokens=1M", "runtime.processes=2")
    process = start("run", *options, env=os.environ | ablate.prelude(SAVES_SLOWLY))
    wait_until(lambda: any(ablate.folder.glob("runs/micro/stages/*/metrics.jsonl")))
    process.terminate()
    assert "saved step" in process.communicate()[0]
    assert any(ablate.stage("pretrain").glob("checkpoints/step-*/checksums.json"))


def test_a_damaged_last_checkpoint_is_named_and_the_one_before_it_is_used(ablate, monkeypatch):
    ablate("run", *STUDY, "root=whole")
    with monkeypatch.context() as patch:
        patch.setattr("ablate.study.execute.training._save_model", lambda *_: 1 / 0)
        ablate("run", *STUDY, "runtime.checkpoint_minutes=0", code=1)
    data = next(ablate.stage("pretrain").glob("checkpoints/step-*20/*.distcp"))
    data.write_bytes(data.read_bytes()[:-500] + bytes(500))
    log = ablate("run", *STUDY).err
    assert "step-000000020 is damaged" in log
    assert "resuming at step 19" in log
    assert_same_as_unbroken("runs/micro")


@pytest.mark.slow
def test_a_full_disk_gives_a_clear_message_and_keeps_the_earlier_checkpoint(ablate):
    if subprocess.run(["unshare", "--mount", "true"], check=False).returncode:
        pytest.skip("needs the right to mount a small file system")
    options = (*STUDY, "data_root=data")
    ablate("run", *options, "root=whole")
    (ablate.folder / "small").mkdir()
    # There is room for one checkpoint of 0.8 MB, and not for the next.
    script = (
        'mount -t tmpfs -o size=1400k none small && "$@"; code=$?; cp -a small kept; exit $code'
    )
    command = [*COMMAND, "run", *options, "root=small", "runtime.checkpoint_minutes=0"]
    full = subprocess.run(
        ["unshare", "--mount", "sh", "-c", script, "sh", *command],
        capture_output=True,
        text=True,
        check=False,
    )
    assert full.returncode == 1
    assert "No space left on device); free some space" in full.stdout
    assert "Traceback" not in full.stderr
    shutil.rmtree("small")
    assert "resuming at step 1" in ablate("run", *options, "root=kept").err
    assert_same_as_unbroken("kept")


@pytest.mark.slow
@pytest.mark.parametrize("how", ["hydra/launcher=joblib", "runtime.processes=2"])
def test_cancel_stops_a_command_and_one_that_waits_for_it(ablate, how):
    options = ("micro", "pretrain.tokens=10M", how)
    first = start("run", *options)
    wait_until(lambda: any(ablate.folder.glob("runs/micro/stages/*/metrics.jsonl")))
    second = start("run", *options)
    assert any("Stages:" in line for line in second.stdout)
    assert "goes on from step" in ablate("cancel", "runs/micro").out
    assert [process.wait(60) for process in (first, second)] == [130, 130]
    assert ablate.states() == ["interrupted", "pending", "pending", "pending"]
    assert "No job" in ablate("cancel", "runs/micro").out


@pytest.mark.slow
def test_cancel_stops_ranks_whose_command_was_killed(ablate):
    process = start("run", "micro", "pretrain.tokens=10M", "runtime.processes=2")
    wait_until(lambda: any(ablate.folder.glob("runs/micro/stages/*/metrics.jsonl")))
    process.kill()
    ablate("cancel", "runs/micro")
    assert ablate.states()[0] == "interrupted"


ONE_CELL_BREAKS = """
    import os
    from torch.distributed import DistBackendError
    from ablate.train.trainer import Trainer

    def step(self, batches, step=Trainer.step):
        config = self.model.config
        if (config.kv_heads, config.vocab_size, self.world.rank) == (1, 576, self.world.size - 1):
            {}
        return step(self, batches)

    Trainer.step = step
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("how", "fault", "state", "reason"),
    [
        (
            "runtime.processes=2",
            "raise DistBackendError('NCCL error\\nLast error: no route')",
            "failed",
            "rank 1: DistBackendError: NCCL error Last error: no route",
        ),
        ("hydra/launcher=joblib", "os.kill(os.getpid(), 9)", "dead", "killed"),
    ],
)
def test_a_stage_that_breaks_says_why_and_takes_no_other_with_it(ablate, how, fault, state, reason):
    environment = os.environ | ablate.prelude(ONE_CELL_BREAKS.format(fault))
    process = start(
        "run", "micro", "model.kv_heads=1,2", "extend.enabled=false", how, env=environment
    )
    output = process.communicate()[0]
    assert process.returncode == 1, output
    assert ablate.states() == [state, "pending", "done", "done"]
    assert ablate("status", "--json").json[0]["reason"].startswith(reason)
