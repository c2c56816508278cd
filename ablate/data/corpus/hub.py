"""Read a hub data set a shard at a time, and wait out the hub's outages."""

import logging
import time
from collections.abc import Callable, Iterator
from pathlib import PurePosixPath
from typing import Any, NamedTuple

from ablate.data.config import HubData, Source
from ablate.data.corpus.files import suffix_format
from ablate.data.corpus.readers import Document, UnreadableError, document_of, read_stream
from ablate_base.errors import UsageError, first_line

log = logging.getLogger(__name__)


RETRY_SECONDS: tuple[float, ...] = (1, 2, 4, 8, 15, 30, 60, 60, 120, 300)


class Shard(NamedTuple):
    number: int
    among: int
    url: str | None
    """At a fixed commit. None if `datasets` reads it."""


def list_shards(hub: HubData) -> list[Shard]:
    from datasets import load_dataset_builder

    builder = load_dataset_builder(hub.name, **_options(hub))
    urls = [str(url) for url in builder.config.data_files.get(hub.split, [])]
    # datasets would force the first shard's columns on the rest, which mixed corpora break.
    if hub.streaming and urls and all(map(_own_format, urls)):
        return [Shard(number, len(urls), url) for number, url in enumerate(urls)]
    count = _rows(hub).num_shards if hub.streaming else max(1, min(len(urls), len(_rows(hub))))
    return [Shard(number, count, None) for number in range(count)]


def _own_format(url: str) -> str | None:
    """A `.json` file on the hub may hold one list, which `datasets` reads."""
    path = PurePosixPath(url)
    name = suffix_format(path)
    return name if name == "parquet" or (name == "jsonl" and ".json" not in path.suffixes) else None


def _options(hub: HubData) -> dict[str, Any]:
    data_files = {hub.split: list(hub.data_files)} if hub.data_files else None
    return {"name": hub.subset, "revision": hub.revision, "data_files": data_files}


def _rows(hub: HubData) -> Any:
    from datasets import load_dataset

    return load_dataset(hub.name, **_options(hub), split=hub.split, streaming=hub.streaming)


def read_shard(shard: Shard, source: Source) -> Iterator[Document]:
    import fsspec

    hub = source.hub
    assert hub is not None
    if not shard.url:
        rows = _rows(hub).shard(shard.among, shard.number, contiguous=True)
        yield from (document_of(row, source, lambda: hub.name) for row in rows)
        return
    system, name = fsspec.url_to_fs(shard.url)  # `fsspec.open` would read it as a glob pattern.
    with system.open(name) as stream:
        yield from read_stream(stream, PurePosixPath(name), str(_own_format(name)), source)


def patiently[T](hub: HubData, work: Callable[[], T], is_first_contact: bool = False) -> T:
    """For ten minutes. At first contact the name or the network may be wrong, so only an outage
    that the hub itself reports is waited out."""
    for pause in (*RETRY_SECONDS, None):
        try:
            return work()
        except Exception as error:  # datasets, Arrow and the hub's client each have their own.
            if isinstance(error, UsageError) and not isinstance(error, UnreadableError):
                raise
            if pause is None or (is_first_contact and not _is_outage(error)):
                raise UsageError(
                    f"cannot read the data set {hub.name} ({first_line(error)}); check its name, "
                    "or run `ablate data` on a machine that reaches the hub"
                ) from error
            log.warning("%s: %s; trying again in %g s", hub.name, first_line(error), pause)
            time.sleep(pause)
    raise AssertionError("the last try returns or raises")


def _is_outage(error: BaseException | None) -> bool:
    if error is None:
        return False
    status = getattr(getattr(error, "response", None), "status_code", 0)
    return status == 429 or status >= 500 or _is_outage(error.__cause__ or error.__context__)
