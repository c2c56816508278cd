import gzip
import json

import numpy as np
import pyarrow
import pyarrow.parquet
import pytest
import zstandard

from ablate.data.config import HubData, Source
from ablate.data.readers import read_documents
from ablate_base.errors import UsageError

TEXTS = ["first café\nline", "second"]
JSONL = "".join(json.dumps({"id": 1, "text": text}) + "\n" for text in TEXTS)


def texts(*patterns, **options):
    source = Source(files=tuple(map(str, patterns)), **options)
    return [document.text for document in read_documents(source)]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.jsonl", JSONL.encode()),
        ("a [1].JSONL", JSONL.replace("\n", "\r\n\r\n").encode("utf-8-sig")),
        ("a.jsonl", JSONL.replace('"text"', '"Text"').encode()),
        ("a.json.gz", gzip.compress(JSONL.encode(), mtime=0)),
        ("a.txt", "\n---\n".join(TEXTS).replace("\n", "\r\n").encode("utf-8-sig")),
    ],
)
def test_files_as_people_save_them(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    assert texts(tmp_path / name, separator="\n---\n") == TEXTS


def test_parquet_folders_and_globs(tmp_path):
    (tmp_path / "deep").mkdir()
    pyarrow.parquet.write_table(pyarrow.table({"body": TEXTS}), tmp_path / "deep" / "a.parquet")
    (tmp_path / "z.txt").write_text("whole file")
    (tmp_path / ".hidden").write_text("not data")
    assert texts(tmp_path, text_field="body") == [*TEXTS, "whole file"]
    assert texts(tmp_path / "**" / "*.txt", tmp_path / "z.txt") == ["whole file"]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.jsonl", b'{"text": "a"}\n{"text": \n', "line 2 is not a JSON object"),
        ("a.jsonl", b'{"body": "a"}', r"no field 'text' among \['body'\]"),
        ("a.jsonl", b'{"text": 5}', "not text"),
        ("a.txt", "café".encode("utf-16"), "not UTF-8"),
        ("a.csv", b"text\nhello", "not text, JSONL or Parquet"),
    ],
)
def test_bad_files_name_the_cause(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(UsageError, match=message):
        texts(tmp_path / name)


@pytest.mark.parametrize("streaming", [True, False])
def test_data_sets_load_through_the_datasets_library(tmp_path, monkeypatch, streaming):
    datasets = pytest.importorskip("datasets")
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache")
    (tmp_path / "set").mkdir()
    (tmp_path / "set" / "train.jsonl").write_text(JSONL)
    source = Source(hub=HubData(str(tmp_path / "set"), streaming=streaming))
    assert [document.text for document in read_documents(source)] == TEXTS


@pytest.mark.parametrize("kind", ["files", "streamed", "downloaded"])
def test_a_source_that_is_cut_short_samples_its_shards(tmp_path, kind):
    for shard in range(20):
        row = {"text": f"{shard:02}"} | ({f"column{shard}": 1} if kind != "downloaded" else {})
        (tmp_path / f"{shard:02}.jsonl.zst").write_bytes(
            zstandard.compress(json.dumps(row).encode())
        )
    hub = HubData(str(tmp_path), streaming=kind == "streamed")
    origin = {"files": (str(tmp_path),)} if kind == "files" else {"hub": hub}
    whole, cut = (
        [doc.text for doc in read_documents(Source(**origin, max_tokens=n))] for n in (None, 9)
    )
    assert whole == sorted(cut)
    assert cut == [whole[index] for index in np.argsort(np.random.PCG64(0).random_raw(20))]
