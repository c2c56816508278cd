"""Read a CSV as people save it: any separator, a title line, empty rows, decimal commas."""

import csv
import io
import re
import unicodedata
from collections import Counter
from pathlib import Path

import pandas as pd

from analysis.errors import AnalysisError

MAX_BYTES = 1 << 28
MAX_COLUMNS = 2000
_SEPARATORS = "\t;|,"
_SAMPLED_ROWS = 200
_MISSING = ("", "na", "n/a", "#n/a", "nan", "-", "\N{EN DASH}", "\N{EM DASH}")


def read_sheet(path: Path) -> pd.DataFrame:
    """Stripped text, indexed by line number."""
    if path.stat().st_size > MAX_BYTES:
        raise AnalysisError(
            f"{path} is over {MAX_BYTES >> 20} MB; give one row a score, not an item"
        )
    try:
        text = unicodedata.normalize("NFKC", path.read_text(encoding="utf-8-sig"))
        separator = max(_SEPARATORS, key=lambda each: _shape(_rows(text, each, _SAMPLED_ROWS)))
        rows = _rows(text, separator)
    except UnicodeDecodeError:
        raise AnalysisError(f"{path} is not UTF-8 text; save it as CSV UTF-8") from None
    except csv.Error as error:
        raise AnalysisError(f"{path} is not a CSV file ({error}); check its quotes") from None
    lines = [line for line, row in rows.items() if sum(map(bool, row)) > 1]
    width = Counter(len(rows[line]) for line in lines).most_common(1)[0][0] if lines else 0
    lines = [line for line in lines if len(rows[line]) >= width]
    if len(lines) < 2 or width > MAX_COLUMNS:
        raise AnalysisError(f"{path} needs a header and rows, with 2 to {MAX_COLUMNS} columns")
    header = rows[lines[0]]
    body = {line: row for line, row in rows.items() if line > lines[0] and row != header}
    for line, row in body.items():
        if any(row[len(header) :]) or len(row) < len("\0".join(header).rstrip("\0").split("\0")):
            raise AnalysisError(
                f"{path}, line {line} has {len(row)} fields, but the header on line {lines[0]} has "
                f"{len(header)}; quote values that hold {separator!r}, and remove notes"
            )
    sheet = pd.DataFrame(list(body.values()), index=list(body), dtype=object).fillna("")
    return _named(sheet, header, path)


def _rows(text: str, separator: str, limit: int | None = None) -> dict[int, list[str]]:
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
    rows: dict[int, list[str]] = {}
    for row in reader:
        fields = [field.strip() for field in row]
        if any(fields) and (rows or not fields[0].startswith("# ")):
            rows[reader.line_num] = fields
        if len(rows) == limit:
            break
    return rows


def _shape(rows: dict[int, list[str]]) -> int:
    """How many rows agree on a width of two or more."""
    return max(Counter(len(row) for row in rows.values() if len(row) > 1).values(), default=0)


def _named(sheet: pd.DataFrame, header: list[str], path: Path) -> pd.DataFrame:
    """A column without a name is empty, or the index that pandas wrote."""
    for place in range(1, len(header)):
        if not header[place] and place in sheet and (sheet[place] != "").any():
            raise AnalysisError(
                f"{path}: column {place + 1} has no name; name it, or remove the title"
            )
    names = {place: _unescaped(name) for place, name in enumerate(header) if name}
    for name, count in Counter(name.casefold() for name in names.values()).items():
        if count > 1:
            raise AnalysisError(f"{path} has two columns called {name}; rename one")
    sheet = sheet[list(names)].rename(columns=names)
    return sheet.apply(
        lambda column: column.map({text: _unescaped(text) for text in column.unique()})
    )


def _unescaped(text: str) -> str:
    """Undo the quote that keeps a spreadsheet from running text as a formula."""
    return re.sub(r"^'(?=[=+\-@])", "", text)


def is_missing(column: pd.Series) -> pd.Series:
    return column.str.lower().isin(_MISSING)


def as_numbers(column: pd.Series) -> pd.Series:
    """NaN where the text is missing or no number."""
    text = column.str.removesuffix("%").str.strip().str.replace("\N{MINUS SIGN}", "-")
    with_comma = text[text.str.contains(",", regex=False)]
    is_grouped = with_comma.str.fullmatch(r"-?[1-9]\d{0,2}(,\d{3})+(\.\d+)?").all()
    numbers = pd.to_numeric(text.str.replace(",", "" if is_grouped else "."), errors="coerce")
    return numbers.astype(float).where(numbers.abs() != float("inf"))


def is_numeric(column: pd.Series) -> bool:
    has_number = as_numbers(column).notna()
    return bool(has_number.any() and (has_number | is_missing(column)).all())


def as_scores(column: pd.Series, path: Path) -> pd.Series:
    numbers = as_numbers(column)
    for line, text in column[numbers.isna() & ~is_missing(column)].head(1).items():
        raise AnalysisError(
            f"{path}, line {line}: {column.name} is {text!r}; write a number, or leave it empty"
        )
    with_comma = column[column.str.contains(",", regex=False)]
    if len(with_comma) and with_comma.str.fullmatch(r"-?[1-9]\d{0,2},\d{3}%?").all():
        raise AnalysisError(
            f"{path}: in {column.name}, the comma of {with_comma.iloc[0]} could mark decimals or "
            "thousands; use a decimal point"
        )
    return numbers
