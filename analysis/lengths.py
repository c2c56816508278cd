"""Context lengths as people write them."""

import re

_LENGTH = re.compile(r"(\d+)(?:\.0)? ?([km]?)")
_UNITS = {"": 1, "k": 1 << 10, "m": 1 << 20}


def read_length(text: object) -> int | None:
    match = _LENGTH.fullmatch(re.sub(r"[,._ ](?=\d{3}\b)", "", str(text).strip().lower()))
    return int(match[1]) * _UNITS[match[2]] if match else None


def split_length(name: str) -> tuple[str, int | None]:
    """helmet_32k is helmet at 32,768 tokens."""
    match = re.fullmatch(r"(.+?)[_@ -](\d+[km])", name, re.IGNORECASE)
    return (match[1], read_length(match[2])) if match else (name, None)


def show_length(tokens: float) -> str:
    return f"{tokens / 1024:.0f}K" if tokens % 1024 == 0 else f"{tokens:.0f}"
