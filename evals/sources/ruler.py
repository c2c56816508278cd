"""RULER's generators (Hsieh et al., 2024), rebuilt from their description in our own words."""

import re
import string
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import cache
from itertools import chain, cycle, islice
from pathlib import Path
from random import Random
from typing import NamedTuple

from evals.assets import Asset, HubSplit
from evals.errors import TaskError
from evals.sources.base import (
    Generated,
    Request,
    distinct,
    invented_words,
    nearest_depth,
    place_at,
    texts,
    uuid,
)
from evals.task import Record

FILLER = "The road is long. The air is still. The day goes by. We walk on and on."
_NEEDLE = "One of the secret {}s that we keep for {} is {}."
"""As long as RULER's, so that a length holds as many distractors."""
ESSAYS = HubSplit("baber/paul_graham_essays", "train")
QUESTION_SETS = {
    "squad": HubSplit("rajpurkar/squad_v2", "validation"),
    "hotpotqa": HubSplit("hotpotqa/hotpot_qa", "validation", "distractor"),
}


@cache
def _words(category: str) -> list[str]:
    from wonderwords import RandomWord

    words = RandomWord(enhanced_prefixes=False).filter(include_categories=[category])
    return sorted(word for word in words if re.fullmatch("[a-z]+", word))


def _token(kind: str, random: Random) -> str:
    if kind == "word":
        return f"{random.choice(_words('adjective'))}-{random.choice(_words('noun'))}"
    return uuid(random) if kind == "uuid" else str(random.randrange(10**6, 10**7))


@cache
def _essay_sentences(data: Path) -> list[str]:
    from nltk.tokenize import PunktSentenceTokenizer

    text = " ".join(word for row in ESSAYS.rows(data) for word in row["text"].split())
    return PunktSentenceTokenizer().tokenize(text)


def _needles(request: Request, index: int, size: int) -> list[Record]:
    random = request.random(request.length, index)
    noun = {"number": "code", "uuid": "identifier"}[request["value"]]
    distractors = size if request["haystack"] == "needles" else 0
    depths = [random.random() for _ in range(request["keys"] * request["values"])]
    keys = distinct(lambda: _token(request["key"], random), request["keys"] + distractors)
    owners = keys[: request["keys"]] * request["values"] + keys[request["keys"] :]
    values = distinct(lambda: _token(request["value"], random), len(owners))
    lines = [_NEEDLE.format(noun, *pair) for pair in zip(owners, values, strict=True)]
    needles, filler = lines[: len(depths)], lines[len(depths) :]
    if request["haystack"] != "needles":
        sentences = _essay_sentences(request.data) if request["haystack"] == "essays" else [FILLER]
        filler = list(islice(cycle(sentences), size))
    asked = keys[: request["queries"]]
    # In the context's order, since the likelihood of a random order is mostly that of the order.
    in_order = sorted(zip(depths, owners, values, strict=False))
    answers = [value for key in asked for _, owner, value in in_order if owner == key]
    is_single = len(answers) == 1
    record = Record(
        texts(place_at(filler, list(zip(depths, needles, strict=True)), request.tail)),
        {"question": _listed(asked), "noun": noun},
        answers,
        str(index),
        gold=", ".join(answers),
        depth=nearest_depth(depths[0]) if is_single else None,
    )
    return [record]


def _listed(names: list[str]) -> str:
    return names[0] if len(names) == 1 else f"{', '.join(names[:-1])} and {names[-1]}"


def _needle_assets(request: Request) -> Sequence[Asset]:
    return [ESSAYS] if request["haystack"] == "essays" else []


def _chain(random: Random, size: int, tail: int, cluster: str, *demos: Record) -> Record:
    names = distinct(lambda: "".join(random.choices(string.ascii_uppercase, k=5)), 5)
    value = str(random.randrange(10**4, 10**5))
    steps = [f"Set {name} = {source}" for name, source in zip(names, [value, *names], strict=False)]
    depths = sorted(random.random() for _ in steps)
    lines = place_at([FILLER] * size, list(zip(depths, steps, strict=True)), tail)
    return Record(texts(lines), {"question": value}, names, cluster, ", ".join(names), demos=demos)


def _variable_tracking(request: Request, index: int, size: int) -> list[Record]:
    demo = _chain(request.random("demo"), 3, 0, "demo")
    return [_chain(request.random(request.length, index), size, request.tail, str(index), demo)]


