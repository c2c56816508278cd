"""Generated stand-ins for HELMET's categories. They are not HELMET's data.

Every name is invented, so nothing can be answered without the context. Where it can, one context
carries a question at each depth, and so costs one prefill for six items.
"""

import json
from collections.abc import Callable
from dataclasses import replace
from random import Random

from evals.sources.base import (
    DEPTHS,
    Generated,
    Request,
    distinct,
    invented_words,
    place_at,
    texts,
    uuid,
)
from evals.task import Record

Draw = Callable[[Random, int, str], list[Record]]

_GOODS = ["rope", "salt", "glass", "paper", "wool", "honey", "copper", "ink", "tiles", "soap"]
_COLOURS = ["red", "green", "blue", "black", "white", "yellow", "grey", "brown"]
_CHORES = ["mended the fence", "swept the yard", "counted the sacks", "fed the geese", "slept late"]
_DEEDS = ["rescued", "betrayed", "married", "exiled", "crowned", "robbed", "pardoned", "outwitted"]
_CLASSES = 10


def _names(random: Random, count: int) -> list[str]:
    return [word.title() for word in invented_words(random, count)]


def _at_each_depth(asked: list[str], filler: list[str]) -> list[str]:
    return place_at(filler, list(zip(DEPTHS, asked, strict=True)))


def _depth_records(
    parts: list[dict[str, str]], pairs: list[tuple[str, str]], cluster: str
) -> list[Record]:
    """The first pairs of question and answer are those placed at each depth."""
    return [
        Record(parts, {"question": question}, [answer], cluster, depth=depth)
        for depth, (question, answer) in zip(DEPTHS, pairs, strict=False)
    ]


def _json_kv(random: Random, size: int, cluster: str) -> list[Record]:
    keys = distinct(lambda: uuid(random), len(DEPTHS) + size)
    values = {key: uuid(random) for key in keys}
    ordered = _at_each_depth(keys[: len(DEPTHS)], keys[len(DEPTHS) :])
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


def _rag(random: Random, size: int, cluster: str) -> list[Record]:
    names = _names(random, 2 * (len(DEPTHS) + size))
    founders = dict(zip(names[::2], names[1::2], strict=True))
    towns = list(founders)
    parts = [
        _town(random, town, f"{town} was founded by {founders[town]}.")
        for town in _at_each_depth(towns[: len(DEPTHS)], towns[len(DEPTHS) :])
    ]
    return _depth_records(parts, [(f"Who founded {t}?", founders[t]) for t in towns], cluster)


def _rerank(random: Random, size: int, cluster: str) -> list[Record]:
    """A shop earns a point for each of the town, the goods and the colour that the query names."""
    choices = (_names(random, 12), _GOODS, _COLOURS)
    wanted = [random.choice(options) for options in choices]
    labels = [3, 2, 2, 1, 1] + [0] * size
    random.shuffle(labels)
    parts, relevance = [], {}
    for number, label in zip(random.sample(range(1000, 100_000), len(labels)), labels, strict=True):
        matching = random.sample(range(3), label)
        town, goods, colour = (
            want if place in matching else random.choice([o for o in options if o != want])
            for place, (want, options) in enumerate(zip(wanted, choices, strict=True))
        )
        parts.append({"id": str(number), "text": f"A shop in {town} sells {colour} {goods}."})
        relevance[str(number)] = label
    ideal = " > ".join(sorted(relevance, key=lambda number: -relevance[number])[:10])
    question = f"{wanted[2]} {wanted[1]} in {wanted[0]}"
    return [Record(parts, {"question": question}, relevance, cluster, ideal)]


def _icl(random: Random, size: int, cluster: str) -> list[Record]:
    """Each class has words of its own. Demos come in shuffled rounds of every class."""
    words = invented_words(random, 6 * _CLASSES, syllables=2)

    def example(label: int) -> dict[str, str]:
        return {"text": " ".join(random.sample(words[label::_CLASSES], 4)), "label": str(label)}

    asked = [example(label) for label in random.sample(range(_CLASSES), 5)]
    parts: list[dict[str, str]] = []
    while len(parts) < size:
        parts += map(example, random.sample(range(_CLASSES), _CLASSES))
    parts = parts[:size]
    return [Record(parts, {"question": q["text"]}, [q["label"]], cluster) for q in asked]


