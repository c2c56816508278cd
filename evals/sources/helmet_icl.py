"""HELMET's many-shot classification tasks."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import islice
from random import Random

from evals.assets import Asset, HubSplit, WebFile
from evals.sources.base import Request, Stored
from evals.sources.helmet_files import units
from evals.task import Record

Example = tuple[str, int | str]
"""A text and its label."""


def _splits(name: str, test: str, subset: str | None, is_scripted: bool) -> list[HubSplit]:
    return [HubSplit(name, split, subset, is_scripted) for split in ("train", test)]


_TREC = _splits("CogComp/trec", "test", None, is_scripted=True)
_LABELLED = {
    "trec_coarse": (_TREC, "coarse_label"),
    "trec_fine": (_TREC, "fine_label"),
    "banking77": (_splits("PolyAI/banking77", "test", None, is_scripted=True), "label"),
    "clinc150": (_splits("clinc/clinc_oos", "validation", "plus", is_scripted=False), "intent"),
}
# Liu et al., 2019 (CC BY 4.0). The copy that HELMET reads has left the hub.
_NLU = WebFile(
    "NLU-Data-Home-Domain-Annotated-All.csv",
    "https://raw.githubusercontent.com/xliuhw/NLU-Evaluation-Data/"
    "f6071b496b17d71e6eb43f543af0707f4ff30557/AnnotatedData/NLU-Data-Home-Domain-Annotated-All.csv",
    delimiter=";",
)


def _assets(request: Request) -> Sequence[Asset]:
    units(request)
    return [_NLU] if request["dataset"] == "nlu" else _LABELLED[request["dataset"]][0]


def _train_and_test(request: Request) -> tuple[list[Example], list[Example]]:
    if request["dataset"] != "nlu":
        splits, label = _LABELLED[request["dataset"]]
        train, test = ([(row["text"], row[label]) for row in s.rows(request.data)] for s in splits)
        return train, test
    examples: list[Example] = [
        # An utterance marks its entities, as in "wake me at [time : five]".
        (re.sub(r"\[[^]:]*: *([^]]*)]", r"\1", text), f"{row['scenario']}_{row['intent']}")
        for row in _NLU.rows(request.data)
        if (text := row["answer_annotation"]) not in ("null", "", None)
    ]
    request.random("split").shuffle(examples)
    return examples[len(examples) // 10 :], examples[: len(examples) // 10]


def _balanced(examples: list[Example], random: Random) -> Iterator[Example]:
    """Endless shuffled rounds that hold each label once; a rare label's rows come round again."""
    by_label = defaultdict(list)
    for example in examples:
        by_label[example[1]].append(example)
    queues: dict[int | str, list[Example]] = defaultdict(list)
    while True:
        for label in random.sample(sorted(by_label), len(by_label)):
            queues[label] = queues[label] or random.sample(by_label[label], len(by_label[label]))
            yield queues[label].pop()


def _records(request: Request) -> Iterator[Record]:
    train, test = _train_and_test(request)
    labels = sorted({label for _, label in train + test})
    # Rounds of every label, without the repeats that `_balanced` gives a rare one.
    drawn: dict[Example, None] = {}
    stream, wanted = _balanced(test, request.random("test")), len(set(test))
    while len(drawn) < min(wanted, request.task.samples):
        drawn[next(stream)] = None
    for question, answer in drawn:
        # Fresh demos and fresh label numbers for each question, as in HELMET.
        random = request.random(question)
        numbers = dict(zip(labels, random.sample(range(len(labels)), len(labels)), strict=True))
        shots = islice(_balanced(train, random), units(request))
        parts = [{"text": text, "label": numbers[label]} for text, label in shots]
        yield Record(parts, {"question": question}, [str(numbers[answer])], question)


RECORDS = Stored(_records, _assets)
