"""Whatever a stage reads is in its key, and is checked when it is read."""

import json
import shutil

import pytest

from ablate.data.building.parts import Part
from ablate.study.execute import engines
from ablate.study.launch import driver
from analysis import Analysis

SCORING = ("eval=toy", "eval.lengths=[64]", "eval.samples=12", "wandb.mode=disabled", "--json")


@pytest.fixture
def change_after_planning(monkeypatch):
    def arrange(change):
        changes = [change]
        monkeypatch.setattr(driver, "start_afresh", lambda: changes and changes.pop()())

    return arrange


@pytest.fixture
def checkpoints(ablate):
    """`last` is a copy of the first of two models, and the function overwrites it in place."""
    ablate("run", "micro", "seed=0,1")
    first, second = sorted(ablate.folder.glob("runs/micro/stages/extend-*/model"))
    shutil.copytree(first, "last")

    def overwrite():
        with (ablate.folder / "last/weights.safetensors").open("r+b") as file:
            file.write((second / "weights.safetensors").read_bytes())

    return first, overwrite


def values(reply):
    return [row["value"] for row in reply.json]


def test_a_checkpoint_that_is_overwritten_before_it_is_read_stores_no_score(
    ablate, checkpoints, change_after_planning
):
    first, overwrite = checkpoints
    change_after_planning(overwrite)
    assert (
        "last changed after the study was planned" in ablate("eval", "last", *SCORING, code=1).out
    )
    assert not list(ablate.folder.glob("runs/eval/outputs/*/*"))
    assert values(ablate("eval", first, *SCORING)) == values(
        ablate("eval", first, *SCORING, "root=r")
    )


def test_a_checkpoint_that_is_overwritten_while_it_is_scored_keeps_its_own_scores(
    ablate, checkpoints, monkeypatch
):
    first, overwrite = checkpoints
    expected = values(ablate("eval", first, *SCORING, "precision=fp32", "root=apart"))

    def loaded_then_overwritten(*arguments):
        engine = engines.outside_engine(*arguments)
        overwrite()
        return engine

    monkeypatch.setattr("ablate.study.execute.evaluation.outside_engine", loaded_then_overwritten)
    assert values(ablate("eval", "last", *SCORING, "precision=fp32")) == expected


def test_a_checkpoint_that_is_overwritten_before_training_starts_from_it_is_refused(
    ablate, checkpoints, change_after_planning
):
    change_after_planning(checkpoints[1])
    study = ("micro", "start.model=last", "root=on", "runtime.device=cpu", "model.window=16")
    assert "changed after the study was planned" in ablate("run", *study, code=1).out
    assert not ablate.finished("on")


def test_a_corpus_that_changes_while_it_is_tokenised_leaves_no_store(ablate, monkeypatch):
    corpus = ablate.folder / "own.txt"
    corpus.write_text("|".join(f"text {n}" for n in range(99)))

    def changed_then_run(part, encoder, run=Part.run):
        corpus.write_text(corpus.read_text() + "|more")
        run(part, encoder)

    monkeypatch.setattr(Part, "run", changed_then_run)
    own = ("sources.own.files=own.txt", "sources.own.separator='|'", "pretrain.mixture=[own]")
    assert "source own changed" in ablate("run", "micro", *own, code=2).err
    assert len(list(ablate.folder.glob("runs/micro/data/tokens/*"))) == 1  # The toy's.


def test_a_task_file_that_changes_after_planning_leaves_no_items(ablate, change_after_planning):
    file, row = ablate.folder / "t.jsonl", '{"context": "c", "question": "q", "answer": "%s"}\n'
    file.write_text(row % "a")
    change_after_planning(lambda: file.write_text(row % "b"))
    study = ("micro", "eval.tasks=[]", "eval.define.mine.file=t.jsonl", "eval.lengths=[64]")
    assert "task mine changed" in ablate("run", *study, code=2).err
    assert not list(ablate.folder.glob("runs/micro/data/items/*"))
    assert not ablate.finished()


TASK = """task: sums
output_type: multiple_choice
test_split: test
doc_to_text: question
doc_to_choice: choices
doc_to_target: answer
metric_list: [{metric: acc}]
"""
FROM_A_FILE = "dataset_path: json\ndataset_kwargs: {data_files: {test: rows.jsonl}}"
FROM_CODE = "custom_dataset: !function rows.load"
LOADER = """import json, datasets
def load(**_):
    return {"test": datasets.Dataset.from_list(list(map(json.loads, open("rows.jsonl"))))}
"""


@pytest.mark.parametrize("origin", [FROM_A_FILE, FROM_CODE], ids=["data_files", "custom_dataset"])
def test_an_own_lm_eval_task_is_scored_again_when_its_rows_change(ablate, origin):
    (ablate.folder / "tasks").mkdir()
    (ablate.folder / "tasks/sums.yaml").write_text(TASK + origin)
    (ablate.folder / "tasks/rows.py").write_text(LOADER)

    def accuracy(answer):
        row = {"question": "1+1=", "choices": ["2", "a much longer reply"], "answer": answer}
        (ablate.folder / "rows.jsonl").write_text(json.dumps(row))
        ablate("run", "micro", "eval.lm_eval=sums", "eval.lm_eval_path=tasks")
        return Analysis("runs/micro", task="sums", metric="acc").cells["mean"][0]

    assert [accuracy(0), accuracy(1)] == [100, 0]


def test_a_local_entailment_model_is_keyed_by_its_files(ablate):
    (ablate.folder / "nli").mkdir()

    def keys(weights):
        (ablate.folder / "nli/model.safetensors").write_text(weights)
        return ablate.keys(
            "micro", "eval.tasks=[synthetic_cited_list]", "eval.nli=nli", kind="eval"
        )

    assert keys("one") == keys("one") != keys("two")
