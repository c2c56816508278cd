"""A toy language that a tiny model learns in seconds: its corpus and its recall task.

A fact is one token, such as `<3=7>`. Later the question `<3?>` is answered by `<7>`.
"""

from collections.abc import Iterator
from random import Random

from evals.sources.base import DEPTHS, Generated, Request, place_at
from evals.task import Record

SYMBOLS = range(16)
FACTS = 8
FILLER = "abcdefgh"
WORDS = [
    *(f"<{key}={value}>" for key in SYMBOLS for value in SYMBOLS),
    *(f"<{key}?>" for key in SYMBOLS),
    *(f"<{value}>" for value in SYMBOLS),
]


def _scatter(random: Random, depths: list[float], size: int) -> tuple[str, dict[int, int]]:
    facts = {key: random.choice(SYMBOLS) for key in random.sample(SYMBOLS, FACTS)}
    words = [f"<{key}={value}>" for key, value in facts.items()]
    depths = depths + [random.random() for _ in range(FACTS - len(depths))]
    placed = list(zip(depths, words, strict=True))
    return "".join(place_at(random.choices(FILLER, k=size), placed)), facts


def training_documents(count: int, length: int) -> Iterator[tuple[str, list[tuple[int, int]]]]:
    """Texts of `length` tokens with their EOS, and the character spans of the answers."""
    for index in range(count):
        random = Random(f"toy corpus {length} {index}")
        text, facts = _scatter(random, [], length - 1 - 3 * FACTS)
        spans = []
        for key in random.sample(list(facts), FACTS):
            text += f"<{key}?>"
            spans.append((len(text), len(text := f"{text}<{facts[key]}>")))
        yield text, spans


def _recall(request: Request, index: int, size: int) -> list[Record]:
    random = request.random(request.length, index)
    text, facts = _scatter(random, list(DEPTHS), size)
    return [
        Record(
            [{"text": text}],
            {"question": f"<{key}?>"},
            [f"<{value}>"],
            str(index),
            depth=depth,
            needle=f"<{key}={value}>",
        )
        for depth, (key, value) in zip(DEPTHS, facts.items(), strict=False)
    ]


RECALL = Generated(_recall)
