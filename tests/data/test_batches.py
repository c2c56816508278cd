import zlib
from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ablate.data.config import Ingredient
from ablate.data.mixture import IGNORED, Mixture
from ablate.data.summary import concerns, summarise
from ablate.data.tokenizer import Tokenizer
from ablate.data.validation import validation_pieces
from ablate_base.errors import UsageError
from tests.reference import byte_tokenizer, store_of

TEXTS = [f"{index}:" + "abcdefg"[index % 7] * (index % 23) for index in range(60)]
decode = lambda tokens: byte_tokenizer().decode(tokens)  # noqa: E731


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return store_of(tmp_path_factory.mktemp("data") / "store", TEXTS)


def mixture_of(store, length, masking=True, stream="0", **bounds):
    return Mixture([Ingredient("a", **bounds)], {"a": store}, length, masking, stream)


def test_each_epoch_holds_every_document_once_in_a_new_order(store):
    size = store.totals["tokens"]
    epochs = [decode(mixture_of(store, size).batch([row]).tokens) for row in (0, 1)]
    assert epochs[0] != epochs[1]
    for epoch in epochs:
        assert sorted(epoch.split("<eos>")[:-1]) == sorted(TEXTS)


@settings(max_examples=40, derandomize=True, deadline=None)
@given(length=st.integers(1, 70), row=st.integers(0, 300), masking=st.booleans())
def test_rows_are_windows_on_one_stream_whatever_their_length(store, length, row, masking):
    stream = mixture_of(store, (row + 2) * length + 1).batch([0]).tokens[row * length :]
    batch = mixture_of(store, length, masking).batch([row, row + 1])
    tokens, targets = stream[:-1], stream[1:].copy()
    ends_span = np.arange(1, 2 * length + 1) % length == 0
    if masking:
        targets[tokens == byte_tokenizer().eos] = IGNORED
        ends_span |= tokens == byte_tokenizer().eos
    assert batch.tokens.tolist() == tokens.tolist()
    assert batch.targets.tolist() == targets.tolist()
    assert np.cumsum(batch.lengths).tolist() == (np.flatnonzero(ends_span) + 1).tolist()
    assert (batch.positions == 0).tolist() == [True, *ends_span[:-1]]


def test_a_row_depends_only_on_seed_and_index(store):
    used = mixture_of(store, 16)
    used.batch(range(200))
    assert used.batch([3]).tokens.tolist() == mixture_of(store, 16).batch([3]).tokens.tolist()
    other_seed = mixture_of(store, 16, stream="1")
    assert used.batch([3]).tokens.tolist() != other_seed.batch([3]).tokens.tolist()


def test_weights_are_met_in_every_stretch_of_rows(tmp_path):
    stores = {name: store_of(tmp_path / name, [name * 7]) for name in "xyzw"}
    parts = [Ingredient(name, weight) for name, weight in zip("xyzw", (3, 1, 2, 0), strict=True)]
    mixture = Mixture(parts, stores, 8, True, "0")
    for start in (0, 600):
        drawn = Counter(decode(mixture.batch([row]).tokens)[0] for row in range(start, start + 12))
        assert drawn == {"x": 6, "y": 2, "z": 4}


def test_length_filters_are_inclusive_and_an_empty_one_is_refused(store):
    text = decode(mixture_of(store, 2000, min_length=10, max_length=12).batch([0]).tokens)
    assert {len(document) + 1 for document in text.split("<eos>")[:-1]} == {10, 11, 12}
    with pytest.raises(UsageError, match="no training document"):
        mixture_of(store, 8, min_length=1000)


def test_loss_masks_keep_only_the_marked_characters(tmp_path):
    batch = mixture_of(store_of(tmp_path / "s", ["Q: x A: yes."], [[[8, 11]]]), 13).batch([0])
    assert decode(batch.targets[batch.targets != IGNORED]) == "yes"


def test_held_out_documents_and_their_copies_are_never_trained_on(tmp_path):
    store = store_of(tmp_path / "s", TEXTS * 2, validation_share=0.2)
    pieces = list(validation_pieces([Ingredient("a")], {"a": store}, 64, 10_000))
    held_out = {decode(tokens[:-1]) for tokens, _ in pieces}
    trained = set(decode(mixture_of(store, 5000).batch([0]).tokens).split("<eos>")[:-1])
    assert len(held_out) == 12
    assert trained == set(TEXTS) - held_out


@pytest.mark.parametrize("bounds", [{}, {"min_length": 8, "max_length": 20}])
def test_buckets_give_the_order_of_one_sort_of_all_ranks(store, monkeypatch, bounds):
    monkeypatch.setattr("ablate.data.order.BUCKET_DOCUMENTS", 4)
    monkeypatch.setattr("ablate.data.store._CHUNK_ENTRIES", 7)
    texts = [
        t
        for t in TEXTS
        if bounds.get("min_length", 0) <= len(t) + 1 <= bounds.get("max_length", 99)
    ]
    expected = [
        texts[place]
        for epoch in range(3)
        for place in np.argsort(
            np.random.PCG64([zlib.crc32(b"0"), 0, epoch]).random_raw(len(texts))
        )
    ]
    rows = range(sum(len(text) + 1 for text in expected) // 3)
    read = decode(mixture_of(store, 3, **bounds).batch(rows).tokens)
    assert read == "<eos>".join([*expected, ""])


def test_a_failed_tokenisation_leaves_nothing(tmp_path):
    with pytest.raises(UsageError, match="too few"):
        store_of(tmp_path / "s", ["only one"], validation_share=0.1)
    assert not list(tmp_path.iterdir())


def test_text_that_spells_a_special_token_stays_text():
    assert byte_tokenizer().eos not in byte_tokenizer().encode(["a<eos>b"])[0]


def test_a_tokenizer_without_a_fast_backend_works():
    from transformers import ByT5Tokenizer

    tokenizer = Tokenizer(ByT5Tokenizer())
    assert tokenizer.decode(tokenizer.encode(["café"])[0]) == "café"


def test_the_summary_reports_repetition_and_missing_long_documents(store):
    [part] = summary = summarise([Ingredient("a")], {"a": store}, 32768, 5 * store.totals["tokens"])
    assert (part.documents, part.longest, part.epochs) == (60, 26, 5)
    found = " ".join(concerns(summary, 32768, is_extension=True))
    assert "repeated 5.0 times" in found
    assert "32k stage holds almost no long documents" in found
