import gzip
import json
import lzma

import pyarrow
import pyarrow.parquet
import pytest
import zstandard
from hypothesis import given, settings
from hypothesis import strategies as st

from ablate.data.config import HubData, Source
from ablate.data.corpus import parts, readers
from ablate.study.inputs.corpora import documents_of
from ablate.study.settings.parsing import parse_config
from ablate_base.errors import UsageError

TEXTS = ["first café\nline", "second"]
JSONL = "".join(json.dumps({"id": 1, "text": text}) + "\n" for text in TEXTS)
UNTOLD = ("a.csv", "wiki_00", "a.jsonl.00", "shard.gz", "a.bin")


def texts(*patterns, **options):
    source = Source(files=tuple(map(str, patterns)), **options)
    return ["".join(document.content) for document in documents_of(source)]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.jsonl", JSONL.encode()),
        ("a [1].JSONL", JSONL.replace("\n", "\r\n\r\n").encode("utf-8-sig")),
        ("a.jsonl", JSONL.replace('"text"', '"Text"').encode()),
        ("a.json.gz", gzip.compress(JSONL.encode(), mtime=0)),
        ("a.jl.zstd", zstandard.compress(JSONL.encode())),
        ("a.jsonl.xz", lzma.compress(JSONL.encode())),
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
        *((name, JSONL.encode(), "set the source's `format`") for name in UNTOLD),
        ("a.jsonl.zst", zstandard.compress(JSONL.encode())[:-9], "a.jsonl.zst is cut short"),
        ("a.txt.gz", gzip.compress(b"words " * 99)[:-9], "a.txt.gz is cut short"),
        ("a.txt.zst", b"", "is empty"),
        ("a.parquet", b"PAR1 and no more", "a.parquet is cut short"),
        ("a.txt", b"version https://git-lfs.example/spec/v1", "git lfs pull"),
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
    assert [document.content for document in documents_of(source)] == TEXTS


def test_format_says_what_a_name_does_not(tmp_path):
    (tmp_path / "wiki_00").write_text(JSONL)
    assert texts(tmp_path, format="jsonl") == TEXTS


def test_a_data_sets_card_and_licence_are_not_its_documents(tmp_path):
    datasets = pytest.importorskip("datasets")
    datasets.Dataset.from_dict({"text": TEXTS}).save_to_disk(tmp_path)
    for name in ("README.md", "LICENSE", "Licence.txt", "LICENSE-MIT"):
        (tmp_path / name).write_text("About")
    (tmp_path / "notice_of_default.txt").write_text("Pay")
    assert texts(tmp_path) == [*TEXTS, "Pay"]
    assert texts(tmp_path / "README.md") == ["About"]


def test_a_separator_may_be_typed_with_backslashes():
    config = parse_config({"sources": {"a": {"files": "a.txt", "separator": r"\n\n"}}})
    assert config.sources["a"].separator == "\n\n"


@settings(max_examples=150, derandomize=True, deadline=None)
@given(
    text=st.text("ab\né", max_size=80),
    separator=st.sampled_from(["\n", "\n\n", "aba", "é\n", None]),
    size=st.integers(1, 30),
    newline=st.sampled_from(["\n", "\r\n"]),
)
def test_any_division_of_a_file_gives_its_documents(
    tmp_path_factory, text, separator, size, newline
):
    path = tmp_path_factory.getbasetemp() / "divided.txt"
    path.write_text(text, encoding="utf-8", newline=newline)
    with pytest.MonkeyPatch.context() as patch:
        for module, name in (
            (parts, "PART_BYTES"),
            (parts, "_SEARCHED_BYTES"),
            (readers, "_BLOCK_CHARACTERS"),
        ):
            patch.setattr(module, name, size + 3 * (module is readers))
        found = texts(path, separator=separator)
    assert [*filter(None, found)] == [*filter(None, text.split(separator) if separator else [text])]


def test_parts_of_parquet_and_jsonl_hold_each_row_once_and_name_its_line(tmp_path, monkeypatch):
    monkeypatch.setattr(parts, "PART_BYTES", 100)
    rows = [f"row {n}" for n in range(50)]
    pyarrow.parquet.write_table(pyarrow.table({"text": rows}), tmp_path / "a.parquet", 7)
    lines = [json.dumps({"text": row}) for row in rows]
    (tmp_path / "b.jsonl").write_text("\n".join(lines))
    assert texts(tmp_path) == rows * 2
    (tmp_path / "b.jsonl").write_text("\n".join([*lines[:40], "{", *lines[40:]]))
    with pytest.raises(UsageError, match="line 41 is not"):
        texts(tmp_path)
