"""Benchmark files: where they live under the data folder, and how to fetch them."""

import csv
import json
import logging
import tarfile
import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.request import urlretrieve

from evals.errors import TaskError

log = logging.getLogger(__name__)

Row = dict[str, Any]
# The hub's own Parquet export of data sets whose loading scripts `datasets` no longer runs.
PARQUET_EXPORT = "refs/convert/parquet"


@dataclass(frozen=True)
class HelmetFile:
    """A file of HELMET's released archive, which unpacks to `data/`."""

    name: str

    def path(self, data: Path) -> Path:
        return data / "data" / self.name

    def rows(self, data: Path) -> Iterator[Row]:
        if self.name.endswith(".json"):
            return iter(json.loads(self.path(data).read_bytes()))
        return (row for _, row in read_jsonl(self.path(data)))


@dataclass(frozen=True)
class HubSplit:
    """One split of a hub data set, kept as one Parquet file so that evaluation runs offline."""

    name: str
    split: str
    subset: str | None = None
    is_scripted: bool = False
    jsonl: str | None = None
    """The file to read, in a repository whose splits do not load together."""

    def path(self, data: Path) -> Path:
        return data / "hub" / self.name / (self.subset or "default") / f"{self.split}.parquet"

    def rows(self, data: Path) -> Iterator[Row]:
        import pyarrow.parquet

        with pyarrow.parquet.ParquetFile(self.path(data)) as table:
            for batch in table.iter_batches(batch_size=64):
                yield from batch.to_pylist()

    def download(self, target: Path) -> None:
        from datasets import load_dataset

        options: dict[str, Any] = {"name": self.subset}
        if self.is_scripted:
            options = {"revision": PARQUET_EXPORT, "data_dir": self.subset or "default"}
        if self.jsonl:
            source = f"hf://datasets/{self.name}/{self.jsonl}"
            dataset = load_dataset("json", data_files=source, split="train")
        else:
            dataset = load_dataset(self.name, split=self.split, **options)
        dataset.to_parquet(target)


@dataclass(frozen=True)
class WebFile:
    """A JSONL or CSV file that no hub data set serves. Its address names a fixed commit."""

    name: str
    url: str
    delimiter: str | None = None

    def path(self, data: Path) -> Path:
        return data / "files" / self.name

    def rows(self, data: Path) -> Iterator[Row]:
        if not self.delimiter:
            return (row for _, row in read_jsonl(self.path(data)))
        with self.path(data).open(encoding="utf-8-sig", newline="") as lines:
            return iter(list(csv.DictReader(lines, delimiter=self.delimiter)))

    def download(self, target: Path) -> None:
        urlretrieve(self.url, target)


Asset = HelmetFile | HubSplit | WebFile


def read_jsonl(path: Path) -> Iterator[tuple[int, Row]]:
    """Each line's number and object."""
    try:
        with path.open(encoding="utf-8-sig") as lines:
            for number, line in enumerate(lines, 1):
                if not line.strip():
                    continue
                try:
                    row = json.loads(line)
                except (json.JSONDecodeError, RecursionError):
                    row = None
                if not isinstance(row, dict):
                    raise TaskError(f"{path}, line {number} is not a JSON object; write one a line")
                yield number, row
    except UnicodeDecodeError:
        raise TaskError(f"{path} is not UTF-8; save it as UTF-8") from None


def fetch(assets: Iterable[Asset], data: Path) -> None:
    """Download what is missing. A file appears only when it is whole."""
    missing = [asset for asset in dict.fromkeys(assets) if not asset.path(data).exists()]
    if not missing:
        return
    data.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=data, prefix=".fetching-") as folder:
        scratch = Path(folder)
        archived = [asset for asset in missing if isinstance(asset, HelmetFile)]
        for asset in sorted(missing, key=lambda asset: asset in archived):
            fetched = asset.path(scratch)
            try:
                if not isinstance(asset, HelmetFile):
                    log.info("Fetching %s", asset.path(Path()))
                    fetched.parent.mkdir(parents=True, exist_ok=True)
                    asset.download(fetched)
                elif asset == archived[0]:
                    _unpack_helmet(archived, scratch)
                asset.path(data).parent.mkdir(parents=True, exist_ok=True)
                fetched.replace(asset.path(data))
            except (OSError, ValueError, RuntimeError) as error:
                raise TaskError(
                    f"cannot fetch {asset.name} ({str(error).splitlines()[0]}); run this where the "
                    f"internet is reachable, or put the file at {asset.path(data)}"
                ) from error


def _unpack_helmet(files: list[HelmetFile], scratch: Path) -> None:
    from huggingface_hub import hf_hub_download

    log.info("Fetching HELMET's archive, of which %d files are kept", len(files))
    archive = hf_hub_download("princeton-nlp/HELMET", "data.tar.gz", repo_type="dataset")
    wanted = {file.path(Path()) for file in files}
    with tarfile.open(archive, "r|gz") as members:
        for member in members:
            if Path(member.name) in wanted:
                members.extract(member, scratch, filter="data")
