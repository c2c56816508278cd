import re
import shutil
import tarfile
from collections import Counter

import pytest

from evals import TaskError
from evals.assets import HelmetFile, HubSplit, WebFile, fetch
from evals.catalog import assets_of, bundled, resolve_tasks
from evals.metrics import score_reply
from evals.prompts import OMISSION
from evals.sources.helmet_files import _rag_record

HELMET = [name for name in bundled() if name.startswith("helmet_")]


@pytest.mark.parametrize("name", HELMET)
def test_helmet_tasks_read_the_documented_layout(build, data, name):
    task, items, prompts = build(name, 8192)
    assert all(asset.path(data).exists() for asset in assets_of(task, 8192, data))
    assert len(items) >= 3
    for item, prompt in zip(items, prompts, strict=True):
        assert len(item.prompt) + task.new_tokens <= 8192
        assert prompt.endswith((":", " is", " are"))
        assert score_reply(task.kind, "zzz", item.answers)[task.metrics[0]] == 0
        assert task.grader != "judge_summary" or item.grading["keypoints"]


def test_helmet_has_seven_categories_at_five_lengths(data):
    tasks = resolve_tasks(HELMET, {})
    assert Counter(task.category for task in tasks) == {
        "recall": 4, "rag": 4, "rerank": 1, "icl": 5, "long_qa": 3, "summary": 2, "cite": 2,
    }  # fmt: skip
    assert (
        assets_of(tasks[4], 131072, data)[0].name == "kilt/nq-dev-multikilt_1000_k1000_dep6.jsonl"
    )
    with pytest.raises(TaskError, match="not at 4096"):
        assets_of(tasks[4], 4096, data)


def test_rag_keeps_all_rows_of_a_question_with_the_same_demos(build):
    _, items, prompts = build("helmet_popqa", 8192, samples=100)
    assert Counter(item.cluster for item in items) == {f"asked {n}?": 6 for n in range(1, 6)}
    assert [item.depth for item in items[:6]] == [0, 0.2, 0.4, 0.6, 0.8, 1]
    [asked] = {tuple(re.findall("Question: (.*)", prompt)) for prompt in prompts[:6]}
    assert len(set(asked)) == 3
    assert not any("asked 0?" in prompt for prompt in prompts)  # Too popular, also as a demo.


def test_cut_passages_leave_the_labels_and_are_counted(build):
    _, items, prompts = build("helmet_msmarco", 8192)
    shown = re.findall(r"\[(\d+)\] w{200}", prompts[0])
    assert 20 < len(shown) < 50
    assert list(items[0].answers) == shown
    assert items[0].is_truncated
    assert items[0].lost_answer


def test_books_lose_their_end_and_short_ones_are_left_out(build):
    _, items, prompts = build("helmet_narrativeqa", 8192, samples=100)
    assert len(items) == 3
    assert len(items[0].prompt) == 8192 - 100
    assert re.search(rf"Story:\nBook 0\..*{re.escape(OMISSION)}\n\nQuestion: test 2", prompts[0])


def test_icl_shots_are_balanced_and_labels_are_drawn_afresh(build):
    _, items, prompts = build("helmet_trec_coarse", 8192, samples=8)
    mappings = set()
    for item, prompt in zip(items, prompts, strict=True):
        shots = Counter(re.findall(r"(\d)r\d+\nlabel: (\d)", prompt))
        assert list(shots.values()) == [100] * 4
        assert item.answers == [dict(list(shots))[item.cluster[0]]]
        mappings.add(frozenset(shots))
    assert len(mappings) > 1


def test_more_icl_samples_keep_every_item_in_its_place(build):
    few, many = (build("helmet_trec_coarse", 8192, samples=n)[1] for n in (10, 500))
    assert many[:10] == few
    assert len({item.cluster for item in many}) == len(many) == 80


def test_citation_demos_are_solved_from_other_rows_of_the_data(build):
    _, _, prompts = build("helmet_qampari", 8192)
    assert prompts[0].count("[5] T: d4\n\nAnswer: d1 [2].\n\n") == 2


