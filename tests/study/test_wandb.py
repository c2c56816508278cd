"""With the real client, offline or against a loopback server."""

import json
import os
import shutil
import subprocess
import sys

import pandas as pd
import pytest

from tests.servers import serving
from tests.studies import start
from tests.study.wandb_server import WandbServer

STUDY = ("micro", "model.kv_heads=2,1", "wandb.mode=auto")


@pytest.fixture
def command(ablate):
    """In a process of its own, with no login but the one given."""

    def run(*arguments, url=None, code=0, prelude=None):
        environment = {k: v for k, v in os.environ.items() if not k.startswith("WANDB")}
        environment |= {"HOME": str(ablate.folder), "WANDB_ERROR_REPORTING": "false"}
        environment["WANDB_BASE_URL"] = url or "http://127.0.0.1:9"
        if url:
            environment["WANDB_API_KEY"] = "0" * 40
        if prelude:
            environment |= ablate.prelude(prelude)
        process = start(*arguments, env=environment, stdin=subprocess.DEVNULL)
        output = process.communicate()[0]
        assert process.returncode == code, output
        return output

    return run


def offline_history(folder, key):
    command = [sys.executable, "-m", "wandb", "leet", "history", folder, "--keys", key]
    return [row[key] for row in json.loads(subprocess.check_output(command))["rows"]]


def test_without_a_login_each_cell_is_one_whole_offline_run(ablate, command):
    command("run", *STUDY)
    runs = sorted(ablate.folder.glob("runs/micro/wandb/offline-run-*"))
    assert len(runs) == 3  # Two cells and the tables.
    command("run", *STUDY)
    assert sorted(ablate.folder.glob("runs/micro/wandb/offline-run-*")) == runs
    command("run", *STUDY, "eval.samples=6")
    runs = sorted(ablate.folder.glob("runs/micro/wandb/offline-run-*"))
    assert len(runs) == 3
    assert offline_history(runs[0], "pretrain/step") == [*range(1, 9)]


@pytest.mark.slow
def test_online_runs_are_grouped_resumed_and_give_the_same_report(ablate, command):
    server = WandbServer()
    with serving(server) as url:
        command("run", *STUDY, "seed=0,1", "eval.samples=6", url=url)
        command("run", *STUDY, "seed=0,1", url=url)
        command("report", "wandb:lab/longablate", "--out", "mirrored", url=url)
    cells = [run for run in server.runs.values() if run["jobType"] == "cell"]
    assert [run["group"] for run in cells] == ["micro"] * 4
    assert json.loads(cells[1]["config"])["factors"]["value"] == {"model.kv_heads": 1}
    for run in cells:
        assert [row["pretrain/step"] for row in run["history"] if "pretrain/loss" in row] == [
            *range(1, 9)
        ]
        assert "extend/toy_recall/64/ruler_recall" in json.loads(run["summaryMetrics"])
    assert server.pages_served > 1
    ablate("report", "runs/micro", "--out", "local")
    pd.testing.assert_frame_equal(
        *(pd.read_csv(f"{name}/results.csv") for name in ("local", "mirrored"))
    )


@pytest.mark.slow
def test_a_refusing_server_costs_no_run_and_the_next_run_repairs_the_mirror(ablate, command):
    with serving(lambda *_: (401, {"errors": [{"message": "no"}]})) as url:
        assert "wandb failed" in command("run", *STUDY, url=url)
    assert set(ablate.states()) == {"done"}
    server = WandbServer()
    with serving(server) as url:
        assert "Launching" not in command("run", *STUDY, url=url)
    assert [len(run["history"]) for run in server.runs.values() if run["jobType"] == "cell"] == [
        12,
        12,
    ]


@pytest.mark.slow
def test_three_jobs_of_which_one_raises_are_three_closed_runs(ablate, command):
    study = ("micro", "seed=0,1,2", "wandb.mode=auto", "runtime.checkpoint_minutes=0")
    blocked = ablate.folder / "runs/micro/stages" / ablate.keys(*study, kind="pretrain")[1]
    blocked.mkdir(parents=True)
    (blocked / "checkpoints").touch()
    server = WandbServer()
    with serving(server) as url:
        command("run", *study, url=url, code=1)
    cells = [run for run in server.runs.values() if run["jobType"] == "cell"]
    assert {run["displayName"]: run["exitcode"] for run in cells} == {
        "seed=0": 0,
        "seed=1": 1,
        "seed=2": 0,
    }


GOES_ASTRAY_AFTER_STEP_5 = """
    from dataclasses import replace
    from ablate.train.trainer import Trainer

    def step(self, batches, step=Trainer.step):
        assert self.steps_done < 7
        result = step(self, batches)
        return replace(result, loss=99.0) if self.steps_done > 5 else result

    Trainer.step = step
"""


@pytest.mark.slow
@pytest.mark.parametrize("is_online", [True, False])
def test_steps_that_are_replayed_from_a_checkpoint_keep_their_new_values(
    ablate, command, is_online
):
    study = ("micro", "wandb.mode=auto", "runtime.checkpoint_minutes=0")
    server = WandbServer()
    with serving(server) as url:
        url = url if is_online else None
        first = ("run", *study, "runtime.keep_checkpoints=3")
        command(*first, url=url, code=1, prelude=GOES_ASTRAY_AFTER_STEP_5)
        for later in ablate.stage("pretrain").glob("checkpoints/step-*[67]"):
            shutil.rmtree(later)
        assert "resuming at step 5" in command("run", *study, url=url)
    rows = map(json.loads, (ablate.stage("pretrain") / "metrics.jsonl").read_text().splitlines())
    logged = [(row["step"], row["loss"]) for row in rows]
    assert logged[5:7] == [(6, 99), (7, 99)]
    if is_online:
        [history] = [run["history"] for run in server.runs.values() if run["jobType"] == "cell"]
        sent = [(r["pretrain/step"], r["pretrain/loss"]) for r in history if "pretrain/loss" in r]
        assert sent == logged
    else:
        folder = min(ablate.folder.glob("runs/micro/wandb/offline-run-*"))
        columns = (offline_history(folder, f"pretrain/{key}") for key in ("step", "loss"))
        assert list(zip(*columns, strict=True)) == logged[:5] + logged[7:]
