"""Read documents from local files and hub data sets, one at a time."""

import glob
import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import fsspec
import numpy as np

from ablate.data.config import HubData, Source
from ablate_base.errors import UsageError, require

T = TypeVar("T")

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
        try:
            yield from _hub_documents(source, source.hub)
        except UsageError:
            raise
        except Exception as error:  # datasets, Arrow and the hub's client each have their own.
            raise UsageError(
                f"cannot read the data set {source.hub.name} ({str(error)[:300]}); check its name, "
                "or run `ablate data` on a machine that reaches the hub"
            ) from error
    for path in _in_reading_order(find_files(source.files), source):
        try:
            yield from _READERS[file_format(path)](path, source)
        except UnicodeDecodeError:
            raise UsageError(f"{path} is not UTF-8; save it as UTF-8") from None


def _in_reading_order(files: Sequence[T], source: Source) -> list[T]:
    """Shards are often sorted by topic, so a source that is cut short takes them shuffled."""
    ranks = np.random.PCG64(0).random_raw(len(files)) if source.max_tokens else range(len(files))
    return [files[index] for index in np.argsort(ranks)]


def _hub_documents(source: Source, hub: HubData) -> Iterator[Document]:
    from datasets import load_dataset, load_dataset_builder

    data_files = {hub.split: list(hub.data_files)} if hub.data_files else None
    options = {"name": hub.subset, "revision": hub.revision, "data_files": data_files}
    builder = load_dataset_builder(hub.name, **options)
    files = _in_reading_order(builder.config.data_files.get(hub.split, []), source)
    if hub.streaming and files and all(".jsonl" in Path(file).suffixes for file in files):
        # datasets would force the first shard's columns on the rest, which mixed corpora break.
        for file in files:
            yield from _read_jsonl(file, source)
        return
    if source.max_tokens and files:
        rows = load_dataset(builder.name, data_files=files, split="train", streaming=hub.streaming)
    else:
        rows = load_dataset(hub.name, **options, split=hub.split, streaming=hub.streaming)
    yield from (_document(row, source, hub.name) for row in rows)


def _open_text(path: Path | str) -> Any:
    """A string may be a URL. Neither is read as a glob pattern."""
    compression = fsspec.utils.infer_compression(str(path).lower())
    system = fsspec.filesystem("file") if isinstance(path, Path) else fsspec.url_to_fs(path)[0]
    return fsspec.core.OpenFile(system, str(path), "rt", compression, encoding="utf-8-sig")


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


def _read_jsonl(path: Path | str, source: Source) -> Iterator[Document]:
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


_READERS: dict[str, Any] = {"text": _read_text, "jsonl": _read_jsonl, "parquet": _read_parquet}


def _field_name(names: Iterable[str], wanted: str, where: str) -> str:
    if wanted in names:
        return wanted
    similar = [name for name in names if name.strip().lower() == wanted.lower()]
    require(
        len(similar) == 1,
        f"{where} has no field {wanted!r} among {list(names)}; set text_field or loss_field",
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
