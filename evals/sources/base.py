"""The two forms of source, and what they share."""

import hashlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from random import Random
from typing import Any

from evals.assets import Asset
from evals.protocols import Tokenizer
from evals.task import Record, Task

DEPTHS = (0.0, 0.2, 0.4, 0.6, 0.8, 1.0)


@dataclass(frozen=True)
class Request:
    task: Task
    length: int
    data: Path
    """The folder that holds assets."""
    tail: int = 0
    """For a generated context: the units of filler that end it, after all the evidence."""
    interpret: Callable[[Record], Record] = lambda row: row
    is_wanted: Callable[[Record], bool] = lambda _: True
    """With `interpret`, for a user's file: what its kind makes of a row, and which rows to ask."""
    tokenizer: Tokenizer | None = None
    """For a source that makes its own prompts."""

    def __getitem__(self, option: str) -> Any:
        return self.task.options[option]

    def random(self, *purpose: object) -> Random:
        """A stream that is the same in every process, and for every model."""
        options = sorted(self.task.options.items())
        return Random(repr((self.task.source, options, purpose)))

    def sample[T](self, keys: Iterable[T], count: int | None = None) -> list[T]:
        """A fixed random choice of distinct keys. A larger sample contains a smaller one."""
        ranked = sorted(set(keys), key=rank_of)
        return ranked[: self.task.samples if count is None else count]


def rank_of(key: object) -> int:
    return int.from_bytes(hashlib.sha256(str(key).encode()).digest())


def _no_assets(_: Request) -> Sequence[Asset]:
    return ()


@dataclass(frozen=True)
class Generated:
    """Draws context number `index` at any `size`, with one record for each question on it."""

    draw: Callable[[Request, int, int], list[Record]]
    smallest: int = 1
    assets: Callable[[Request], Sequence[Asset]] = _no_assets


@dataclass(frozen=True)
class Stored:
    """Reads records whose contexts are given. One that is too long is cut, and counted."""

    records: Callable[[Request], Iterator[Record]]
    assets: Callable[[Request], Sequence[Asset]] = _no_assets
    check: Callable[[Request], None] = lambda _: None
    """A quick look at a user's file."""


def texts(lines: Iterable[str]) -> list[dict[str, Any]]:
    return [{"text": line} for line in lines]


def place_at[T](filler: Sequence[T], placed: Sequence[tuple[float, T]], tail: int = 0) -> list[T]:
    """Insert each thing at its depth: 0 is before all the filler, and 1 just before its `tail`.

    The tail is at most half of the whole, so that a short context still has depths.
    """
    span = max(len(filler) - min(tail, (len(filler) + len(placed)) // 2), 0)
    mixed = list(filler)
    for depth, thing in sorted(placed, key=lambda pair: pair[0])[::-1]:
        mixed.insert(round(depth * span), thing)
    return mixed


def nearest_depth(share: float) -> float:
    return min(DEPTHS, key=lambda depth: abs(depth - share))


def uuid(random: Random) -> str:
    digits = f"{random.getrandbits(128):032x}"
    return "-".join(digits[a:b] for a, b in ((0, 8), (8, 12), (12, 16), (16, 20), (20, 32)))


def distinct[T](draw: Callable[[], T], count: int) -> list[T]:
    found: dict[T, None] = {}
    while len(found) < count:
        found[draw()] = None
    return list(found)


_SYLLABLES = [consonant + vowel for consonant in "bdfgklmnprstvz" for vowel in "aeiou"]


def invented_words(random: Random, count: int, syllables: int = 4) -> list[str]:
    """Distinct and equally long, so that none contains another."""
    return distinct(lambda: "".join(random.choices(_SYLLABLES, k=syllables)), count)


def invented_names(random: Random, count: int) -> list[str]:
    return [word.title() for word in invented_words(random, count)]