def _chronicle(random: Random, size: int, cast: list[str]) -> list[str]:
    return [f"{random.choice(cast)} {random.choice(_CHORES)}." for _ in range(size)]


def _long_qa(random: Random, size: int, cluster: str) -> list[Record]:
    """Two hops: who took the thing, and where that person settled."""
    cast, places = (_names(random, len(DEPTHS)) for _ in range(2))
    things = random.sample(_GOODS, len(DEPTHS))
    moves = [(random.random(), f"{w} settled in {p}.") for w, p in zip(cast, places, strict=True)]
    thefts = [f"{who} took the {thing}." for who, thing in zip(cast, things, strict=True)]
    parts = texts(_at_each_depth(thefts, place_at(_chronicle(random, size, cast), moves)))
    questions = [f"Where did the one who took the {thing} settle?" for thing in things]
    return _depth_records(parts, list(zip(questions, places, strict=True)), cluster)


def _long_choice(random: Random, size: int, cluster: str) -> list[Record]:
    records = _long_qa(random, size, cluster)
    places, choices = [record.answers[0] for record in records], []
    for record, place in zip(records, places, strict=True):
        options = [place, *random.sample([other for other in places if other != place], 3)]
        random.shuffle(options)
        choices.append(as_choice(record, options, place))
    return choices


def as_choice(record: Record, options: list[str], answer: str) -> Record:
    lines = [f"{letter}. {option}" for letter, option in zip("ABCD", options, strict=True)]
    right = lines[options.index(answer)]
    fields = {**record.fields, "options": "\n".join(lines)}
    return replace(record, fields=fields, answers=[right[0], right])


def _summary(random: Random, size: int, cluster: str) -> list[Record]:
    cast = _names(random, 10)
    events = [
        f"{who} {deed} {whom}."
        for who, deed, whom in zip(cast[:5], random.sample(_DEEDS, 5), cast[5:], strict=True)
    ]
    depths = sorted(random.random() for _ in events)
    lines = place_at(_chronicle(random, size, cast), list(zip(depths, events, strict=True)))
    return [Record(texts(lines), {}, [" ".join(events)], cluster, grading={"keypoints": events})]


def _citations(random: Random, size: int, cluster: str, is_list: bool) -> list[Record]:
    """Three towns belong to one league, and the answer names and cites each."""
    league, *names = _names(random, 1 + 2 * (3 + size))
    towns = names[::2]
    leagues = dict(zip(towns, [league] * 3 + names[7::2], strict=True))
    random.shuffle(towns)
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


def cited_prose(random: Random, size: int, cluster: str) -> list[Record]:
    return _citations(random, size, cluster, is_list=False)


def cited_list(random: Random, size: int, cluster: str) -> list[Record]:
    return _citations(random, size, cluster, is_list=True)


def demos_from(draw: Draw, request: Request, size: int = 2) -> tuple[Record, ...]:
    """Small solved cases, the same for all of a task's items."""
    return tuple(
        request.random("pick", shot).choice(draw(request.random("demo", shot), size, "demo"))
        for shot in range(request.task.shots)
    )


def _source(draw: Draw, smallest: int = 2) -> Generated:
    def records(request: Request, index: int, size: int) -> list[Record]:
        demos = demos_from(draw, request)
        drawn = draw(request.random(request.length, index), size, str(index))
        return [replace(record, demos=record.demos or demos) for record in drawn]

    return Generated(records, smallest)


SOURCES = {
    "synthetic.json_kv": _source(_json_kv),
    "synthetic.rag": _source(_rag),
    "synthetic.rerank": _source(_rerank),
    "synthetic.icl": _source(_icl, smallest=2 * _CLASSES),
    "synthetic.long_qa": _source(_long_qa),
    "synthetic.long_choice": _source(_long_choice),
    "synthetic.summary": _source(_summary),
    "synthetic.cited_prose": _source(cited_prose),
    "synthetic.cited_list": _source(cited_list),
}
