"""A study's data: workers, kills, token files, and the stores of release 0.2.0."""

import json
import os
import shutil
import signal

import numpy as np
import pytest
import torch

from ablate.data.building.whole import write_store
from ablate.data.store import TokenStore
from ablate.study.inputs.corpora import documents_of
from ablate.study.plan.planner import make_plan
from ablate.study.plan.stages.tokens import Tokens
from ablate.study.settings.composer import Composer
from ablate.study.settings.studyfile import read_study
from tests.studies import outcomes, start, wait_until

OWN = """
sources: {own: %s}
pretrain: {mixture: [own]}
extend: {enabled: false}
eval: {tasks: []}
"""
TEXTS = [f"Note {n}: " + "word " * (n % 17) for n in range(600)]


@pytest.fixture
def study(ablate):
    (ablate.folder / "notes.jsonl").write_text("\n".join(json.dumps({"text": t}) for t in TEXTS))
    return lambda source="{files: notes.jsonl}": ablate.study("own", OWN % source)


def stored(root):
    [folder] = root.glob("data/tokens/*")
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_data_counts_each_source(ablate, study):
    [source] = ablate("data", study("{files: notes.jsonl, validation_share: 10%}"), "--json").json[
        "sources"
    ]
    tokens = sum(len(text) + 1 for text in TEXTS)
    expected = {"name": "own", "documents": 600, "tokens": tokens}
    assert source == expected | {"held_out_tokens": pytest.approx(tokens / 10, rel=0.5)}


@pytest.mark.parametrize("sample", ["", ", max_tokens: 9000"])
def test_the_store_is_the_same_from_any_number_of_workers_and_jobs(
    ablate, study, monkeypatch, sample
):
    monkeypatch.setattr("ablate.data.corpus.parts.PART_BYTES", 4000)
    for root, workers, jobs in (("one", 1, 1), ("two", 2, 1), ("shared", 2, 3)):
        monkeypatch.setenv("OMP_NUM_THREADS", str(workers))
        ablate("data", study(f"{{files: notes.jsonl, jobs: {jobs}{sample}}}"), f"root={root}")
    assert (
        stored(ablate.folder / "one")
        == stored(ablate.folder / "two")
        == stored(ablate.folder / "shared")
    )
    assert len(list(ablate.folder.glob("shared/data/stages/parts-*/result.json"))) == 3


@pytest.mark.slow
def test_a_kill_loses_only_the_parts_in_hand(ablate, study):
    with (ablate.folder / "many.jsonl").open("w") as file:
        file.writelines(json.dumps({"text": f"{n} " + "word " * 999}) + "\n" for n in range(9000))
    name = study("{files: many.jsonl}")
    process = start("data", name, start_new_session=True)

    def ledgers():
        return {
            p: p.stat().st_mtime_ns
            for p in ablate.folder.glob("runs/own/data/stages/*/parts/ledger*")
        }

    wait_until(lambda: len(ledgers()) >= 3)
    os.killpg(process.pid, signal.SIGKILL)
    process.wait()
    kept = {f"tokens.{path.name.split('.')[1]}.bin": written for path, written in ledgers().items()}
    assert len(kept) < 10
    ablate("data", name)
    [store] = ablate.folder.glob("runs/own/data/tokens/*")
    assert all((store / name).stat().st_mtime_ns <= written for name, written in kept.items())
    ablate("data", name, "root=unbroken")
    assert stored(ablate.folder / "runs/own") == stored(ablate.folder / "unbroken")


def test_token_files_train_as_their_text_does_and_an_edit_is_noticed(ablate, study, monkeypatch):
    monkeypatch.setattr("ablate.study.store.keys.SAMPLED_BYTES", 0)
    monkeypatch.setattr("ablate.study.store.keys._SAMPLED_BLOCKS", 2)
    ablate("run", study("{files: notes.jsonl, validation_share: 0}"), "root=text")
    [ids] = ablate.folder.glob("text/data/tokens/*/tokens*.bin")
    shutil.copy(ids, path := ablate.folder / "ids.npy")
    name = study("{files: ids.npy, dtype: uint16, validation_share: 0}")
    ablate("run", name)
    trained = ([v for k, v in outcomes(r).items() if "pretrain" in k] for r in ("text", "runs/own"))
    torch.testing.assert_close(*trained, atol=0, rtol=0)
    path.touch()
    assert "Launching" not in ablate("run", name).err
    np.memmap(path, "<u2", "r+")[9000] += 1
    assert "has been edited" in ablate("run", name, code=2).err


def leave_a_released_store(ablate, name):
    """Release 0.2.0 kept a store of one pass under the key of its source alone."""
    plan = make_plan(Composer(read_study(name), []))
    for corpus in (stage.corpus for stage in plan.stages_like(Tokens)):
        folder = plan.root.product(f"tokens-{corpus.key}")
        write_store(
            folder, documents_of(corpus.source), corpus.vocabulary.load().encoder, corpus.source
        )
    return TokenStore(folder)


def test_a_sound_released_store_stays_in_use_and_is_rebuilt_as_it_was(ablate, study):
    store = leave_a_released_store(ablate, study())
    assert "Tokenising" not in ablate("run", "own.yaml").err
    shutil.rmtree(store.folder)
    assert "Launching" not in ablate("run", "own.yaml").err
    ablate("run", "own.yaml", "seed=1")
    assert TokenStore(store.folder).digest == store.digest


@pytest.mark.parametrize(
    "source",
    [
        "{files: notes.jsonl, max_tokens: 5000}",
        "{files: [a.txt, b.txt]}",
        "{files: notes.jsonl}, long: {files: notes.jsonl, min_characters: 40}",
    ],
)
def test_a_released_store_with_a_wrong_sample_or_split_is_made_again(ablate, study, source):
    (ablate.folder / "a.txt").write_text("a" * 900)
    (ablate.folder / "b.txt").write_text("b" * 900)
    name = study(source)
    if "long" in source:
        (ablate.folder / name).write_text(
            (ablate.folder / name).read_text().replace("[own]", "[own, long]")
        )
    store = leave_a_released_store(ablate, name)
    assert "The code has changed (tokenising)" in ablate("data", name).err
    assert store.folder.exists()
