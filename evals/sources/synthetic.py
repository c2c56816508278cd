"""Generated stand-ins for HELMET's categories. They are not HELMET's data.

Every name is invented, so nothing can be answered without the context. Where it can, one context
carries a question at each depth, and so costs one prefill for six items.
"""

import json
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import combinations
from random import Random

from evals.sources.base import (
    DEPTHS,
    Generated,
    Request,
    distinct,
    invented_names,
    invented_words,
    place_at,
    texts,
    uuid,
)
from evals.task import Record

Draw = Callable[[Random, int, int, str], list[Record]]
"""From a stream, the units of filler, those that end it, and a name for the context."""

_GOODS = ["rope", "salt", "glass", "paper", "wool", "honey", "copper", "ink", "tiles", "soap"]
_COLOURS = ["red", "green", "blue", "black", "white", "yellow", "grey", "brown"]
_CHORES = ["mended the fence", "swept the yard", "counted the sacks", "fed the geese", "slept late"]
_DEEDS = ["rescued", "betrayed", "married", "exiled", "crowned", "robbed", "pardoned", "outwitted"]
_DEMOS_A_CLASS = 3


def _at_each_depth(asked: list[str], filler: list[str], tail: int) -> list[str]:
    return place_at(filler, list(zip(DEPTHS, asked, strict=True)), tail)


def _scattered[T](random: Random, things: list[T], filler: list[T], tail: int) -> list[T]:
    return place_at(filler, [(random.random(), thing) for thing in things], tail)


def _depth_records(
    parts: list[dict[str, str]], pairs: list[tuple[str, str]], cluster: str
) -> list[Record]:
    """The first pairs of question and answer are those placed at each depth."""
    return [
        Record(parts, {"question": question}, [answer], cluster, depth=depth)
        for depth, (question, answer) in zip(DEPTHS, pairs, strict=False)
    ]


def _json_kv(random: Random, size: int, tail: int, cluster: str) -> list[Record]:
    keys = distinct(lambda: uuid(random), len(DEPTHS) + size)
    values = {key: uuid(random) for key in keys}
    ordered = _at_each_depth(keys[: len(DEPTHS)], keys[len(DEPTHS) :], tail)
    parts = texts([json.dumps({key: values[key] for key in ordered}, indent=0)])
    demos = tuple(Record([], {"question": key}, [values[key]], "demo") for key in keys[-2:])
    records = _depth_records(parts, list(values.items()), cluster)
    return [replace(record, demos=demos) for record in records]


def _town(random: Random, town: str, fact: str) -> dict[str, str]:
    trade = f"It trades in {random.choice(_GOODS)} and flies a {random.choice(_COLOURS)} flag."
    return {
        "title": town,
        "text": f"{town} is a town of {random.randrange(900)} homes. {fact} {trade}",
    }


def _rag(random: Random, size: int, tail: int, cluster: str) -> list[Record]:
    names = invented_names(random, 2 * (len(DEPTHS) + size))
    founders = dict(zip(names[::2], names[1::2], strict=True))
    towns = list(founders)
    parts = [
        _town(random, town, f"{town} was founded by {founders[town]}.")
        for town in _at_each_depth(towns[: len(DEPTHS)], towns[len(DEPTHS) :], tail)
    ]
    return _depth_records(parts, [(f"Who founded {t}?", founders[t]) for t in towns], cluster)


def _numbers(random: Random, count: int) -> list[str]:
    return list(map(str, random.sample(range(1000, max(100_000, 4 * count)), count)))


def _rerank(random: Random, size: int, tail: int, cluster: str) -> list[Record]:
    """A shop earns a point for each of the town, the goods and the colour that the query names."""
    choices = (invented_names(random, 12), _GOODS, _COLOURS)
    wanted = [random.choice(options) for options in choices]
    labels = _scattered(random, [3, 2, 2, 1, 1], [0] * size, tail)
    parts, relevance = [], {}
    for number, label in zip(_numbers(random, len(labels)), labels, strict=True):
        matching = random.sample(range(3), label)
        town, goods, colour = (
            want if place in matching else random.choice([o for o in options if o != want])
            for place, (want, options) in enumerate(zip(wanted, choices, strict=True))
        )
        parts.append({"id": number, "text": f"A shop in {town} sells {colour} {goods}."})
        relevance[number] = label
    ideal = sorted(filter(relevance.get, relevance), key=lambda number: -relevance[number])
    question = f"{wanted[2]} {wanted[1]} in {wanted[0]}"
    return [
        Record(
            parts, {"question": question}, relevance, cluster, " > ".join(ideal), needle=ideal[0]
        )
    ]


