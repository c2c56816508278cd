"""Records from the hub data sets that HELMET and LongPPL read."""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import islice
from random import Random
from typing import NamedTuple

from evals.assets import Asset, HelmetFile, HubSplit, Row
from evals.sources.base import Request, Stored, texts
from evals.sources.helmet_files import by_position, sampled, units
from evals.sources.synthetic import as_choice
from evals.task import Record

# HELMET keeps documents over a count of Llama 2's tokens. That tokenizer is gated, so we count
# characters, which also keeps the choice of documents the same for every evaluated tokenizer.
_CHARACTERS_PER_TOKEN = 4


class _Labelled(NamedTuple):
    name: str
    label: str
    test_split: str | None = "test"
    """None holds out a tenth of the training split."""
    subset: str | None = None
    is_scripted: bool = True


_LABELLED = {
    "trec_coarse": _Labelled("CogComp/trec", "coarse_label"),
    "trec_fine": _Labelled("CogComp/trec", "fine_label"),
    "banking77": _Labelled("PolyAI/banking77", "label"),
    "clinc150": _Labelled("clinc/clinc_oos", "intent", "validation", "plus", is_scripted=False),
    "nlu": _Labelled("xingkunliuxtracta/nlu_evaluation_data", "label", None),
}


def _icl_splits(request: Request) -> Sequence[HubSplit]:
    units(request)
    spec = _LABELLED[request["dataset"]]
    splits = filter(None, ["train", spec.test_split])
    return [HubSplit(spec.name, split, spec.subset, spec.is_scripted) for split in splits]


def _balanced(rows: list[Row], field: str, random: Random) -> Iterator[Row]:
    """Endless shuffled rounds that hold each label once; a rare label's rows come round again."""
    by_label = defaultdict(list)
    for row in rows:
        by_label[row[field]].append(row)
    queues: dict[int, list[Row]] = defaultdict(list)
    while True:
        for label in random.sample(sorted(by_label), len(by_label)):
            queues[label] = queues[label] or random.sample(by_label[label], len(by_label[label]))
            yield queues[label].pop()


def _icl(request: Request) -> Iterator[Record]:
    field = _LABELLED[request["dataset"]].label
    train, *others = (list(split.rows(request.data)) for split in _icl_splits(request))
    if others:
        test = others[0]
    else:
        request.random("split").shuffle(train)
        test, train = train[: len(train) // 10], train[len(train) // 10 :]
    labels = sorted({row[field] for row in train + test})
    if len(test) > request.task.samples:
        test = list(islice(_balanced(test, field, request.random("test")), request.task.samples))
    for row in test:
        # Fresh demos and fresh label numbers for each question, as in HELMET.
        random = request.random(row["text"])
        numbers = dict(zip(labels, random.sample(range(len(labels)), len(labels)), strict=True))
        shots = islice(_balanced(train, field, random), units(request))
        parts = [{"text": shot["text"], "label": numbers[shot[field]]} for shot in shots]
        yield Record(parts, {"question": row["text"]}, [str(numbers[row[field]])], row["text"])


def _books(
    request: Request,
    test: HubSplit,
    demo_split: HubSplit,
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


_CASES = [HubSplit("allenai/multi_lexsum", s, "v20230518", True) for s in ("validation", "train")]
_CASE_KEYPOINTS = HelmetFile("multi_lexsum/multi_lexsum_val.jsonl")


def _multi_lexsum(request: Request) -> Iterator[Record]:
    rows = _CASE_KEYPOINTS.rows(request.data)
    keypoints = {row["id"]: row["summary/short_keypoints"] for row in rows}

    def record_of(row: Row) -> Record | None:
        if not row["summary/short"]:
            return None
        record = _book_record("\n\n".join(row["sources"]), "", [row["summary/short"]])
        grading = {"keypoints": keypoints.get(row["id"]), "reference": row["summary/long"]}
        return replace(record, grading=grading)

    return _books(request, _CASES[0], _CASES[1], record_of, 65_536)


_REPORTS = HubSplit("emozilla/govreport-test-tokenized", "test")


def _govreport(request: Request) -> Iterator[Record]:
    for index, row in enumerate(_REPORTS.rows(request.data)):
        yield Record(texts([row["input"]]), {}, None, str(index))


SOURCES = {
    "helmet.icl": Stored(_icl, _icl_splits),
    "helmet.narrativeqa": Stored(_narrativeqa, lambda _: _NARRATIVEQA),
    "helmet.infinitebench": Stored(_infinitebench, _infinitebench_assets),
    "helmet.multi_lexsum": Stored(_multi_lexsum, lambda _: [*_CASES, _CASE_KEYPOINTS]),
    "govreport": Stored(_govreport, lambda _: [_REPORTS]),
}
