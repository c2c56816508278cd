"""The stages that make a source's token store. Studies share them through the data root."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from ablate.data.config import Ingredients
from ablate.data.mixture import shares
from ablate.data.store import TokenStore, token_dtype
from ablate.study.identity.editions import Editions
from ablate.study.identity.problems import Tokenising
from ablate.study.inputs.corpora import Corpus
from ablate.study.plan.stages.base import TOKENS_PER_CORE_SECOND, Cost, Stage
from ablate.study.store.keys import key_of
from ablate.study.store.root import RunRoot
from ablate.train.config import Runtime
from ablate_base.errors import DamagedError, require
from ablate_base.files import read_record, write_record
from ablate_base.spelling import format_bytes, format_count

# Generous figures, for the size of a job alone.
_TOKENS_PER_FILE_BYTE = 1  # Files may be compressed.
_SCANNED_BYTES_PER_CORE_SECOND = 50e6
_HUB_TOKENS = 50e9
_WORKER_BYTES = 10**9
_CORE_SECONDS_A_JOB = 16 * 15 * 60
_MOST_JOBS = 32


@dataclass(frozen=True, kw_only=True, eq=False)
class _OfCorpus(Stage):
    corpus: Corpus

    turn = 1
    section = "data"

    @cached_property
    def _core_seconds(self) -> float:
        corpus, source = self.corpus, self.corpus.source
        if corpus.is_in_place:
            return corpus.file_bytes / _SCANNED_BYTES_PER_CORE_SECOND
        held = corpus.file_bytes * _TOKENS_PER_FILE_BYTE or source.max_tokens or _HUB_TOKENS
        return 0 if source.toy else min(held, source.max_tokens or held) / TOKENS_PER_CORE_SECOND

    @property
    def jobs(self) -> int:
        """That share the tokenising."""
        needed = math.ceil(self._core_seconds / _CORE_SECONDS_A_JOB)
        return self.corpus.source.jobs or max(1, min(needed, _MOST_JOBS))

    def cost(self, runtime: Runtime, start: int = 0) -> Cost:
        seconds = self._core_seconds / self.jobs
        return Cost(core_seconds=seconds, core_bytes=_WORKER_BYTES * bool(seconds))

    def runtime_within(self, offered: Runtime) -> Runtime:
        return replace(offered, processes=1, device="cpu")


@dataclass(frozen=True, kw_only=True, eq=False)
class Tokens(_OfCorpus):
    """It does whatever parts are left, and makes the store of them all."""

    kind: str = "tokens"
    vocab_size: int
    is_whole: bool
    """Whether it is made in one pass and split by rank, as the toy corpus is."""

    runner = "tokenising:tokenise"

    @classmethod
    def of(
        cls,
        corpus: Corpus,
        others: Iterable[Corpus],
        vocab_size: int,
        editions: Editions,
        root: RunRoot,
    ) -> "Tokens":
        """A store of release 0.2 stays in use, unless its sample or its split was wrong."""

        def stage(is_whole: bool) -> Tokens:
            code = editions.of(Tokenising(bool(corpus.source.toy), in_parts=not is_whole))
            return cls(corpus=corpus, vocab_size=vocab_size, is_whole=is_whole, code=code)

        if corpus.source.toy:
            return stage(is_whole=True)
        new = stage(is_whole=False)
        key = corpus.key
        has_released = root.has_result(f"tokens-{key}") or _pin(root, key).exists()
        if not has_released or _pin(root, new.key).exists() or any(map(corpus.overlaps, others)):
            return new
        return released if (released := stage(is_whole=True))._is_sound(root) else new

    def _is_sound(self, root: RunRoot) -> bool:
        source = self.corpus.source
        try:
            _, tokens, held_out = TokenStore(root.product(self.id)).totals.values()
        except DamagedError:  # It can be made again, so what it trained is kept.
            return _pin(root, self.key).exists() and not (source.files and source.max_tokens)
        # Files gave their first documents. A hub's shards were shuffled, as they are now.
        most = (source.max_tokens or math.inf) * (1.01 if source.hub else 1)
        return tokens < most and held_out <= (2 * source.validation_share + 0.02) * tokens

    @property
    def settings_key(self) -> str:
        return self.corpus.key

    @property
    def title(self) -> str:
        return f"tokens of {self.corpus.name}"

    @property
    def resumes(self) -> bool:
        return not self.is_whole

    @cached_property
    def needs(self) -> tuple[Stage, ...]:
        count = 0 if self.is_whole or self.jobs == 1 else self.jobs
        return tuple(
            Parts(corpus=self.corpus, tokens=self, number=n, code=self.code) for n in range(count)
        )

    @property
    def missing(self) -> list[str]:
        return list(filter(None, [self.corpus.missing]))

    def to_fetch(self, root: RunRoot) -> list[str]:
        source, size = self.corpus.source, ""
        if (tokens := source.max_tokens) and not self.corpus.is_in_place:
            disk = tokens * token_dtype(self.vocab_size).itemsize
            size = f", up to {format_count(tokens)} tokens and {format_bytes(disk)} of disk"
        hub = f" ({source.hub.name})" if source.hub else ""
        return [] if root.has_result(self.id) else [f"the source {self.corpus.name}{hub}{size}"]

    def check_stored(self, root: RunRoot) -> None:
        self.corpus.store_at(root.product(self.id))

    def open(self, root: RunRoot) -> TokenStore:
        """A hub source may give other tokens under one key, so a root pins those that it read."""
        store, pin = self.corpus.store_at(root.product(self.id)), _pin(root, self.key)
        if not pin.exists():
            write_record(pin, {"digest": store.digest})
        require(
            read_record(pin, "delete it")["digest"] == store.digest,
            f"the source {self.corpus.name} no longer gives the tokens that this root was trained "
            "on; pin hub.revision and tokenizer.revision, or use a new root",
        )
        return store


def _pin(root: RunRoot, key: str) -> Path:
    return root.path / "pins" / f"{key}.json"


@dataclass(frozen=True, kw_only=True, eq=False)
class Parts(_OfCorpus):
    """One of the jobs that share a large source. Each takes whichever part is free."""

    kind: str = "parts"
    tokens: Tokens
    number: int

    runner = "tokenising:help_tokenise"

    @property
    def settings_key(self) -> str:
        return key_of(self.corpus.key, self.number)

    @property
    def title(self) -> str:
        return f"parts of {self.corpus.name}, job {self.number + 1}"


@dataclass(frozen=True)
class Data:
    """A mixture, with the stage that tokenises each of its sources."""

    mixture: Ingredients
    sources: dict[str, Tokens]

    @property
    def identity(self) -> object:
        return [
            [self.sources[part.source].key, share, part.min_length or 0, part.max_length]
            for part, share in shares(self.mixture).items()
        ]

    def stores(self, root: RunRoot) -> dict[str, TokenStore]:
        return {name: tokens.open(root) for name, tokens in self.sources.items()}