def _icl(random: Random, size: int, tail: int, cluster: str) -> list[Record]:
    """Each class has six words of its own and three demos, so classes grow with the length."""
    labels = _numbers(random, len(DEPTHS) + -(-size // _DEMOS_A_CLASS))
    words, demos, questions = invented_words(random, 6 * len(labels)), [], []
    for place, label in enumerate(labels):
        sets = list(combinations(words[place :: len(labels)], 4))
        question, *shown = (
            " ".join(random.sample(each, 4)) for each in random.sample(sets, 1 + _DEMOS_A_CLASS)
        )
        questions.append(question)
        demos += [{"text": text, "label": label} for text in shown]
    asked = len(DEPTHS) * _DEMOS_A_CLASS
    parts = _scattered(random, demos[:asked], random.sample(demos[asked:][:size], size), tail)
    return [
        Record(parts, {"question": question}, [label], cluster, grading={"candidates": labels})
        for question, label in zip(questions[: len(DEPTHS)], labels, strict=False)
    ]


def _chronicle(random: Random, size: int, cast: list[str]) -> list[str]:
    return [f"{random.choice(cast)} {random.choice(_CHORES)}." for _ in range(size)]


def _long_qa(random: Random, size: int, tail: int, cluster: str) -> list[Record]:
    """Two hops: who took the thing, and where that person settled."""
    cast, places = (invented_names(random, len(DEPTHS)) for _ in range(2))
    things = random.sample(_GOODS, len(DEPTHS))
    moves = [f"{who} settled in {place}." for who, place in zip(cast, places, strict=True)]
    thefts = [f"{who} took the {thing}." for who, thing in zip(cast, things, strict=True)]
    placed = [*((random.random(), move) for move in moves), *zip(DEPTHS, thefts, strict=True)]
    parts = texts(place_at(_chronicle(random, size, cast), placed, tail))
    questions = [f"Where did the one who took the {thing} settle?" for thing in things]
    records = _depth_records(parts, list(zip(questions, places, strict=True)), cluster)
    return [replace(record, grading={"candidates": places}) for record in records]


def _long_choice(random: Random, size: int, tail: int, cluster: str) -> list[Record]:
    records = _long_qa(random, size, tail, cluster)
    places, choices = [record.answers[0] for record in records], []
    for record, place in zip(records, places, strict=True):
        options = [place, *random.sample([other for other in places if other != place], 3)]
        random.shuffle(options)
        grading = {"candidates": [list(pair) for pair in zip("ABCD", options, strict=True)]}
        # The options give the place away, so the ideal reply states the fact that links to it.
        fact = next(part["text"] for part in record.parts if part["text"].endswith(f" {place}."))
        choices.append(
            replace(as_choice(record, options, place), grading=grading, gold=fact, needle=place)
        )
    return choices


def as_choice(record: Record, options: list[str], answer: str) -> Record:
    lines = [f"{letter}. {option}" for letter, option in zip("ABCD", options, strict=True)]
    right = lines[options.index(answer)]
    fields = {**record.fields, "options": "\n".join(lines)}
    return replace(record, fields=fields, answers=[right[0], right])


def _summary(random: Random, size: int, tail: int, cluster: str) -> list[Record]:
    cast = invented_names(random, 10)
    facts = list(zip(cast[:5], random.sample(_DEEDS, 5), cast[5:], strict=True))
    events = ["{} {} {}.".format(*fact) for fact in facts]
    depths = sorted(random.random() for _ in events)
    lines = place_at(_chronicle(random, size, cast), list(zip(depths, events, strict=True)), tail)
    grading = {"keypoints": events, "facts": facts, "names": cast, "deeds": _DEEDS}
    return [
        Record(texts(lines), {}, [" ".join(events)], cluster, needle=events[0], grading=grading)
    ]


def _citations(random: Random, size: int, tail: int, cluster: str, is_list: bool) -> list[Record]:
    """Three towns belong to one league, and the answer names and cites each."""
    league, *names = invented_names(random, 1 + 2 * (3 + size))
    towns = names[::2]
    leagues = dict(zip(towns, [league] * 3 + names[7::2], strict=True))
    towns = _scattered(random, towns[:3], towns[3:], tail)
    parts = [
        _town(random, town, f"{town} belongs to the {leagues[town]} League.") for town in towns
    ]
    members = {town: number for number, town in enumerate(towns, 1) if leagues[town] == league}
    if is_list:
        gold = ", ".join(f"{town} [{number}]" for town, number in members.items()) + "."
    else:
        gold = " ".join(f"{t} belongs to the {league} League [{n}]." for t, n in members.items())
    question = f"Which towns belong to the {league} League?"
    return [Record(parts, {"question": question}, [[town] for town in members], cluster, gold)]


def _source(draw: Draw) -> Generated:
    def demo(request: Request, shot: int) -> Record:
        """A small solved case, the same for all of a task's items."""
        return request.random("pick", shot).choice(draw(request.random("demo", shot), 2, 0, "demo"))

    def records(request: Request, index: int, size: int) -> list[Record]:
        demos = tuple(demo(request, shot) for shot in range(request.task.shots))
        drawn = draw(request.random(request.length, index), size, request.tail, str(index))
        return [replace(record, demos=record.demos or demos) for record in drawn]

    return Generated(records, smallest=2)


SOURCES = {
    "synthetic.json_kv": _source(_json_kv),
    "synthetic.rag": _source(_rag),
    "synthetic.rerank": _source(_rerank),
    "synthetic.icl": _source(_icl),
    "synthetic.long_qa": _source(_long_qa),
    "synthetic.long_choice": _source(_long_choice),
    "synthetic.summary": _source(_summary),
    "synthetic.cited_prose": _source(partial(_citations, is_list=False)),
    "synthetic.cited_list": _source(partial(_citations, is_list=True)),
}
