"""Records from HELMET's released data folder (Yen et al., 2024)."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from evals.assets import HelmetFile, Row
from evals.errors import TaskError
from evals.metrics import flatten
from evals.sources.base import Request, Stored, nearest_depth, texts
from evals.sources.synthetic import cited_list, cited_prose, demos_from
from evals.task import Record

LENGTHS = (8192, 16384, 32768, 65536, 131072)


def units(request: Request) -> int:
    """How many pairs, passages or shots HELMET shows at this length."""
    return request["units"][_length_index(request)]


def _length_index(request: Request) -> int:
    if request.length not in LENGTHS:
        raise TaskError(
            f"task {request.task.name} exists at 8k, 16k, 32k, 64k and 128k, not at "
            f"{request.length}; change eval.lengths, or use eval=synthetic"
        )
    return LENGTHS.index(request.length)


def sampled(
    request: Request, rows: Callable[[], Iterator[Row]], key: Callable[[int, Row], str]
) -> Iterator[tuple[str, Row]]:
    """Every row of the sampled keys. Two passes keep a large file out of memory."""
    chosen = set(request.sample(key(index, row) for index, row in enumerate(rows())))
    return ((name, row) for index, row in enumerate(rows()) if (name := key(index, row)) in chosen)


def by_position(index: int, _: Row) -> str:
    return str(index)


def _depth_in_text(context: str, needle: str) -> float | None:
    return nearest_depth(context.index(needle) / len(context)) if needle in context else None


def _needle_files(request: Request) -> Sequence[HelmetFile]:
    length = LENGTHS[_length_index(request)]
    return [HelmetFile(f"ruler/{request['dataset']}/validation_{length}.jsonl")]


def _needles(request: Request) -> Iterator[Record]:
    [file] = _needle_files(request)
    for name, row in sampled(request, lambda: file.rows(request.data), by_position):
        answers = flatten(row.get("answer") or row["outputs"])
        yield Record(
            texts([row["context"]]),
            {"question": row["query"], "noun": row["type_needle_v"].removesuffix("s")},
            answers,
            name,
            gold=", ".join(answers),
            depth=_depth_in_text(row["context"], answers[0]) if len(answers) == 1 else None,
        )


def _json_kv_files(request: Request) -> Sequence[HelmetFile]:
    return [HelmetFile(f"json_kv/test_k{units(request)}_dep6.jsonl")]


def _json_kv(request: Request) -> Iterator[Record]:
    [file] = _json_kv_files(request)
    for name, row in sampled(request, lambda: file.rows(request.data), by_position):
        yield Record(
            texts([row["context"]]),
            {"question": row["question"]},
            flatten(row["answer"]),
            name,
            depth=_depth_in_text(row["context"], row["question"]),
            demos=tuple(Record([], {"question": k}, [v], "demo") for k, v in row["demos"]),
        )


def _with_demos(
    request: Request,
    files: Sequence[HelmetFile],
    key: Callable[[Row], str],
    record_of: Callable[[Row, str], Record],
    is_kept: Callable[[Row], bool] = lambda _: True,
) -> Iterator[Record]:
    """Rows of one question get the same demos, which never include that question."""
    test_file, demo_file = files
    pool = {key(row): row for row in demo_file.rows(request.data) if is_kept(row)}
    names = sorted(pool)
    for name, row in sampled(
        request, lambda: filter(is_kept, test_file.rows(request.data)), lambda _, row: key(row)
    ):
        drawn = request.random("demos", name).sample(names, min(len(names), request.task.shots + 1))
        demos = tuple(record_of(pool[other], other) for other in drawn if other != name)
        yield replace(record_of(row, name), demos=demos)


def _rag_files(request: Request) -> Sequence[HelmetFile]:
    dataset = request["dataset"]
    orderings = 3 if dataset == "hotpotqa" else 6
    stems = [f"{dataset}-{split}-multikilt" for split in ("dev", "train")]
    test, demo = ["popqa_test"] * 2 if dataset == "popqa" else stems
    return [
        HelmetFile(f"kilt/{test}_1000_k{units(request)}_dep{orderings}.jsonl"),
        HelmetFile(f"kilt/{demo}_1000_k3_dep{orderings}.jsonl"),
    ]


def _rag_record(row: Row, name: str) -> Record:
    answers, passages = flatten(row["answers"]), row["ctxs"]
    golds = [answer.lower() for answer in answers]
    holders = (i for i, p in enumerate(passages) if any(g in p["text"].lower() for g in golds))
    first = next(holders, None)
    depth = None if first is None else nearest_depth(first / max(len(passages) - 1, 1))
    return Record(passages, {"question": row["question"]}, answers, name, depth=depth)


def _rag(request: Request) -> Iterator[Record]:
    limit = request.task.options.get("popularity_below")
    return _with_demos(
        request,
        _rag_files(request),
        key=lambda row: str(row.get("id", row["question"])),
        record_of=_rag_record,
        is_kept=lambda row: not limit or row["s_pop"] < limit,
    )


def _rerank_files(request: Request) -> Sequence[HelmetFile]:
    return [
        HelmetFile(f"msmarco/test_reranking_data_k{count}_dep3.jsonl")
        for count in (units(request), 10)
    ]


def _rerank_record(row: Row, name: str) -> Record:
    labels = {str(passage["id"]): int(passage["label"]) for passage in row["ctxs"]}
    parts = [
        {"id": str(p["id"]), "text": ": ".join(filter(None, [p.get("title"), p["text"]]))}
        for p in row["ctxs"]
    ]
    ideal = " > ".join(sorted(labels, key=lambda passage: -labels[passage]))
    return Record(parts, {"question": row["query"]}, labels, name, gold=ideal)


def _rerank(request: Request) -> Iterator[Record]:
    return _with_demos(request, _rerank_files(request), lambda row: row["qid"], _rerank_record)


def _cite_files(request: Request) -> Sequence[HelmetFile]:
    _length_index(request)
    return [HelmetFile(f"alce/{request['dataset']}_eval_gtr_top2000.json")]


def _cite(request: Request) -> Iterator[Record]:
    [file] = _cite_files(request)
    is_list, rows = request["dataset"] == "qampari", list(file.rows(request.data))
    # HELMET's demos are part of its prompts, not of its data, so ours are generated.
    demos = demos_from(cited_list if is_list else cited_prose, request)
    for name, row in sampled(request, lambda: iter(rows), by_position):
        answers = row["answers"] if is_list else [qa["short_answers"] for qa in row["qa_pairs"]]
        documents = row["docs"][: units(request)]
        yield Record(documents, {"question": row["question"]}, answers, name, demos=demos)


SOURCES = {
    "helmet.needles": Stored(_needles, _needle_files),
    "helmet.json_kv": Stored(_json_kv, _json_kv_files),
    "helmet.rag": Stored(_rag, _rag_files),
    "helmet.rerank": Stored(_rerank, _rerank_files),
    "helmet.cite": Stored(_cite, _cite_files),
}
