"""The long documents that HELMET and LongPPL read: books, lawsuits and reports."""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import islice

from evals.assets import Asset, HelmetFile, HubSplit, Row, WebFile
from evals.sources.base import Request, Stored, texts
from evals.sources.helmet_files import by_position, sampled
from evals.sources.synthetic import as_choice
from evals.task import Record

# HELMET keeps documents over a count of Llama 2's tokens. That tokenizer is gated, so we count
# characters, which also keeps the choice of documents the same for every evaluated tokenizer.
_CHARACTERS_PER_TOKEN = 4


def _books(
    request: Request,
    test: Asset,
    demo_split: Asset,
    record_of: Callable[[Row], Record | None],
    min_tokens: int,
) -> Iterator[Record]:
    """All questions get the same demos, without their texts, so a book is prefilled once."""
    candidates = filter(None, map(record_of, demo_split.rows(request.data)))
    demos = tuple(replace(demo, parts=[]) for demo in islice(candidates, request.task.shots))
    shown = [(demo.fields, demo.answers) for demo in demos]

    def long_ones() -> Iterator[Row]:
        for record in filter(None, map(record_of, test.rows(request.data))):
            is_long = len(record.parts[0]["text"]) >= min_tokens * _CHARACTERS_PER_TOKEN
            if is_long and (record.fields, record.answers) not in shown:
                yield vars(record)

    for _, fields in sampled(request, long_ones, by_position):
        yield Record(**{**fields, "demos": demos})


def _book_record(text: str, question: str, answers: list[str]) -> Record:
    book = hashlib.sha256(text.encode()).hexdigest()[:16]
    return Record(texts([text]), {"question": question}, answers, book)


_NARRATIVEQA = [HubSplit("deepmind/narrativeqa", split) for split in ("test", "validation")]


def _narrativeqa(request: Request) -> Iterator[Record]:
    def record_of(row: Row) -> Record:
        answers = [answer["text"] for answer in row["answers"]]
        return _book_record(row["document"]["text"], row["question"]["text"], answers)

    return _books(request, _NARRATIVEQA[0], _NARRATIVEQA[1], record_of, 131_072)


_BOOK_KEYPOINTS = HelmetFile("infbench/longbook_sum_eng_keypoints.jsonl")


def _infinitebench_split(request: Request) -> HubSplit:
    split = f"longbook_{request['dataset']}_eng"
    return HubSplit("xinrongzhang2022/InfiniteBench", split, jsonl=f"{split}.jsonl")


def _infinitebench_assets(request: Request) -> Sequence[Asset]:
    keypoints = [_BOOK_KEYPOINTS] if request["dataset"] == "sum" else []
    return [_infinitebench_split(request), *keypoints]


def _infinitebench(request: Request) -> Iterator[Record]:
    dataset, split = request["dataset"], _infinitebench_split(request)
    rows = _BOOK_KEYPOINTS.rows(request.data) if dataset == "sum" else []
    keypoints = {row["id"]: row["keypoints"] for row in rows}

    def record_of(row: Row) -> Record:
        record = _book_record(row["context"], row["input"], row["answer"])
        if dataset == "choice":
            return as_choice(record, row["options"], row["answer"][0])
        return replace(record, grading={"keypoints": keypoints.get(row["id"])})

    return _books(request, split, split, record_of, 65_536)


_CASES = HelmetFile("multi_lexsum/multi_lexsum_val.jsonl")
# The hub's copy needs a loading script, so this is the file that the script reads.
_DEMO_CASES = WebFile(
    "multi_lexsum_train.jsonl",
    "https://huggingface.co/datasets/allenai/multi_lexsum/resolve/"
    "055f5fa5300a5fdefb5b691c4d6c1e58f485b379/releases/v20230518/train.json",
)


def _multi_lexsum(request: Request) -> Iterator[Record]:
    def record_of(row: Row) -> Record | None:
        if not row.get("summary/short"):
            return None
        record = _book_record("\n\n".join(row.get("sources", ())), "", [row["summary/short"]])
        keypoints, reference = row.get("summary/short_keypoints"), row["summary/long"]
        return replace(record, grading={"keypoints": keypoints, "reference": reference})

    return _books(request, _CASES, _DEMO_CASES, record_of, 65_536)


_REPORTS = HubSplit("emozilla/govreport-test-tokenized", "test")


def _govreport(request: Request) -> Iterator[Record]:
    for index, row in enumerate(_REPORTS.rows(request.data)):
        yield Record(texts([row["input"]]), {}, None, str(index))


SOURCES = {
    "helmet.narrativeqa": Stored(_narrativeqa, lambda _: _NARRATIVEQA),
    "helmet.infinitebench": Stored(_infinitebench, _infinitebench_assets),
    "helmet.multi_lexsum": Stored(_multi_lexsum, lambda _: [_CASES, _DEMO_CASES]),
    "govreport": Stored(_govreport, lambda _: [_REPORTS]),
}
