"""RULER's generators (Hsieh et al., 2024), rebuilt from their description in our own words."""

import re
import string
from collections.abc import Sequence
from functools import cache
from itertools import cycle, islice
from pathlib import Path
from random import Random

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
    lines = [f"A secret {noun} for {k} is {v}." for k, v in zip(owners, values, strict=True)]
    needles, filler = lines[: len(depths)], lines[len(depths) :]
    if request["haystack"] != "needles":
        sentences = _essay_sentences(request.data) if request["haystack"] == "essays" else [FILLER]
        filler = list(islice(cycle(sentences), size))
    asked = keys[: request["queries"]]
    answers = [v for key in asked for k, v in zip(owners, values, strict=True) if k == key]
    is_single = len(answers) == 1
    record = Record(
        texts(place_at(filler, list(zip(depths, needles, strict=True)))),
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


def _chain(random: Random, size: int, cluster: str, demos: tuple[Record, ...] = ()) -> Record:
    names = distinct(lambda: "".join(random.choices(string.ascii_uppercase, k=5)), 5)
    value = str(random.randrange(10**4, 10**5))
    steps = [f"Set {name} = {source}" for name, source in zip(names, [value, *names], strict=False)]
    depths = sorted(random.random() for _ in steps)
    lines = place_at([FILLER] * size, list(zip(depths, steps, strict=True)))
    return Record(texts(lines), {"question": value}, names, cluster, ", ".join(names), demos=demos)


def _variable_tracking(request: Request, index: int, size: int) -> list[Record]:
    demo = _chain(request.random("demo"), 3, "demo")
    return [_chain(request.random(request.length, index), size, str(index), (demo,))]


def _word_list(
    random: Random, words: list[str], repeats: tuple[int, int], cluster: str, *demos: Record
) -> Record:
    common = words[:10]
    listed = common * repeats[0] + words[10:] * repeats[1]
    random.shuffle(listed)
    return Record(texts(listed), {}, common, cluster, ", ".join(common), demos=demos)


def _common_words(request: Request, index: int, size: int) -> list[Record]:
    random = request.random(request.length, index)
    pool = sorted({*_words("noun"), *_words("adjective"), *_words("verb")})
    # Scoring is by substring, so a very short word would be found by accident.
    pool = [word for word in pool if len(word) > 3]
    random.shuffle(pool)
    demo = _word_list(random, pool[:20], (3, 1), "demo")
    words = pool[20 : 20 + size]
    words += invented_words(random, size - len(words))
    repeats = (30, 3) if request.length >= 4096 else (6, 1)
    return [_word_list(random, words, repeats, str(index), demo)]


def _frequent_words(request: Request, index: int, size: int) -> list[Record]:
    random = request.random(request.length, index)
    count = max(request.length // 50, 6)
    words = distinct(lambda: "".join(random.choices(string.ascii_lowercase, k=6)), count)
    words[0] = "..."
    weights = [rank**-2.0 for rank in range(1, count + 1)]
    total = sum(weights)
    listed = [w for w, x in zip(words, weights, strict=True) for _ in range(int(size * x / total))]
    random.shuffle(listed)
    return [Record(texts(listed), {}, words[1:4], str(index), ", ".join(words[1:4]))]


@cache
def _questions(name: str, data: Path) -> tuple[list[tuple[str, list[str], list[str]]], list[str]]:
    """Answerable (question, answers, gold paragraphs) in file order, and every paragraph."""
    questions, paragraphs = [], set()
    for row in QUESTION_SETS[name].rows(data):
        if name == "squad":
            answers, golds = row["answers"]["text"], [row["context"]]
        else:
            pages = zip(row["context"]["title"], row["context"]["sentences"], strict=True)
            answers, golds = [row["answer"]], [f"{t}\n{''.join(lines)}" for t, lines in pages]
        paragraphs.update(golds)
        if answers:
            questions.append((row["question"], answers, golds))
    return questions, sorted(paragraphs)


def _question_answering(request: Request, index: int, size: int) -> list[Record]:
    questions, paragraphs = _questions(request["dataset"], request.data)
    if index >= len(questions):
        raise TaskError(f"task {request.task.name} has {len(questions)} questions; lower samples")
    question, answers, golds = questions[index]
    random = request.random(index)
    others = [paragraph for paragraph in paragraphs if paragraph not in golds]
    random.shuffle(others)
    shown = golds + list(islice(cycle(others), size))
    random.shuffle(shown)
    return [Record(texts(shown), {"question": question}, answers, str(index))]


SOURCES = {
    "ruler.needles": Generated(_needles, assets=_needle_assets),
    "ruler.variable_tracking": Generated(_variable_tracking),
    "ruler.common_words": Generated(_common_words, smallest=20),
    "ruler.frequent_words": Generated(_frequent_words, smallest=60),
    "ruler.question_answering": Generated(
        _question_answering, 0, lambda request: [QUESTION_SETS[request["dataset"]]]
    ),
}
