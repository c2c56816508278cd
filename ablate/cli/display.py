"""Tables and sentences in the terminal. Users' text is never read as markup."""

import json
import re
from collections.abc import Iterable, Sequence
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text


def _print_title(title: str) -> None:
    Console().print(Text(f"\n{title}", "bold"), soft_wrap=True)


def print_table(title: str, columns: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """A table is as wide as it needs to be, so that no path or number is ever cut."""
    cells = [["" if cell is None else str(cell) for cell in row] for row in rows]
    table = Table(
        box=box.SIMPLE_HEAD,
        pad_edge=False,
        show_edge=False,
        padding=(0, 1, 0, 0),
        show_header=any(columns),
    )
    kept = [place for place in range(len(columns)) if any(row[place] for row in cells)]
    for place in kept:
        is_numeric = all(
            re.fullmatch(r"([<+-]?[\d.,e+]+ ?\S{0,2}\*?)?", row[place]) for row in cells
        )
        table.add_column(Text(columns[place]), justify="right" if is_numeric else "left")
    for row in cells:
        table.add_row(*(Text(row[place]) for place in kept))
    console = Console(width=10_000)
    with console.capture() as rendered:
        console.print(table)
    _print_title(title)
    print("\n".join(line.rstrip() for line in rendered.get().splitlines()))


def print_sentences(title: str, sentences: Sequence[str]) -> None:
    if sentences:
        _print_title(title)
        print("\n".join(f"- {sentence}" for sentence in sentences))


def print_json(value: Any) -> None:
    print(json.dumps(value, indent=1))
