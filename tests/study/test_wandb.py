"""With the real client, offline or against a loopback server."""

import json
import os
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

    def run(*arguments, url=None, code=0):
        environment = {k: v for k, v in os.environ.items() if not k.startswith("WANDB")}
        environment |= {"HOME": str(ablate.folder), "WANDB_ERROR_REPORTING": "false"}
        environment["WANDB_BASE_URL"] = url or "http://127.0.0.1:9"
        if url:
            environment["WANDB_API_KEY"] = "0" * 40
        process = start(*arguments, env=environment, stdin=subprocess.DEVNULL)
        output = process.communicate()[0]
        assert process.returncode == code, output
        return output

    return run


def offline_steps(folder):
    command = [sys.executable, "-m", "wandb", "leet", "history", folder, "--keys", "pretrain/step"]
    rows = json.loads(subprocess.check_output(command))["rows"]
    return [row["pretrain/step"] for row in rows]


def test_without_a_login_each_cell_is_one_whole_offline_run(ablate, command):
    command("run", *STUDY)
    runs = sorted(ablate.folder.glob("runs/micro/wandb/offline-run-*"))
    assert len(runs) == 3  # Two cells and the tables.
    command("run", *STUDY)
    assert sorted(ablate.folder.glob("runs/micro/wandb/offline-run-*")) == runs
    command("run", *STUDY, "eval.samples=6")
    runs = sorted(ablate.folder.glob("runs/micro/wandb/offline-run-*"))
    assert len(runs) == 3
    assert offline_steps(runs[0]) == [*range(1, 9)]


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
