"""Any number of commands can share a root."""

import re
import subprocess
import sys
import time

import pytest

from ablate.study.execute import training
from ablate.study.store import locks
from analysis import Analysis
from tests.studies import start


def finish(processes):
    outputs = [process.communicate()[0] for process in processes]
    assert [process.returncode for process in processes] == [0] * len(processes), outputs
    return outputs


def test_each_command_prints_its_own_study_and_the_report_names_the_others(ablate, monkeypatch):
    study = ("micro", "eval=none", "eval.tasks=[]")
    own, other = ablate("run", *study, "root=a").out, []

    def second_command_meanwhile(*arguments, train=training.train):
        monkeypatch.setattr(training, "train", train)
        other.extend(finish([start("run", *study, "pretrain.lr=1e-5")]))
        return train(*arguments)

    monkeypatch.setattr(training, "train", second_command_meanwhile)
    table, source = ablate("run", *study).out.split("For figures and more tables: ablate report ")
    assert own.startswith(table)
    [first], [second] = (re.findall(r"extend is ([\d.]+)\.", text) for text in (table, other[0]))
    assert first != second
    assert f"extend is {first}." in ablate("report", source.strip()).out
    latest = ablate("report", "runs/micro").out
    assert f"extend is {second}." in latest
    assert source.strip().removeprefix("runs/micro/") in latest


def test_going_back_to_earlier_settings_brings_back_all_of_their_runs(ablate):
    for words in (["seed=0"], ["seed=1"], ["extend.lr=0.01"], ["seed=0"]):
        ablate("run", "micro", *words)
    assert sorted(Analysis("runs/micro").results.runs["seed"]) == [0, 1]


def test_a_diverged_run_stays_in_the_report(ablate):
    ablate("run", "micro", "pretrain.lr=1e-3,1e30")
    ablate("run", "micro", "pretrain.lr=1e-3,2e-3")
    assert sorted(Analysis("runs/micro").results.runs["state"]) == ["diverged", "done", "done"]


def test_going_back_to_an_earlier_corpus_brings_back_all_of_its_runs(ablate):
    own = ("sources.own.files=own.txt", "sources.own.separator='|'", "pretrain.mixture=[own]")
    for word, seeds in (("one", "0,1"), ("two", "0"), ("one", "0")):
        (ablate.folder / "own.txt").write_text("|".join(f"{word} {n}" for n in range(99)))
        ablate("run", "micro", *own, f"seed={seeds}")
    assert sorted(Analysis("runs/micro").results.runs["seed"]) == [0, 1]


@pytest.mark.slow
def test_three_seeds_and_then_three_models_at_once_are_all_in_the_report(ablate):
    finish([start("run", "micro", f"seed={seed}") for seed in range(3)])
    assert sorted(Analysis("runs/micro").results.runs["seed"]) == [0, 1, 2]
    models = sorted(map(str, ablate.folder.glob("runs/micro/stages/extend-*")))
    settings = ("eval=toy", "eval.samples=6", "wandb.mode=disabled")
    finish([start("eval", model, *settings) for model in models])
    cells = Analysis("runs/eval").cells
    assert sorted(cells["start.model"]) == models
    assert list(cells["runs"]) == [1, 1, 1]


def test_pruning_keeps_what_an_interrupted_stage_of_other_settings_needs(ablate, monkeypatch):
    def interrupt(trainer, *rest, train=training.train):
        if trainer.stage.length == 64:
            raise KeyboardInterrupt
        return train(trainer, *rest)

    with monkeypatch.context() as patch:
        patch.setattr(training, "train", interrupt)
        ablate("run", "micro", code=130)
    assert ablate.states() == ["done", "done", "interrupted", "pending"]
    ablate("run", "micro", "extend.tokens=256")
    assert "--abandoned frees" in ablate("prune", "runs/micro", "--weights").out
    assert "pretrain: step" not in ablate("run", "micro").err
    ablate("prune", "runs/micro", "--weights", "--abandoned")
    assert not list(ablate.folder.rglob("*.safetensors"))


# A node on whose file system `flock` excludes nobody else.
NODE = """import fcntl, socket, sys, time
from pathlib import Path
from ablate.study.store import locks
fcntl.flock, socket.gethostname = lambda *_: None, lambda: sys.argv[1]
locks._HEARTBEAT_SECONDS = 0.05
"""


def test_a_lock_holds_across_nodes_where_flock_does_not(tmp_path):
    adds = """
for _ in range(20):
    with locks.locked(Path("lock")):
        count = int(Path("count").read_text())
        time.sleep(0.005)
        Path("count").write_text(str(count + 1))
"""
    (tmp_path / "count").write_text("0")
    finish([subprocess.Popen([sys.executable, "-c", NODE + adds, n], cwd=tmp_path) for n in "abc"])
    assert (tmp_path / "count").read_text() == "60"


def test_another_nodes_lock_lasts_while_it_lives_and_lapses_once_it_is_killed(
    tmp_path, monkeypatch
):
    monkeypatch.setattr(locks, "_LAPSE_SECONDS", 1)
    holds = 'with locks.locked(Path("lock")): print(flush=True), time.sleep(60)'
    command = [sys.executable, "-c", NODE + holds, "far"]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE) as node:
        node.stdout.readline()
        time.sleep(1.5)
        was_held = locks.is_locked(tmp_path / "lock")
        with locks.locked(tmp_path / "lock", patience=0) as was_won:
            node.kill()
    assert was_held
    assert not was_won
    with locks.locked(tmp_path / "lock", patience=10) as is_won:
        assert is_won
