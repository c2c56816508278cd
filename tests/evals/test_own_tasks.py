"""A user's own file, as people save it, under default settings."""

import json
from collections import Counter

import numpy as np
import pandas as pd
import pytest
import torch

import ablate as package
from ablate.data.tokenizer import Tokenizer
from ablate.infer.engine import Engine
from ablate.model.config import ModelConfig
from ablate.model.weights import to_transformers
from analysis import Analysis
from evals import TaskError
from evals.graders import Graders
from evals.kinds import kind_of
from evals.metrics import score_reply
from evals.scoring import score_outputs
from tests.checkpoints import CONTEXT, ask_one_question, save_checkpoint
from tests.reference import lively_model

ROWS = [
    {"context": f'Code {n}; "is", {n}{n}.\nÉ', "question": f"Code {n}?", "answer": n * 11}
    for n in (1, 2)
]
CLEAN = "\n".join(map(json.dumps, ROWS))
TABLE = pd.DataFrame(ROWS)
CHOICE = {"context": "c", "question": "q", "choices": ["Rome", "Oslo", "La Paz"]}


def spaced_line(row):
    return "\n" + ", ".join('"' + str(cell).replace('"', '""') + '"' for cell in row.values())


@pytest.fixture
def own(build, tmp_path):
    def task_items_and_texts(rows, name="t.jsonl", length=200, **changes):
        content = "\n".join(map(json.dumps, rows)) if isinstance(rows, list) else rows
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return build("mine", length, file=str(tmp_path / name), **changes)

    return task_items_and_texts


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("t.jsonl", CLEAN),
        ("t.jsonl", "\ufeff" + CLEAN.replace("\n", "\r\n\r\n")),
        ("t.txt", CLEAN.replace('"question"', '"Question"')),
        ("t.json", CLEAN),
        ("t.json", json.dumps(ROWS, indent=2)),
        ("t.csv", TABLE.to_csv(index=False) + "\n,,\n"),
        ("T.CSV", "\ufeff" + TABLE.rename(columns=str.title).to_csv(sep=";")),
        ("t.json", json.dumps([row | {"answer": f" {row['answer']} "} for row in ROWS])),
        ("t.csv", ", ".join(TABLE) + "".join(map(spaced_line, ROWS))),
        ("t.tsv", TABLE.assign(answer=[["11"], ["22"]]).to_csv(sep="\t", index=False)),
        ("t.parquet", TABLE.assign(answer=[[11.0], [22.0]], id=None).to_parquet()),
    ],
    ids=lambda value: value if len(value) < 12 else "",
)
def test_every_format_gives_the_same_items(own, name, content):
    _, items, prompts = own(content, name, shots=1)
    demo = "Question: Code 1?\nAnswer: 11\n\n"
    assert prompts == (f"{demo}{ROWS[1]['context']}\n\nQuestion: Code 2?\nAnswer:",)
    assert items[0].answers == ["22"]


