"""Small invented files in the layouts that HELMET and the hub data sets document."""

import json

import pyarrow
import pyarrow.parquet


def write_benchmark_files(data):
    def jsonl(name, rows):
        path = data / "data" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        lines = [json.dumps(rows)] if name.endswith(".json") else map(json.dumps, rows)
        path.write_text("\n".join(lines))

    def parquet(name, rows):
        path = data / "hub" / f"{name}.parquet"
        path.parent.mkdir(parents=True, exist_ok=True)
        pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), path)

    for task, field in (
        ("multikey_2", "answer"),
        ("multikey_3", "outputs"),
        ("multivalue", "answer"),
    ):
        row = {"context": "x is 77.", "query": "x", "type_needle_v": "numbers", field: ["77"]}
        jsonl(f"ruler/niah_{task}/validation_8192.jsonl", [row] * 5)
    pairs = {"context": '{"a": "1", "b": "2", "k": "v9"}', "demos": [["a", "1"], ["b", "2"]]}
    jsonl("json_kv/test_k105_dep6.jsonl", [{**pairs, "question": "k", "answer": "v9"}] * 5)

    def rag(prefix, passages, orderings):
        return [
            {
                "question": f"{prefix} {n}?",
                "answers": [f"gold{n}"],
                "s_pop": 5000 if n == 0 else 10,
                "ctxs": [
                    {"title": "T", "text": f"gold{n}", "has_answer": place == where}
                    for place in range(passages)
                ],
            }
            for n in range(6)
            for where in range(orderings)
        ]

    for name, depths in (("nq", 6), ("triviaqa", 6), ("hotpotqa", 3)):
        jsonl(f"kilt/{name}-dev-multikilt_1000_k50_dep{depths}.jsonl", rag("asked", 6, depths))
        jsonl(f"kilt/{name}-train-multikilt_1000_k3_dep{depths}.jsonl", rag("shown", 3, 1))
    jsonl("kilt/popqa_test_1000_k50_dep6.jsonl", rag("asked", 6, 6))
    jsonl("kilt/popqa_test_1000_k3_dep6.jsonl", rag("asked", 3, 1))
    for count, size in ((50, 200), (10, 5)):
        passages = [{"id": str(n), "text": "w" * size, "label": n % 4} for n in range(count)]
        queries = [{"qid": str(n), "query": f"q{n}", "ctxs": passages} for n in range(4)]
        jsonl(f"msmarco/test_reranking_data_k{count}_dep3.jsonl", queries * 3)
    cited = {"question": "Who?", "docs": [{"title": "T", "text": f"d{n}"} for n in range(40)]}
    jsonl(
        "alce/asqa_eval_gtr_top2000.json", [{**cited, "qa_pairs": [{"short_answers": ["d1"]}]}] * 5
    )
    jsonl("alce/qampari_eval_gtr_top2000.json", [{**cited, "answers": [["d1", "one"]]}] * 5)

    labels = ("label", "coarse_label", "fine_label", "intent")
    for name, splits in {
        "CogComp/trec/default": ("train", "test"),
        "PolyAI/banking77/default": ("train", "test"),
        "clinc/clinc_oos/plus": ("train", "validation"),
    }.items():
        for split in splits:
            rows = [
                {"text": f"{n % 4}{split[1]}{n}", **dict.fromkeys(labels, n % 4)} for n in range(80)
            ]
            parquet(f"{name}/{split}", rows)

    (data / "files").mkdir()
    columns = "userid;answerid;scenario;intent;status;answer_annotation;answer"
    utterances = [*(f'"u{n} at [time : {n % 4}]"' for n in range(80)), *["null"] * 9]
    lines = [f"1;{n};s{n % 2};i{n % 4 // 2};;{text};x" for n, text in enumerate(utterances)]
    (data / "files/NLU-Data-Home-Domain-Annotated-All.csv").write_text("\n".join([columns, *lines]))

    books = ["short", "brief", *(f"Book {n}. " + "word " * 110_000 for n in range(3)), "tiny"]
    for split in ("test", "validation"):
        rows = [
            {
                "document": {"text": book},
                "question": {"text": f"{split} {n}?"},
                "answers": [{"text": "x"}],
            }
            for n, book in enumerate(books)
        ]
        parquet(f"deepmind/narrativeqa/default/{split}", rows)
    for kind in ("qa", "choice", "sum"):
        rows = [
            {"id": n, "context": book, "input": f"q{n}", "answer": ["y"], "options": list("wxyz")}
            for n, book in enumerate(books)
        ]
        parquet(f"xinrongzhang2022/InfiniteBench/default/longbook_{kind}_eng", rows)
    jsonl(
        "infbench/longbook_sum_eng_keypoints.jsonl",
        [{"id": n, "keypoints": ["y"]} for n in range(6)],
    )
    cases = [{"summary/short": short, "summary/long": "l"} for short in (None, "one", "two", "3")]
    (data / "files/multi_lexsum_train.jsonl").write_text("\n".join(map(json.dumps, cases)))
    judged = {"summary/long": "l", "summary/short_keypoints": ["p"]}
    jsonl(
        "multi_lexsum/multi_lexsum_val.jsonl",
        [
            {"id": str(n), "sources": [book, "more"], "summary/short": f"case {n}", **judged}
            for n, book in enumerate(books)
        ],
    )

    essays = [
        {"text": f"Essay {n} begins. It goes\non for a while. Then it ends."} for n in range(9)
    ]
    parquet("baber/paul_graham_essays/default/train", essays)
    facts = [(f"Word {n}?", f"Word {n} is w{n}x.", f"w{n}x") for n in range(100, 160)]
    squad = [
        {"title": q[:7], "question": q, "context": c, "answers": {"text": [a, "alias"]}}
        for q, c, a in facts
    ]
    unanswerable = {"title": "", "question": "None?", "context": "Empty.", "answers": {"text": []}}
    parquet("rajpurkar/squad_v2/default/validation", [unanswerable, *squad])
    hotpot = [
        {"question": q, "answer": a, "context": {"title": ["T"], "sentences": [[c, " More."]]}}
        for q, c, a in facts
    ]
    parquet("hotpotqa/hotpot_qa/distractor/validation", hotpot)
    parquet("emozilla/govreport-test-tokenized/default/test", [{"input": book} for book in books])
    return data
