"""The rows of a user's JSONL, JSON, CSV or Parquet file, through pandas."""

import ast
import csv
import json
import math
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from ablate_base.errors import first_line
from evals.assets import Row
from evals.errors import TaskError

_BATCH_ROWS = 64
_LONGEST_CELL = 1 << 30
_MISSING_CELLS = {"NA", "NaN", "nan", "NULL", "<NA>", "#N/A"}
_QUOTED = re.compile(r"""'(?:[^'\\\n]|\\.)*'|"(?:[^"\\\n]|\\.)*\"""")
_ENCODING = "utf-8-sig"
# As Series, rows keep their own keys and types.
_JSON = {"typ": "series", "dtype": False, "precise_float": True}


def read_rows(path: Path, is_header: Callable[[list[str]], bool]) -> Iterator[tuple[str, Row]]:
    """Each row that is not blank, without its missing values, after its place in the file.

    `is_header` says whether the names that a separator gives a CSV file's columns can be right.
    """
    suffixes = {suffix.lower() for suffix in path.suffixes[-2:]}
    try:
        if ".parquet" in suffixes:
            rows = _numbered("row", _parquet(path))
        elif suffixes & {".csv", ".tsv"}:
            rows = _numbered("row", _separated(path, is_header), first=2)
        elif path.suffix.lower() == ".json" and _opens_a_list(path):
            rows = _numbered("row", _json(path))
        else:
            rows = _numbered("line", _json_lines(path))
        for place, row in rows:
            if not isinstance(row, dict):
                raise TaskError(
                    f"{path}, {place} is not a JSON object; give JSONL, or a file named .json, "
                    ".csv or .parquet"
                )
            if kept := {str(name): value for name, value in row.items() if not _is_missing(value)}:
                yield place, kept
    except UnicodeDecodeError:
        raise TaskError(f"{path} is not UTF-8; save it as UTF-8") from None
    except TaskError:
        raise
    except (OSError, EOFError, ValueError, csv.Error) as error:
        raise TaskError(f"cannot read {path} ({first_line(error)}); mend it") from error


class _Cell(str):
    """Text from a CSV file, which has no other type."""


def as_list(value: Any) -> Any:
    """A CSV cell may hold a list, as JSON, Python or NumPy writes one. Any other value stays."""
    if not (isinstance(value, _Cell) and value.startswith("[")):
        return value
    with suppress(ValueError, RecursionError):
        return json.loads(value)
    texts = _QUOTED.findall(value)
    is_list = texts and re.fullmatch(r"\[[,\s]*]", _QUOTED.sub("", value))
    return list(map(ast.literal_eval, texts)) if is_list else value


def _numbered(unit: str, rows: Iterator[Any], first: int = 1) -> Iterator[tuple[str, Any]]:
    return ((f"{unit} {number}", row) for number, row in enumerate(rows, first))


def _is_missing(value: Any) -> bool:
    if isinstance(value, str):
        return not value.strip() or (isinstance(value, _Cell) and value in _MISSING_CELLS)
    return value is None or (isinstance(value, float) and math.isnan(value))


def _opens_a_list(path: Path) -> bool:
    with path.open(encoding=_ENCODING) as text:
        return text.read(4096).lstrip().startswith("[")


def _json(path: Path) -> Iterator[Any]:
    import pandas as pd

    return iter(pd.read_json(path, encoding=_ENCODING, **_JSON))


def _json_lines(path: Path) -> Iterator[Any]:
    """A line at a time, so that a bad one can be named."""
    import pandas as pd

    with pd.read_json(path, lines=True, chunksize=1, encoding=_ENCODING, **_JSON) as lines:
        try:
            yield from (next(iter(line), {}) for line in lines)
        except UnicodeDecodeError:
            raise
        except ValueError:
            yield None


def _parquet(path: Path) -> Iterator[Row]:
    import pandas as pd

    table = pd.read_parquet(path, dtype_backend="pyarrow")
    table = table.reset_index(drop=None in table.index.names)
    for start in range(0, len(table), _BATCH_ROWS):
        yield from table[start : start + _BATCH_ROWS].to_dict("records")


def _separated(path: Path, is_header: Callable[[list[str]], bool]) -> Iterator[Row]:
    import pandas as pd

    options = {"dtype": str, "keep_default_na": False, "encoding": _ENCODING, "header": None}
    for separator in ",;\t|":
        with suppress(pd.errors.ParserError):
            names = pd.read_csv(path, sep=separator, nrows=1, **options).iloc[0].tolist()
            if is_header(names):
                break
    else:
        raise TaskError(
            f"the first row of {path} names no `context` column; put the header first, or name "
            "that column in the task's `columns`"
        )
    # Without a header, a cell too many is an error and not an index. Only this engine refuses a
    # stray quotation mark, which would swallow rows.
    csv.field_size_limit(max(csv.field_size_limit(), _LONGEST_CELL))
    options |= {"engine": "python", "chunksize": _BATCH_ROWS}
    options["skipinitialspace"] = any(name.startswith(" ") for name in names)
    with pd.read_csv(path, sep=separator, **options) as batches:
        for batch in batches:
            rows = (map(_Cell, row) for number, *row in batch.fillna("").itertuples() if number)
            yield from (dict(zip(names, row, strict=True)) for row in rows)
