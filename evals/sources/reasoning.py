"""Generated tasks that take more than finding a string, as completions for a base model."""

from collections.abc import Callable
from random import Random

from evals.sources.base import (
    Generated,
    Request,
    distinct,
    invented_names,
    nearest_depth,
    place_at,
    texts,
)
from evals.task import Record

_QUESTIONS = 6
_ORDINALS = ("first", "second", "third", "fourth")


def _histories(
    request: Request, random: Random, size: int, line: str, values: Callable[[int], list[str]]
) -> tuple[list[dict[str, str]], list[tuple[str, list[str], list[float]]]]:
    """Each name takes four values in turn. Gives the lines, and the asked names' histories."""
    turns = len(_ORDINALS)
    names = invented_names(random, _QUESTIONS + -(-size // turns))
    pool = values(turns * len(names))
    owned = {name: pool[place :: len(names)] for place, name in enumerate(names)}
    filler = [line.format(name, value) for name in names[_QUESTIONS:] for value in owned[name]]
    random.shuffle(filler)
    asked = [(n, owned[n], sorted(random.random() for _ in _ORDINALS)) for n in names[:_QUESTIONS]]
    placed = [
        (depth, line.format(name, value))
        for name, held, depths in asked
        for value, depth in zip(held, depths, strict=True)
    ]
    return texts(place_at(filler[:size], placed, request.tail)), asked


def _ordinal(request: Request, index: int, size: int) -> list[Record]:
    """Which code came second for this name?"""
    random = request.random(request.length, index)

    def codes(count: int) -> list[str]:
        return distinct(lambda: str(random.randrange(10**6, 10**7)), count)

    parts, asked = _histories(request, random, size, "A code noted for {} is {}.", codes)
    return [
        Record(
            parts,
            {"question": name, "ordinal": _ORDINALS[turn]},
            [held[turn]],
            str(index),
            depth=nearest_depth(depths[turn]),
            grading={"candidates": held},
        )
        for number, (name, held, depths) in enumerate(asked)
        for turn in [(index * _QUESTIONS + number) % len(_ORDINALS)]
    ]


def _state(request: Request, index: int, size: int) -> list[Record]:
    """Where is this person, after all their moves?"""
    random = request.random(request.length, index)

    def towns(count: int) -> list[str]:
        return [f"{name}ton" for name in invented_names(random, count)]

    parts, asked = _histories(request, random, size, "{} moved to {}.", towns)
    return [
        Record(
            parts,
            {"question": name},
            held[-1:],
            str(index),
            depth=nearest_depth(depths[-1]),
            grading={"candidates": held},
        )
        for name, held, depths in asked
    ]


def _graph(request: Request, index: int, size: int) -> list[Record]:
    """Where does the road from this town end? Every line is an edge of some path."""
    random, hops = request.random(request.length, index), request["hops"]
    names = invented_names(random, (hops + 1) * (_QUESTIONS + -(-size // hops)))
    paths = [names[start : start + hops + 1] for start in range(0, len(names), hops + 1)]
    edges = [f"{path[hop]} leads to {path[hop + 1]}." for path in paths for hop in range(hops)]
    placed = [(random.random(), edge) for edge in edges[: _QUESTIONS * hops]]
    filler = random.sample(edges[len(placed) :][:size], size)
    parts = texts(place_at(filler, placed, request.tail))
    grading = {"candidates": [path[-1] for path in paths]}
    return [
        Record(parts, {"question": path[0]}, path[-1:], str(index), grading=grading)
        for path in paths[:_QUESTIONS]
    ]


SOURCES = {
    "synthetic.ordinal": Generated(_ordinal),
    "synthetic.state": Generated(_state),
    "synthetic.graph": Generated(_graph),
}
