"""Read documents from local files and hub data sets, one at a time."""

import glob
import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import fsspec

from ablate.data.config import Source
from ablate.errors import UsageError, require

_COMPRESSED = {".gz", ".bz2", ".xz", ".zst"}
_NOT_PLAIN_TEXT = {".csv", ".tsv", ".arrow", ".zip", ".tar", ".pdf"}


class Document(NamedTuple):
    text: str
    loss_spans: Sequence[Sequence[int]] | None = None


def find_files(patterns: Iterable[str]) -> list[Path]:
    """Each pattern's files in name order. Raises FileNotFoundError if a pattern has none."""
    found: dict[Path, None] = {}
    for pattern in patterns:
        path = Path(pattern).expanduser()
        if path.is_dir():
            path = Path(glob.escape(str(path))) / "**"
        names = [str(path)] if path.is_file() else glob.glob(str(path), recursive=True)  # noqa: PTH207
        files = [Path(name).absolute() for name in sorted(names) if Path(name).is_file()]
        if not files:
            raise FileNotFoundError(f"no file matches {pattern}")
        found.update(dict.fromkeys(files))
    return list(found)


def file_format(path: Path) -> str:
    suffixes = [suffix.lower() for suffix in path.suffixes if suffix.lower() not in _COMPRESSED]
    suffix = suffixes[-1] if suffixes else ""
    require(
        suffix not in _NOT_PLAIN_TEXT,
        f"{path} is not text, JSONL or Parquet; convert it, or leave it out with a glob pattern",
    )
    formats = {".jsonl": "jsonl", ".ndjson": "jsonl", ".json": "jsonl", ".parquet": "parquet"}
    return formats.get(suffix, "text")


def read_documents(source: Source) -> Iterator[Document]:
    if source.hub:
        yield from (_document(row, source, source.hub.name) for row in _hub_rows(source))
    for path in find_files(source.files):
        try:
            yield from _READERS[file_format(path)](path, source)
        except UnicodeDecodeError:
            raise UsageError(f"{path} is not UTF-8; save it as UTF-8") from None


def _hub_rows(source: Source) -> Iterable[Mapping[str, Any]]:
    from datasets import load_dataset

    assert source.hub is not None
    try:
        return load_dataset(
            source.hub.name,
            source.hub.subset,
            split=source.hub.split,
            revision=source.hub.revision,
            data_files={source.hub.split: list(source.hub.data_files)}
            if source.hub.data_files
            else None,
            streaming=source.hub.streaming,
        )
    except (OSError, ValueError, RuntimeError) as error:
        raise UsageError(
            f"cannot load the data set {source.hub.name} ({error}); check its name, or run "
            "`ablate data` on a machine that reaches the hub"
        ) from error


def _open_text(path: Path) -> Any:
    compression = fsspec.utils.infer_compression(path.name.lower())
    local = fsspec.filesystem("file")
    return fsspec.core.OpenFile(local, str(path), "rt", compression, encoding="utf-8-sig")


def _read_text(path: Path, source: Source) -> Iterator[Document]:
    require(not source.loss_field, f"{path} is plain text, so it has no loss_field; use JSONL")
    with _open_text(path) as stream:
        if not source.separator:
            yield Document(stream.read())
            return
        unfinished = ""
        # Reading as much as is pending keeps a file without separators linear.
        while block := stream.read(max(1 << 22, len(unfinished))):
            *texts, unfinished = (unfinished + block).split(source.separator)
            yield from map(Document, texts)
        yield Document(unfinished)


def _read_jsonl(path: Path, source: Source) -> Iterator[Document]:
    with _open_text(path) as stream:
        for number, line in enumerate(stream, 1):
            if not line.strip():
                continue
            try:
                row = json.loads(line)
            except (json.JSONDecodeError, RecursionError):
                row = None
            where = f"{path}, line {number}"
            require(isinstance(row, dict), f"{where} is not a JSON object; write one on each line")
            yield _document(row, source, where)


def _read_parquet(path: Path, source: Source) -> Iterator[Document]:
    import pyarrow.parquet

    with pyarrow.parquet.ParquetFile(path) as table:
        wanted = [name for name in (source.text_field, source.loss_field) if name]
        columns = [_field_name(table.schema_arrow.names, name, str(path)) for name in wanted]
        for batch in table.iter_batches(batch_size=256, columns=columns):
            yield from (_document(row, source, str(path)) for row in batch.to_pylist())


_READERS = {"text": _read_text, "jsonl": _read_jsonl, "parquet": _read_parquet}


def _field_name(names: Iterable[str], wanted: str, where: str) -> str:
    if wanted in names:
        return wanted
    similar = [name for name in names if name.strip().lower() == wanted.lower()]
    require(
        len(similar) == 1,
        f"{where} has no field {wanted!r}, only {', '.join(names)}; set text_field or loss_field",
    )
    return similar[0]


def _document(row: Mapping[str, Any], source: Source, where: str) -> Document:
    text = row[_field_name(row, source.text_field, where)] or ""
    require(isinstance(text, str), f"{where}: the field {source.text_field!r} is not text")
    if not source.loss_field:
        return Document(text)
    spans = row[_field_name(row, source.loss_field, where)]
    require(
        isinstance(spans, list) and all(_is_span(span, len(text)) for span in spans),
        f"{where}: {source.loss_field!r} must list [start, end] character spans inside the text",
    )
    return Document(text, spans)


def _is_span(span: Any, size: int) -> bool:
    match span:
        case [int(start), int(end)]:
            return 0 <= start <= end <= size
    return False
