"""What today's code makes of a few documents, questions and replies."""

import json
import tempfile
from collections.abc import Iterator
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np

from ablate.data.building.build import build_in_turn
from ablate.data.building.whole import write_store
from ablate.data.config import Source, TokenizerConfig, ToyData
from ablate.data.corpus.files import data_files
from ablate.data.store import TokenStore
from ablate.data.tokenizer import Tokenizer
from ablate.study.identity.problems import Drawing, Replying, Scoring, Tokenising, Witness
from ablate.study.inputs.corpora import Vocabulary, documents_of
from ablate.study.store.keys import key_of
from evals.graders import Graders
from evals.items import Item
from evals.kinds import kind_of
from evals.scoring import score_outputs
from evals.sources import SOURCES
from evals.sources.base import Generated, Request
from evals.task import Task

_TEXTS = [f" Text {n}: {'naïve <eos> ' * (n % 7)}\n\n{n**n}\t" for n in range(24)]
_REPLIES = [
    "", "Paris", " paris.", "The answer is Paris", "Parisian", "Answer: the City of Light",
    "Rome\nParis", "Rome, Paris, 42 [1]", "1942", "no", "not", "A", "B. 42", "label: 42",
    "2 > 1 > 3", "3, 2",
]  # fmt: skip
_CHAT_REPLIES = ["a<pad>b", "a<end>b", "<think>a\n</think>b\nc", "<think>a"]
_GRADING = {
    "candidates": ["Rome", "Paris", "42"],
    "names": ["Rome", "42"],
    "deeds": ["Paris"],
    "facts": [["Rome", "Paris", "42"]],
    "options": ["Paris", "42", "no", "A"],
}


def tokenising(problem: Tokenising) -> Witness:
    tokenizer, stores = Vocabulary.of(TokenizerConfig()).load(), []
    with tempfile.TemporaryDirectory() as scratch:
        for number, source in enumerate(_sources(problem, Path(scratch))):
            folder = Path(scratch, f"store-{number}")
            if problem.in_parts:
                build_in_turn(folder, source, tokenizer.encoder)
            else:
                write_store(folder, documents_of(source), tokenizer.encoder, source)
            store = TokenStore(
                folder, [file.path for file in data_files(source)] if source.files else []
            )
            stores.append(_contents(store) if problem.in_parts else _index(store))
    return {"tokenising": key_of(stores)}


def _index(store: TokenStore) -> list[Any]:
    [entries] = store.entries()
    return [store.digest, [0, *entries.lengths.cumsum().tolist()], entries.held_out.tolist()]


def _contents(store: TokenStore) -> list[Any]:
    [entries] = store.entries()
    rows = zip(entries.starts, entries.lengths, entries.held_out, entries.trained, strict=True)
    return [
        [np.array(store.read(start, start + length)).tolist(), bool(is_held_out)]
        for start, length, is_held_out, is_trained in rows
        if is_held_out or is_trained
    ]


def _sources(problem: Tokenising, folder: Path) -> Iterator[Source]:
    shared: dict[str, Any] = {"validation_share": 0.2}
    if problem.is_toy:
        yield Source(toy=ToyData(16, 64), **shared)
        return
    for number in range(3):
        texts = _TEXTS[number::3]
        (folder / f"{number}.txt").write_text("##".join(texts), encoding="utf-8")
        rows = (json.dumps({"text": text, "spans": [[2, 9]]}) for text in texts)
        (folder / f"{number}.jsonl").write_text("\n".join(rows))
    yield Source((f"{folder}/*.txt",), separator="##", min_characters=16, **shared)
    yield Source((f"{folder}/*.jsonl",), loss_field="spans", **shared)
    if problem.in_parts:
        np.save(folder / "ids.npy", np.arange(600) ** 2 % 37)
        yield Source((f"{folder}/ids.npy",), eos=1, **shared)
        yield Source((f"{folder}/*.jsonl",), max_tokens=400, **shared)


def drawing(problem: Drawing) -> Witness:
    source = SOURCES[problem.source]
    assert isinstance(source, Generated)
    request = Request(Task("witness", problem.source, options=problem.options), 8192, Path())
    records = [source.draw(request, index, source.smallest + 24) for index in range(6)]
    return {f"the task source {problem.source}": key_of(records)}


def replying(problem: Replying) -> Witness:
    """From a model's tokens and losses to the outputs that are stored."""
    tokenizer = Vocabulary.of(TokenizerConfig()).load()
    encoded = tokenizer.encode([*_REPLIES, *_TEXTS[:3]])
    if problem.has_specials:
        tokenizer.backend.add_tokens(["<pad>", "<end>", "<think>", "</think>"], special_tokens=True)
        tokenizer = Tokenizer(tokenizer.backend).ending_at([len(tokenizer) - 3])
        encoded = tokenizer.encode_with_specials(_CHAT_REPLIES)
    replies = [[*tokens, tokenizer.eos, 0] for tokens in encoded]

    def complete(_: Any, __: Any, most: int, is_finished: Any) -> Iterator[Any]:
        for index, tokens in enumerate(replies):
            end = next((end for end in range(1, most) if is_finished(tokens[:end])), most)
            yield index, tokens[:end], -1 / 3, False

    model: Any = SimpleNamespace(complete=complete, token_losses=lambda _: [np.arange(9) / 7])
    tasks = [Task("witness", "", stop=stop) for stop in ((), ("\n", ","))]
    tasks.append(Task("witness", "", "perplexity"))
    items = [Item("0", [1, 2])] * len(replies)
    outputs = [list(kind_of(task).ask(model, tokenizer, task, items)) for task in tasks]
    return {"the replies": key_of(outputs)}


def scoring(problem: Scoring) -> Witness:
    golds: list[Any] = [["Paris", "City of Light"], ["42"], ["no"], ["A", "Rome"]]
    if problem.kind == "rerank":
        golds = [{"1": 0, "2": 2, "3": 1}]
    items = [Item("0", (), answers=gold, grading=_GRADING) for gold in golds for _ in _REPLIES]
    losses = [position % 7 / 3 for position in range(600)]
    numbers = {"log_likelihood": -1.5, "log_likelihoods": [-2, -1, -1, -3], "losses": losses}
    outputs = [{"text": text, **numbers} for text in _REPLIES]
    task = Task("witness", "", problem.kind, whole_words=problem.whole_words)
    result = score_outputs(task, items, outputs * len(golds), Graders())
    return {"the metrics": key_of({name: round(mean, 6) for name, mean in result.means().items()})}