@pytest.mark.parametrize(
    ("content", "changes", "message"),
    [
        (f"{CLEAN}\n\ntitle", {}, "line 4 is not a JSON object"),
        ('{"context": "c", "question": "q", "answers": []}', {}, "line 1: `answers`"),
        ('{"context": "c", "question": "q", "answers": NaN}', {}, "`answers` is missing"),
        ('{"context": "c", "question": "q", "answers": ["a", NaN]}', {}, "`answers` is missing"),
        ('{"context": "c", "question": null, "answers": "a"}', {}, r"uses \{question\}"),
        (CLEAN.replace("context", "passage"), {}, "the task's `columns`"),
        ("A title\n" + TABLE.to_csv(), {"name": "t.csv"}, "put the header first"),
        ("context,question,answer\na,b,c\na,b,c,d", {"name": "t.csv"}, "line 3"),
        (TABLE.to_csv().encode("cp1252"), {"name": "t.csv"}, "not UTF-8"),
        ('context\tquestion\tanswer\n"a\tb\tc\n"d" e\tf\tg', {"name": "t.tsv"}, "expected after"),
        ("context,question,answer\na,b,NaN", {"name": "t.csv"}, "row 2: `answers` is missing"),
        (CLEAN, {"columns": {"id": "docid"}}, "nothing under docid"),
        (CLEAN, {"name": "t.parquet"}, "cannot read"),
        (CLEAN, {"template": "{context} {hint}"}, r"uses \{hint\}"),
        (CLEAN, {"template": "{question}"}, r"no \{context\}"),
        (CLEAN, {"template": "{context}", "shots": 1}, r"no \{demos\}"),
        (CLEAN, {"template": "{context.__class__}"}, "brace"),
        (CLEAN, {"metrics": "NDCG@10"}, "has no NDCG@10"),
        (CLEAN, {"kind": "multiple-choice"}, "did you mean multiple_choice"),
        (CLEAN, {"shot": 1}, "no field 'shot'"),
        (CLEAN, {"like": "mine"}, "`like` itself"),
        (CLEAN, {"like": "ragg"}, "did you mean rag"),
        ([CHOICE | {"answer": 1}], {"kind": "multiple_choice"}, "answers_are"),
        ([CHOICE | {"answer": "D"}], {"kind": "multiple_choice"}, "none of the 3"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 30 else "",
)
def test_bad_tasks_name_the_cause(own, content, changes, message):
    with pytest.raises(TaskError, match=message):
        own(content, **changes)


@pytest.mark.parametrize(
    ("reply", "answer", "expected"),
    [
        ("Barcelona", "B", 0), ("B", "B", 1), ("b.", "B", 1), ("It is (A).", "A", 1),
        ("A", "A", 1), ("A city in Spain", "A", 0), ("A is right", "A", 1), ("B, a port", "A", 0),
        ("in 1945", "4", 0), ("35", "3.5", 0), ("3.5", "5", 0), ("It is 3.5.", "3.5", 1),
        ("-5", "5", 0), ("1,000 men", "1000", 1), ("incorrect", "correct", 0),
        ("the US", "U.S.", 1), ("C++", "C", 0), ("in C++.", "C++", 1),
        ("Beatles", "The Beatles", 1),
        ("well-known", "well known", 1), ("首都是北京。", "北京", 1), ("ÉCOLE", "école", 1),
        ("use ->", "->", 1), ("", "->", 0), ("3.5km", "3", 0), (".5", "5", 0), (".5", "0.5", 1),
        ("$3.50", "3.5", 1), ("2.0", "2", 1), ("100", "1", 0), ("दाल", "दिल", 0),
        ("서울입니다", "서울", 1), ("The answer is A as stated", "A", 1), ("I think B", "I", 0),
    ],
)  # fmt: skip
def test_answers_match_as_whole_words_and_numbers(reply, answer, expected):
    scores = score_reply("qa", reply, [answer], whole_words=True)
    assert scores["substring_exact_match"] == expected
    assert scores["exact_match"] <= expected


@pytest.mark.parametrize(
    ("name", "cell", "answers"),
    [
        ("t.csv", "['Paris' \"the City's\"]", ["Paris", "the City's"]),
        ("t.csv", "[1945, 1946]", ["1945", "1946"]),
        ("t.csv", "[x] done", ["[x] done"]),
        ("t.parquet", '["a", "b"]', ['["a", "b"]']),
        ("t.parquet", np.float32(1.1), ["1.1"]),
    ],
)
def test_only_a_csv_files_answers_are_read_as_lists(own, name, cell, answers):
    context = '[{"text": "hi", "user": "x"}]' + " " * 200_000
    table = pd.DataFrame({"id": ["k"], "context": context, "question": "q", "answer": [cell]})
    table = table.set_index("id")
    _, [item], [prompt] = own(table.to_csv() if "csv" in name else table.to_parquet(), name)
    assert (item.answers, item.cluster, prompt[:30]) == (answers, "k", context[:30])


def test_whole_words_are_the_default_for_a_file(own):
    task, items, _ = own([{"context": "c", "question": "q", "answer": 4}])
    result = score_outputs(task, items, [{"text": "1945", "log_likelihood": 0}], Graders())
    assert result.means()["substring_exact_match"] == 0


def test_the_sample_is_random_and_grows_by_extension(own):
    rows = [{**ROWS[0], "depth": n // 100 / 3, "id": None} for n in range(400)]
    few, many = (own(rows, samples=count)[1] for count in (100, 200))
    assert many[:100] == few
    assert all(15 <= count <= 35 for count in Counter(item.depth for item in few).values())
    assert len({item.cluster for item in few}) == 100


def test_an_overlong_prompt_is_flagged_when_it_loses_its_answer(own):
    row = {"context": "filler " * 20 + "gold", "question": "?", "answers": ["gold"]}
    _, [item], _ = own([row], length=64, new_tokens=8)
    assert (len(item.prompt), item.is_truncated, item.lost_answer) == (56, True, True)


def test_a_long_answer_has_room(own):
    _, [item], _ = own([{**ROWS[0], "answer": "x" * 30}])
    assert item.new_tokens == 31


@pytest.mark.parametrize(
    ("row", "changes"),
    [
        (CHOICE | {"answer": "Oslo"}, {}),
        (CHOICE | {"answer": "b"}, {}),
        (CHOICE | {"answer": 1}, {"answers_are": "from_0"}),
        (
            {"text": "c", "question": "q", "x": "Rome", "y": "Oslo", "z": "La Paz", "key": 2},
            {"answers_are": "from_1", "columns": {"choices": [*"xyz"], "answer": "key"}},
        ),
    ],
)
def test_multiple_choice_takes_transformers_likeliest_option(own, tokenizer, row, changes):
    task, items, [prompt] = own([row], kind="multiple_choice", **changes)
    decoder = lively_model(ModelConfig(vocab_size=len(tokenizer), layers=2))
    reference, expected = to_transformers(decoder), []
    for option in CHOICE["choices"]:
        tokens = torch.tensor(tokenizer.encode([f"{prompt} {option}"]))
        labels = tokens.masked_fill(torch.arange(tokens.shape[1]) < len(prompt), -100)
        expected.append(-reference(tokens, labels=labels).loss.item() * (1 + len(option)))
    engine = Engine(decoder, torch.device("cpu"), torch.float32)
    [(_, output)] = kind_of(task).ask(engine, tokenizer, task, items)
    result = score_outputs(task, items, [output], Graders())
    assert output["log_likelihoods"] == pytest.approx(expected, abs=1e-3)
    assert result.means()["acc"] == 100 * (max(expected) == expected[1])
    probability = 100 * torch.tensor(expected).softmax(0)[1].item()
    assert result.means()["probability"] == pytest.approx(probability, rel=1e-2)
    assert result.chance == pytest.approx(100 / 3)


def test_listed_choices_are_scored_by_their_letters_and_a_tie_is_shared(own):
    changes = {"kind": "multiple_choice", "template": "{context}\n{choices}"}
    task, items, prompts = own([CHOICE | {"answer": "Oslo"}], **changes)
    assert (prompts, items[0].answers) == (("c\nA. Rome\nB. Oslo\nC. La Paz\nAnswer:",), ["B"])
    result = score_outputs(task, items, [{"log_likelihoods": [-1, -1, -9]}], Graders())
    assert result.means()["acc"] == 50


@pytest.fixture
def study(ablate):
    def with_rows(sizes, lengths):
        rows = [
            {
                "context": ["x" * each for each in np.ravel(size)],
                "question": "?",
                "answer": "ab"[n % 2],
                "Side": "LR"[n % 2],
            }
            for n, size in enumerate(sizes)
        ]
        (ablate.folder / "t.jsonl").write_text("\n".join(map(json.dumps, rows)))
        text = f"eval: {{tasks: [], lengths: {lengths}, define: {{mine: {{file: t.jsonl}}}}}}"
        return package.Study(ablate.study("own", text))

    return with_rows


@pytest.mark.parametrize(
    ("sizes", "lengths", "expected"),
    [
        ([80] * 4, "[256, 64k]", {128: 4}),
        ([80] * 4, "[64k]", {128: 4}),
        ([(80, 1600)], "[256, 512, 1k]", {128: 1}),
        ([150, 150, 150, 700], "[256, 1k, 4k]", {256: 4, 1024: 1}),
    ],
)
def test_a_score_stands_only_at_a_length_that_the_prompts_reach(study, sizes, lengths, expected):
    own = study(sizes, lengths)
    scores = own.run().results.scores.query("headline and stage == 'extend'")
    assert dict(zip(scores["length"], scores["items"], strict=True)) == expected
    assert own.items().groupby("length").size().to_dict() == expected


def test_scores_are_sliced_by_a_rows_own_fields(ablate, study):
    own = study([80] * 6, "[128]")
    own.run()
    by_side = own.items().groupby("Side")["answer_log_likelihood"].mean()
    sliced = Analysis("runs/own", metric="answer_log_likelihood", slice={"side": "r"})
    assert sliced.cells["mean"][0] == pytest.approx(by_side["R"])
    assert by_side["R"] != pytest.approx(by_side["L"])
    assert "side=l" in ablate("report", "runs/own", "--slice", "side=L").out
    assert "did you mean side" in ablate("report", "runs/own", "--slice", "sid=L", code=2).err


def test_models_whose_tokenizers_give_other_lengths_are_still_compared(ablate):
    plain = save_checkpoint(ablate.folder / "plain")
    terse = save_checkpoint(
        ablate.folder / "terse", backend=Tokenizer.of_bytes(["The gate is shut. The ferry"]).backend
    )
    ask_one_question(ablate, plain, terse, context=CONTEXT[:172])
    analysis = Analysis("runs/eval", metric="answer_log_likelihood")
    assert analysis.outcome.selection.length == 128
    assert analysis.effects["estimate"].notna().all()
    assert analysis.outcome.items["run"].nunique() == 2
