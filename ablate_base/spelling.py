"""Setting types that accept values as people type them: `32k`, `3:1`, `off`, `Headwise`."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from decimal import Decimal
from typing import Annotated, Any

from ablate_base.errors import UsageError, require

_DECIMAL_UNITS = {"": 1, "k": 10**3, "m": 10**6, "b": 10**9, "g": 10**9, "t": 10**12}
_BINARY_UNITS = {"": 1, "k": 2**10, "m": 2**20}
_NUMBER_WITH_UNIT = re.compile(r"(\d+(?:\.\d+)?(?:e\+?\d{1,2})?) ?([a-z]?)")
_GROUPED_DIGITS = re.compile(r"\d{1,3}(,\d{3})+")


@dataclass(frozen=True)
class Spelled:
    """Annotation that makes pydantic pass a raw value through `parse` before checking it.

    It stands in for pydantic's BeforeValidator so that the dataclasses import without pydantic.
    """

    parse: Callable[[Any], Any]

    def __get_pydantic_core_schema__(self, source: Any, handler: Any) -> Any:
        from pydantic_core import core_schema

        return core_schema.no_info_before_validator_function(self.parse, handler(source))


def _scaled(value: Any, units: dict[str, int], example: str) -> int:
    text = str(value).strip().lower().replace("_", "")
    if _GROUPED_DIGITS.fullmatch(text):
        text = text.replace(",", "")
    match = _NUMBER_WITH_UNIT.fullmatch(text)
    if match and match[2] in units:
        number = Decimal(match[1]) * units[match[2]]
        if number == int(number):
            return int(number)
    raise UsageError(f"{value!r} is not a whole number of 0 or more; write it like {example}")


def parse_length(value: Any) -> int:
    """Context lengths and batch sizes count in powers of two: 32k is 32,768."""
    return _scaled(value, _BINARY_UNITS, "32768 or 32k")


def parse_count(value: Any) -> int:
    """Token budgets and parameter counts are decimal: 10B is 10,000,000,000."""
    return _scaled(value, _DECIMAL_UNITS, "250000, 2.5e5 or 10B")


def parse_share(value: Any) -> Any:
    """A share of a whole, also as odds (`3:1`), a fraction (`3/4`) or a percentage."""
    text = str(value).replace(" ", "")
    if match := re.fullmatch(r"(\d+)([:/])(\d+)", text):
        part, other = int(match[1]), int(match[3])
        whole = part + other if match[2] == ":" else other
        require(whole > 0, f"{value!r} divides by zero; write a share such as 0.75")
        return part / whole
    if text.endswith("%"):
        return float(text[:-1]) / 100
    return 0.0 if parse_choice(value) == "none" else value


def parse_choice(value: Any) -> Any:
    """One of a list of words, in any letter case. YAML may have turned `off` into false."""
    word = str(value).strip().lower()
    return "none" if word in ("none", "null", "false", "off", "no") else word


def parse_optional(value: Any) -> Any:
    """`off`, `none` and 0 all leave a setting out."""
    return None if parse_choice(value) in ("none", "0") else value


def parse_list(value: Any) -> Any:
    """A single value where a list is expected is a list of one."""
    if value is None:
        return []
    return value if isinstance(value, list | tuple) else [value]


def format_length(tokens: int) -> str:
    return f"{tokens // 1024}k" if tokens % 1024 == 0 else str(tokens)


def format_count(count: float) -> str:
    for unit, size in (("T", 1e12), ("B", 1e9), ("M", 1e6), ("k", 1e3)):
        if count >= size:
            return f"{count / size:.4g}{unit}"
    return f"{count:.4g}"


def format_bytes(count: float) -> str:
    return next(
        f"{count / size:.3g} {unit}"
        for unit, size in (("TB", 1e12), ("GB", 1e9), ("MB", 1e6), ("kB", 1e3), ("B", 1))
        if count >= 0.9995 * size or size == 1
    )


Length = Annotated[int, Spelled(parse_length)]
Lengths = Annotated[tuple[Length, ...], Spelled(parse_list)]
Count = Annotated[int, Spelled(parse_count)]
Share = Annotated[float, Spelled(parse_share)]
OPTIONAL = Spelled(parse_optional)
CHOICE = Spelled(parse_choice)
