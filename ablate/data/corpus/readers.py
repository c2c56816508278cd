"""Read the documents of text, JSONL, Parquet and Arrow files, one at a time."""

import io
import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import chain, groupby
from operator import itemgetter
from pathlib import PurePath
from typing import IO, Any, NamedTuple

from ablate.data.config import Source
from ablate.data.corpus.files import codec_of, decompressed
from ablate.data.corpus.parts import Span, Window, aligned, blocks
from ablate_base.errors import UsageError, first_line, require

_BLOCK_CHARACTERS = 1 << 20
_BATCH_ROWS = 64


class Document(NamedTuple):
    content: str | Iterator[str] | list[int]
    """Its text, which comes in blocks if a text file holds much of it; or its token ids."""
    loss_spans: Sequence[Sequence[int]] | None = None


def read_span(span: Span, source: Source) -> Iterator[Document]:
    size = span.path.stat().st_size
    with span.path.open("rb") as file:
        stream: IO[bytes] = file
        start = 0
        if span.format in ("text", "jsonl") and not codec_of(span.path):
            start, stop = aligned(file, span, "\n" if span.format == "jsonl" else source.separator)
            stream = io.BufferedReader(Window(file, start, stop), _BLOCK_CHARACTERS)

        def lines_before() -> int:
            file.seek(0)
            return sum(block.count(b"\n") for block in blocks(file, start))

        def own_share(count: int) -> range:
            return range(count * span.start // size, count * span.stop // size)

        yield from read_stream(stream, span.path, span.format, source, lines_before, own_share)


def read_stream(
    stream: IO[bytes],
    path: PurePath,
    file_format: str,
    source: Source,
    lines_before: Callable[[], int] = int,
    own_share: Callable[[int], range] = range,
) -> Iterator[Document]:
    """`own_share` chooses among a Parquet file's row groups."""
    if file_format in ("parquet", "arrow"):
        batches = (
            _parquet(stream, path, source, own_share)
            if file_format == "parquet"
            else _arrow(stream)
        )
        rows = (row for batch in batches for row in _chosen(batch, path, source))
        return _naming(path, (document_of(row, source, lambda: str(path)) for row in rows))
    text = io.TextIOWrapper(decompressed(stream, path), encoding="utf-8-sig")
    if file_format == "jsonl":
        return _naming(path, _json_lines(text, path, source, lines_before))
    require(not source.loss_field, f"{path} is plain text, so it has no loss_field; use JSONL")
    return _texts(_naming(path, _separated(text, source.separator)))


def _naming(path: PurePath, things: Iterator[Any]) -> Iterator[Any]:
    """Whatever a decoder raises on a damaged file becomes an error that names the file."""
    try:
        yield from things
    except UnicodeDecodeError:
        raise UsageError(f"{path} is not UTF-8; save it as UTF-8, or set `format`") from None
    except UsageError:
        raise
    except Exception as error:  # Each format's library has errors of its own.
        if isinstance(error, OSError) and error.errno:  # An outage says nothing about the file.
            raise
        raise UnreadableError(
            f"{path} is cut short or damaged ({first_line(error)}); download it again"
        ) from error


class UnreadableError(UsageError):
    """From a remote file, it may only mean that the connection broke."""


def _separated(stream: IO[str], separator: str | None) -> Iterator[tuple[int, str]]:
    """Blocks of text, each with its document's number."""
    number, pending = 0, ""
    while block := stream.read(_BLOCK_CHARACTERS):
        *texts, pending = (pending + block).split(separator) if separator else [pending + block]
        yield from enumerate(texts, number)
        number += len(texts)
        if len(pending) > _BLOCK_CHARACTERS:  # Its end may be the start of a separator.
            yield number, pending[: (kept := len(pending) - len(separator or ""))]
            pending = pending[kept:]
    yield number, pending


def _texts(numbered: Iterator[tuple[int, str]]) -> Iterator[Document]:
    for _, group in groupby(numbered, itemgetter(0)):
        texts = map(itemgetter(1), group)
        first, second = next(texts), next(texts, None)
        yield Document(first if second is None else chain([first, second], texts))


def _json_lines(
    stream: IO[str], path: PurePath, source: Source, lines_before: Callable[[], int]
) -> Iterator[Document]:
    def place() -> str:
        return f"{path}, line {lines_before() + number}"

    for number, line in enumerate(stream, 1):  # noqa: B007
        if line.isspace():
            continue
        try:
            row = json.loads(line)
        except (json.JSONDecodeError, RecursionError):
            row = None
        del line  # It may be as large as the document.
        if not isinstance(row, dict):
            raise UsageError(
                f"{place()} is not a JSON object; write one on each line, or fetch the file again"
            )
        yield document_of(row, source, place)


def _parquet(
    stream: IO[bytes], path: PurePath, source: Source, own_share: Callable[[int], range]
) -> Iterator[Any]:
    import pyarrow.parquet

    table = pyarrow.parquet.ParquetFile(stream, buffer_size=1 << 22, pre_buffer=False)
    columns = _columns(table.schema_arrow.names, path, source)
    for group in own_share(table.num_row_groups):
        yield from table.iter_batches(_BATCH_ROWS, [group], columns, use_threads=False)


def _arrow(stream: IO[bytes]) -> Iterator[Any]:
    """`datasets` writes Arrow's stream format, and most other tools its file format."""
    import pyarrow

    is_file_format = stream.read(6) == b"ARROW1"
    stream.seek(0)
    if is_file_format:
        reader = pyarrow.ipc.open_file(stream)
        yield from map(reader.get_batch, range(reader.num_record_batches))
    else:
        yield from pyarrow.ipc.open_stream(stream)


def _chosen(batch: Any, path: PurePath, source: Source) -> Iterator[dict[str, Any]]:
    batch = batch.select(_columns(batch.schema.names, path, source))
    for start in range(0, len(batch), _BATCH_ROWS):
        yield from batch.slice(start, _BATCH_ROWS).to_pylist()


def _columns(names: list[str], path: PurePath, source: Source) -> list[str]:
    wanted = filter(None, (source.text_field, source.loss_field))
    return [_field_name(names, name, lambda: str(path)) for name in wanted]


def _field_name(names: Iterable[str], wanted: str, place: Callable[[], str]) -> str:
    if wanted in names:
        return wanted
    similar = [name for name in names if name.strip().lower() == wanted.lower()]
    if len(similar) != 1:
        raise UsageError(
            f"{place()} has no field {wanted!r} among {list(names)}; set text_field or loss_field"
        )
    return similar[0]


def document_of(row: Mapping[str, Any], source: Source, place: Callable[[], str]) -> Document:
    """`place` names the row, which may take a pass over its file."""
    content = row[_field_name(row, source.text_field, place)] or ""
    is_ids = isinstance(content, list) and type(content[0]) is int and not source.loss_field
    if not (is_ids or isinstance(content, str)):
        raise UsageError(f"{place()}: the field {source.text_field!r} is not text or token ids")
    if not source.loss_field:
        return Document(content)
    spans = row[_field_name(row, source.loss_field, place)]
    if not (isinstance(spans, list) and all(_is_span(span, len(content)) for span in spans)):
        raise UsageError(
            f"{place()}: {source.loss_field!r} must list [start, end] character spans of the text"
        )
    return Document(content, spans)


def _is_span(span: Any, size: int) -> bool:
    match span:
        case [int(start), int(end)]:
            return 0 <= start <= end <= size
    return False
