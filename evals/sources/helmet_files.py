"""Records from HELMET's released data folder (Yen et al., 2024)."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import islice

from evals.assets import HelmetFile, Row
from evals.errors import TaskError
from evals.matching import contains
from evals.metrics import flatten
from evals.sources.base import Request, Stored, nearest_depth, texts
from evals.task import Record

LENGTHS = (8192, 16384, 32768, 65536, 131072)
_DEMO_DOCUMENTS = 5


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


def recorded_depth(row: Row, passages: int) -> float | None:
    """HELMET's own mark of where the gold passage lies, as a share or as a place."""
    if not isinstance(depth := row.get("depth"), int | float):
        return None
    return nearest_depth(depth if depth <= 1 else depth / max(passages - 1, 1))


def _rag_record(row: Row, name: str) -> Record:
    answers, passages = flatten(row["answers"]), row["ctxs"]
    depth = recorded_depth(row, len(passages))
    marked = [place for place, passage in enumerate(passages) if passage.get("has_answer")]
    if depth is None and marked:
        depth = nearest_depth(marked[0] / max(len(passages) - 1, 1))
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
        HelmetFile(f"msmarco/test_reranking_data_k{passages}_dep3.jsonl")
        for passages in (units(request), 10)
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

    def record_of(row: Row, name: str, documents: int) -> Record:
        answers = row["answers"] if is_list else [qa["short_answers"] for qa in row["qa_pairs"]]
        return Record(row["docs"][:documents], {"question": row["question"]}, answers, name)

    # HELMET's demos belong to its prompts, so ours are solved from other rows of its data.
    candidates = (record_of(row, str(n), _DEMO_DOCUMENTS) for n, row in enumerate(rows))
    solved = filter(None, (_solved(record, is_list) for record in candidates))
    demos = tuple(islice(solved, request.task.shots + 1))
    for name, row in sampled(request, lambda: iter(rows), by_position):
        others = tuple(demo for demo in demos if demo.cluster != name)
        yield replace(record_of(row, name, units(request)), demos=others)


def _solved(record: Record, is_list: bool) -> Record | None:
    """With the answers that its documents hold, or the sentences that hold them, each cited."""
    claims: dict[str, None] = {}
    for aliases in record.answers:
        found = (
            f"{alias if is_list else sentence.rstrip('.')} [{number}]"
            for number, document in enumerate(record.parts, 1)
            for sentence in re.split(r"(?<=[a-z]{2}\.) (?=[A-Z])", document["text"])
            for alias in aliases
            if contains(sentence, alias)
        )
        claims |= dict.fromkeys(islice(found, 1))
    gold = (", " if is_list else ". ").join(claims) + "."
    return replace(record, gold=gold) if claims else None


SOURCES = {
    "helmet.needles": Stored(_needles, _needle_files),
    "helmet.json_kv": Stored(_json_kv, _json_kv_files),
    "helmet.rag": Stored(_rag, _rag_files),
    "helmet.rerank": Stored(_rerank, _rerank_files),
    "helmet.cite": Stored(_cite, _cite_files),
}
