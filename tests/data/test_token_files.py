"""Token files in other tools' layouts, written here from each format's description."""

import json
import struct
from itertools import chain
from random import Random

import numpy as np
import pyarrow
import pyarrow.feather
import pyarrow.parquet
import pytest

from ablate_base.errors import UsageError

EOS = 256
_RANDOM = Random(0)
DOCUMENTS = [
    [
        *_RANDOM.choices(
            range(2, 256), k=_RANDOM.choice([1, 30, 5000] if n % 20 == 0 else [9, 60])
        ),
        EOS,
    ]
    for n in range(200)
]
IDS = np.array([*chain(*DOCUMENTS)])
LENGTHS = np.array([len(each) for each in DOCUMENTS])


def olmo(folder, dtype="uint32"):
    IDS.astype(dtype).tofile(folder / "part-00.npy")
    (folder / "part-00.csv.gz").write_bytes(b"metadata")
    return {"dtype": dtype}


def numpy(folder):
    np.save(folder / "a.npy", IDS.astype("int32"))
    return {}


def flat(folder):
    IDS.astype("<u2").tofile(folder / "train.bin")
    return {"format": "tokens", "dtype": "uint16"}


def datatrove(folder):
    IDS.astype("<u2").tofile(folder / "a.ds")
    LENGTHS.cumsum().astype("<u8").tofile(folder / "a.ds.index")
    (folder / "a.ds.metadata").write_text(f"some/tokenizer|2\n{len(IDS)}\n9 kT")
    return {}


def megatron(folder):
    """Each document is two sequences."""
    sequences = np.stack([np.ones_like(LENGTHS), LENGTHS - 1], 1).ravel()
    IDS.astype("<i4").tofile(folder / "a.bin")
    columns = [sequences.astype("<i4"), 4 * (sequences.cumsum() - sequences), 2 * np.arange(201)]
    header = b"MMIDIDX\0\0" + struct.pack("<QBQQ", 1, 4, 400, 201)
    (folder / "a.idx").write_bytes(header + b"".join(each.tobytes() for each in columns))
    return {}


def parquet(folder):
    pyarrow.parquet.write_table(pyarrow.table({"ids": DOCUMENTS}), folder / "a.parquet", 16)
    return {"text_field": "ids"}


def arrow(folder):
    pyarrow.feather.write_feather(pyarrow.table({"ids": DOCUMENTS}), folder / "a.arrow")
    return {"text_field": "ids"}


def jsonl(folder):
    (folder / "a.jsonl").write_text("\n".join(json.dumps({"ids": d[:-1]}) for d in DOCUMENTS))
    return {"text_field": "ids", "eos": EOS}


IN_PLACE = [olmo, numpy, flat, datatrove, megatron]


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr("ablate.data.corpus.token_files._BLOCK_TOKENS", 5500)
    (tmp_path / "tokens").mkdir()
    return tmp_path / "tokens"


@pytest.mark.parametrize("write", [*IN_PLACE, parquet, arrow, jsonl])
def test_each_layout_gives_the_same_documents(built, folder, write):
    store = built(folder, **write(folder))
    assert store.documents() == DOCUMENTS
    assert any(store.folder.glob("tokens*")) == (write not in IN_PLACE)


@pytest.mark.parametrize("write", [flat, megatron])
def test_a_sample_and_a_split_are_taken_in_place(built, folder, write):
    store = built(folder, **write(folder), max_tokens=3000, validation_share=0.2)
    assert store.totals["tokens"] == 3000
    assert 400 <= store.totals["held_out_tokens"] <= 900
    assert sum(each not in DOCUMENTS for each in store.documents()) <= 3


def test_the_last_document_needs_no_eos_and_a_loss_file_masks(built, folder):
    np.array([5, 6, EOS, 7, 8], "<u2").tofile(folder / "a.ds")
    np.array([0, 1, 1, 1, 0], bool).tofile(folder / "a.ds.loss")
    store = built(folder, dtype="uint16")
    assert store.documents() == [[5, 6, EOS], [7, 8]]
    assert store.read(3, 5)[1].tolist() == [True, False]


@pytest.mark.parametrize(
    ("write", "changes", "message"),
    [
        (olmo, {"dtype": None}, "set the source's `dtype`"),
        (olmo, {"dtype": "uint16"}, "give a wider `dtype`"),
        (flat, {"dtype": "uint32"}, "change `dtype`|holds the id"),
        (flat, {"eos": 0}, "set `eos`"),
        (numpy, {"dtype": "uint16"}, "says that it holds int32"),
        (jsonl, {"eos": 300}, "other than ids from 0 to 256"),
    ],
)
def test_a_wrong_width_or_end_is_refused(built, folder, write, changes, message):
    with pytest.raises(UsageError, match=message):
        built(folder, **write(folder) | changes)


def test_one_id_outside_the_vocabulary_is_refused(built, folder):
    np.save(folder / "a.npy", np.append(IDS, [257, EOS]))
    with pytest.raises(UsageError, match="holds the id 257"):
        built(folder)


@pytest.mark.parametrize(
    ("write", "name"),
    [(megatron, "a.bin"), (megatron, "a.idx"), (datatrove, "a.ds"), (numpy, "a.npy")],
)
def test_a_file_that_is_cut_short_is_named(built, folder, write, name):
    write(folder)
    (folder / name).write_bytes((folder / name).read_bytes()[:-400])
    with pytest.raises(UsageError, match=f"{name} is (cut short|damaged)"):
        built(folder)