def _mixed(random: Random, answers: list[str], others: list[str], tail: int) -> list[str]:
    random.shuffle(others)
    return place_at(others, [(random.random(), word) for word in answers], tail)


def _word_list(
    random: Random, words: list[str], repeats: tuple[int, int], tail: int, cluster: str
) -> Record:
    listed = _mixed(random, words[:10] * repeats[0], words[10:] * repeats[1], tail * repeats[1])
    common = sorted(words[:10], key=listed.index)
    return Record(texts(listed), {}, common, cluster, ", ".join(common))


def _common_words(request: Request, index: int, size: int) -> list[Record]:
    random = request.random(request.length, index)
    pool = sorted({*_words("noun"), *_words("adjective"), *_words("verb")})
    # Scoring is by substring, so a very short word would be found by accident.
    pool = [word for word in pool if len(word) > 3]
    random.shuffle(pool)
    is_long = request.length >= 4096
    shown, shown_repeats, repeats = (40, (10, 3), (30, 3)) if is_long else (20, (3, 1), (6, 1))
    demo = _word_list(random, pool[:shown], shown_repeats, 0, "demo")
    words = pool[shown : shown + size]
    words += invented_words(random, size - len(words))
    return [replace(_word_list(random, words, repeats, request.tail, str(index)), demos=(demo,))]


def _frequent_words(request: Request, index: int, size: int) -> list[Record]:
    random = request.random(request.length, index)
    count = max(request.length // 50, 6)
    words = distinct(lambda: "".join(random.choices(string.ascii_lowercase, k=6)), count)
    words[0] = "..."
    weights = [rank**-2.0 for rank in range(1, count + 1)]
    total = sum(weights)
    runs = [[word] * int(size * x / total) for word, x in zip(words, weights, strict=True)]
    listed = _mixed(random, list(chain(*runs[1:4])), list(chain(runs[0], *runs[4:])), request.tail)
    return [Record(texts(listed), {}, words[1:4], str(index), ", ".join(words[1:4]))]


class _Question(NamedTuple):
    text: str
    answers: list[str]
    golds: list[str]
    related: Collection[str]
    """The paragraphs of the gold's article, which make the hardest distractors."""


@cache
def _questions(name: str, data: Path) -> tuple[list[_Question], list[str]]:
    """The answerable questions in file order, and every paragraph."""
    questions, paragraphs, articles = [], set(), defaultdict[str, set[str]](set)
    for row in QUESTION_SETS[name].rows(data):
        related: set[str] = set()
        if name == "squad":
            answers, golds = row["answers"]["text"], [row["context"]]
            (related := articles[row["title"]]).update(golds)
        else:
            pages = zip(row["context"]["title"], row["context"]["sentences"], strict=True)
            answers, golds = [row["answer"]], [f"{t}\n{''.join(lines)}" for t, lines in pages]
        paragraphs.update(golds)
        if answers:
            questions.append(_Question(row["question"], answers, golds, related))
    return questions, sorted(paragraphs)


def _question_answering(request: Request, index: int, size: int) -> list[Record]:
    questions, paragraphs = _questions(request["dataset"], request.data)
    if index >= len(questions):
        raise TaskError(f"task {request.task.name} has {len(questions)} questions; lower samples")
    question, random = questions[index], request.random(index)
    others = [paragraph for paragraph in paragraphs if paragraph not in question.golds]
    random.shuffle(others)
    others.sort(key=lambda paragraph: paragraph not in question.related)
    filler, answers = random.sample(list(islice(cycle(others), size)), size), question.answers
    # A distractor may mention the answer too, so the tail is taken from those that do not.
    clean = (
        n for n, text in enumerate(filler) if not any(a.lower() in text.lower() for a in answers)
    )
    last = set(islice(clean, request.tail))
    filler = [filler[place] for place in sorted(range(size), key=last.__contains__)]
    shown = place_at(filler, [(random.random(), gold) for gold in question.golds], request.tail)
    return [Record(texts(shown), {"question": question.text}, answers, str(index))]


SOURCES = {
    "ruler.needles": Generated(_needles, assets=_needle_assets),
    "ruler.variable_tracking": Generated(_variable_tracking),
    "ruler.common_words": Generated(_common_words, smallest=20),
    "ruler.frequent_words": Generated(_frequent_words, smallest=60),
    "ruler.question_answering": Generated(
        _question_answering, 0, lambda request: [QUESTION_SETS[request["dataset"]]]
    ),
}