@pytest.mark.parametrize(("depth", "expected"), [(0.4, 0.4), (39, 0.8), (None, None)])
def test_rag_depth_is_the_records_and_never_a_search_for_the_answer(depth, expected):
    row = {"question": "?", "answers": ["no"], "ctxs": [{"text": "not"}] * 50, "depth": depth}
    assert _rag_record(row, "0").depth == expected


def test_squads_distractors_come_first_from_the_golds_article(build):
    _, _, [prompt] = build("ruler_qa_1", 400, samples=1)
    assert set(re.findall(r"Word (\d\d)\d is", prompt)) == {"10"}


@pytest.mark.parametrize("suite", ["helmet", "ruler"])
def test_without_a_study_data_only_fetches(ablate, data, suite):
    settings = (f"eval={suite}", f"eval.data={data}", "eval.lengths=[8k]")
    assert f"ready in {data}" in ablate("data", *settings).out
    assert not list(ablate.folder.glob("runs/*/data/items/*"))


def test_a_dot_in_a_tasks_name_is_named_as_the_cause(ablate):
    study = ablate.study("dotted", "eval: {define: {legal_v1.2: {file: t.jsonl}}}")
    assert "no dot in a task's name" in ablate("plan", study, code=2).err


def test_changing_a_format_changes_every_task_like_it():
    tasks = resolve_tasks(["helmet_popqa", "synthetic_rag"], {"rag": {"cue": "\nReply:"}})
    assert [task.cue for task in tasks] == ["\nReply:"] * 2
    with pytest.raises(TaskError, match=r"no task in eval\.tasks uses"):
        resolve_tasks(["toy_recall"], {"rag": {"shots": 0}})


def test_fetch_keeps_only_the_wanted_files_of_the_archive(data, tmp_path, monkeypatch):
    with tarfile.open(tmp_path / "data.tar.gz", "w:gz") as archive:
        archive.add(data / "data", "data")
    monkeypatch.setattr(
        "huggingface_hub.hf_hub_download", lambda *_, **__: tmp_path / "data.tar.gz"
    )
    wanted, target = HelmetFile("json_kv/test_k105_dep6.jsonl"), tmp_path / "out"
    fetch([wanted], target)
    assert [path for path in target.rglob("*") if path.is_file()] == [wanted.path(target)]
    with pytest.raises(TaskError, match="cannot fetch absent"):
        fetch([HelmetFile("absent.jsonl")], target)


def test_nlu_utterances_lose_their_marks_and_are_labelled_by_scenario_and_intent(build):
    _, _, [prompt, *_] = build("helmet_nlu", 8192)
    shots = set(re.findall(r"u\d+ at (\d)\nlabel: (\d)", prompt))
    assert len(shots) == len({label for _, label in shots}) == 4
    assert "null" not in prompt


def test_fetch_copies_a_web_file_or_says_where_to_put_it(tmp_path):
    (tmp_path / "source").write_text('a;b\n1;"2;3"\n')
    fetch([file := WebFile("x.csv", (tmp_path / "source").as_uri(), ";")], tmp_path)
    assert list(file.rows(tmp_path)) == [{"a": "1", "b": "2;3"}]
    with pytest.raises(TaskError, match=r"put the file at .*files/y"):
        fetch([WebFile("y", (tmp_path / "absent").as_uri())], tmp_path)


def test_fetch_saves_a_split_through_the_datasets_library(data, tmp_path, monkeypatch):
    monkeypatch.setattr("datasets.config.HF_DATASETS_CACHE", tmp_path / "cache")
    monkeypatch.chdir(tmp_path)
    shutil.copytree(data / "hub/CogComp/trec/default", tmp_path / "local")
    fetch([split := HubSplit("local", "test")], tmp_path / "out")
    assert list(split.rows(tmp_path / "out")) == list(HubSplit("CogComp/trec", "test").rows(data))
