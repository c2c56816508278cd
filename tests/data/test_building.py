"""Tokenising in parts, the sample that max_tokens takes, and the held-out documents."""

import json
from collections import Counter
from random import Random

import pytest
import tokenizers
import zstandard
from transformers import PreTrainedTokenizerFast

from ablate.data.building import chunks, writer
from ablate.data.config import HubData, Ingredient
from ablate.data.corpus import hub
from ablate.data.tokenizer import Tokenizer
from ablate.data.validation import validation_pieces
from ablate_base.errors import UsageError
from tests.reference import byte_tokenizer


def notes(count, seed=0):
    random = Random(seed)
    return [f"{seed}.{n} " + "x" * int(random.lognormvariate(3, 1)) for n in range(count)]


def test_parts_hold_every_document_once_and_in_order(built):
    store = built([*notes(500), " ", "half \ud83d an emoji"])
    assert store.texts() == [*notes(500), "half \ufffd an emoji"]
    assert len(store.record["segments"]) > 5


@pytest.mark.parametrize("splitter", ["ByteLevel", "Metaspace", None])
def test_a_long_document_gets_the_tokens_of_one_call(built, tmp_path, monkeypatch, splitter):
    for module in (chunks, writer):
        monkeypatch.setattr(module, "CHUNK_CHARACTERS", 5000)
    monkeypatch.setattr("ablate.data.corpus.readers._BLOCK_CHARACTERS", 3000)
    random = Random(0)
    text = "".join(
        random.choices(["the", " cat", "s ", "  ", "\n", "\n\n", "é", "12", "."], k=30_000)
    )
    core = tokenizers.Tokenizer(tokenizers.models.BPE())
    if splitter:
        core.pre_tokenizer = getattr(tokenizers.pre_tokenizers, splitter)()
    core.train_from_iterator([text[:9000]], tokenizers.trainers.BpeTrainer(vocab_size=90))
    backend = PreTrainedTokenizerFast(tokenizer_object=core, eos_token="<eos>", bos_token="<bos>")
    tokenizer, whole = Tokenizer(backend, add_bos=True), core.encode(text)
    expected = [*tokenizer.prefix, *whole.ids, tokenizer.eos]
    (tmp_path / "book.txt").write_text(text, encoding="utf-8")
    assert built(tmp_path / "book.txt", tokenizer).documents() == [expected]
    (tmp_path / "marked.jsonl").write_text(json.dumps({"text": text, "spans": [[20_000, 40_000]]}))
    _, mask = built(tmp_path / "marked.jsonl", tokenizer, loss_field="spans").read(0, len(expected))
    assert mask[1:-1].tolist() == [end > 20_000 and start < 40_000 for start, end in whole.offsets]


@pytest.mark.parametrize("most", [50, 5000, 30_000])
def test_max_tokens_is_an_exact_bound_and_a_fair_sample_of_a_sorted_file(built, most):
    texts = [f"{topic} {n:04} " + "x" * 20 for topic in "ab" for n in range(1000)]
    store = built(texts, max_tokens=most)
    assert store.totals["tokens"] == most
    assert sum(path.stat().st_size for path in store.folder.glob("tokens*")) < 2 * (
        1.2 * most + 200
    )
    topics = Counter(text[0] for text in store.texts())
    assert abs(topics["a"] - topics["b"]) <= 3 * topics.total() ** 0.5
    assert {t for t in store.texts() if len(t) == 27} <= {
        *built(texts, max_tokens=2 * most).texts()
    }


def test_max_tokens_cuts_one_huge_document_and_spares_a_small_source(built, tmp_path):
    (tmp_path / "all.txt").write_text("word " * 1_000_000)
    store = built(tmp_path / "all.txt", max_tokens=1000)
    assert store.texts() == ["word " * 200]
    assert sum(path.stat().st_size for path in store.folder.glob("tokens*")) < 4_000_000
    assert sorted(built(notes(99), max_tokens=10**9).texts()) == sorted(notes(99))


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize(
    "corpus",
    [
        lambda seed: notes(3000, seed),
        lambda seed: notes(60, seed),
        lambda seed: [f"{seed} " + "a" * 100_000, "b" * 2000],
        lambda seed: [f"{seed} " + "a" * 5000],
    ],
    ids=["many", "few", "huge beside small", "one"],
)
def test_about_the_share_asked_for_is_held_out(built, corpus, seed):
    texts = corpus(seed)
    store = built(texts, validation_share=0.05)
    documents, tokens, held_out = store.totals.values()
    assert (documents, tokens) == (len(texts), sum(len(text) + 1 for text in texts))
    assert 0.03 < held_out / tokens < 0.08
    assert "".join(store.texts()) == "".join(texts)


@pytest.mark.parametrize("count", [40, 2000])
def test_a_document_falls_on_one_side_in_every_source_and_copy(built, count):
    whole = built(notes(count) * 2, validation_share=0.1)
    long = built(notes(count) * 2, validation_share=0.1, min_characters=25)
    assert set(whole.texts("held_out")).isdisjoint(whole.texts("trained") + long.texts("trained"))
    assert set(long.texts("held_out")) <= set(whole.texts("held_out"))
    assert whole.texts("held_out")


def test_validation_skips_what_another_source_trains_on(built):
    generous, sparing = (built(notes(500), validation_share=share) for share in (0.2, 0.05))

    def validated(*seen):
        pieces = validation_pieces([Ingredient("a")], {"a": generous}, 9999, 10**6, seen)
        return {byte_tokenizer().decode(tokens[:-1]) for tokens, _ in pieces}

    assert validated() == set(generous.texts("held_out"))
    assert validated(sparing) == set(sparing.texts("held_out")) < validated()


@pytest.fixture
def shards(tmp_path, monkeypatch):
    """A data set in a folder, which `datasets` opens as it would one on the hub."""
    datasets = pytest.importorskip("datasets")
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache")
    (folder := tmp_path / "set").mkdir()
    for shard in range(20):
        lines = "\n".join(json.dumps({"text": f"{shard:02}-{n}"}) for n in range(10))
        (folder / f"{shard:02}.jsonl.zst").write_bytes(zstandard.compress(lines.encode()))
    return str(folder)


@pytest.mark.parametrize("streaming", [True, False])
def test_a_hub_source_takes_its_shards_in_a_fixed_random_order(built, shards, streaming):
    whole = built(hub=HubData(shards, streaming=streaming))
    cut = built(hub=HubData(shards, streaming=streaming), max_tokens=275)
    assert whole.texts() == [f"{shard:02}-{n}" for shard in range(20) for n in range(10)]
    taken = Counter(text[:2] for text in cut.texts())
    assert sorted(taken.values()) == [5, 10, 10, 10, 10, 10]
    assert max(taken) > "09"


def test_an_outage_is_waited_out_and_a_long_one_is_named(built, shards, monkeypatch):
    failures, read = iter([False] * 3 + [True] * 6 + [False] * 17), hub.read_stream

    def flaky(*arguments):
        yield from (documents := list(read(*arguments)))[:4]
        if next(failures, True):
            raise ConnectionError("503 Service Unavailable")
        yield from documents[4:]

    monkeypatch.setattr(hub, "read_stream", flaky)
    monkeypatch.setattr(hub, "RETRY_SECONDS", (0,) * len(hub.RETRY_SECONDS))
    assert len(set(texts := built(hub=HubData(shards)).texts())) == len(texts) == 200
    with pytest.raises(UsageError, match="503"):
        built(hub=HubData(shards))
