"""Context lengths as tables and figures spell them."""

import re

from ablate_base.errors import UsageError
from ablate_base.spelling import format_length, parse_length


def read_length(text: object) -> int | None:
    """Spreadsheets also group digits with points and spaces."""
    try:
        return parse_length(re.sub(r"[. ](?=\d{3}\b)", "", str(text)))
    except UsageError:
        return None


def split_length(name: str) -> tuple[str, int | None]:
    """helmet_32k is helmet at 32,768 tokens."""
    match = re.fullmatch(r"(.+?)[_@ -](\d+[km])", name, re.IGNORECASE)
    return (match[1], read_length(match[2])) if match else (name, None)


def show_length(tokens: float) -> str:
    return format_length(round(tokens)).upper()
