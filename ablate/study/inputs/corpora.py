"""Tokenizers and the sources that they tokenise."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Self

from ablate.data.config import Source, TokenizerConfig
from ablate.data.readers import Document, file_format, find_files, read_documents
from ablate.data.tokenizer import Tokenizer
from ablate.model.config import ModelConfig
from ablate.study.inputs.changes import require_unchanged
from ablate.study.settings.config import TOY
from ablate.study.store.keys import content_digest, key_of
from ablate_base.errors import UsageError, require
from evals.sources import toy

_TOKENIZER_FILES = ("token*", "vocab*", "merges*", "*_tokens*", "chat_template*", "*.model")


@dataclass(frozen=True)
class Vocabulary:
    config: TokenizerConfig
    key: str

    @classmethod
    def of(cls, config: TokenizerConfig) -> Self:
        identity: object = [config.name, config.revision]
        if config.name != TOY and (folder := Path(config.name)).is_dir():
            files = {path for form in _TOKENIZER_FILES for path in folder.glob(form)}
            identity = {path.name: content_digest(path) for path in files if path.is_file()}
        return cls(config, key_of(identity, str(config.add_bos)))

    def load(self) -> Tokenizer:
        config = self.config
        if config.name == TOY:
            require(not config.add_bos, "the toy tokenizer has no BOS; drop tokenizer.add_bos")
            return Tokenizer.of_bytes(toy.WORDS)
        tokenizer = Tokenizer.load(config.name, config.revision, config.add_bos)
        require_unchanged(f"the tokenizer {config.name}", self, self.of(config))
        return tokenizer

    @property
    def _local_file(self) -> Path | None:
        file = Path(self.config.name, "tokenizer.json")
        return file if file.is_file() else None

    @cached_property
    def is_toy(self) -> bool:
        """By name, or as a checkpoint's copy."""
        file = self._local_file
        return self.config.name == TOY or bool(file and b'"<15=15>"' in file.read_bytes())

    @cached_property
    def size(self) -> int | None:
        """Known ahead of time only for a tokenizer in a local folder."""
        if file := self._local_file:
            import tokenizers

            with suppress(Exception):  # The library raises nothing narrower.
                return tokenizers.Tokenizer.from_file(str(file)).get_vocab_size()
        return None


def require_room(tokens: int | None, model: ModelConfig | None) -> None:
    if tokens and model and tokens > model.vocab_size:
        raise UsageError(
            f"the tokenizer has {tokens} tokens, more than model.vocab_size; set it to {tokens}"
        )


@dataclass(frozen=True)
class Corpus:
    name: str
    source: Source
    vocabulary: Vocabulary
    key: str
    file_bytes: int
    missing: str | None

    @classmethod
    def of(cls, name: str, source: Source, vocabulary: Vocabulary) -> Self:
        identity, size, missing = dict(vars(source)), 0, None
        try:
            files = find_files(source.files)
            identity["files"] = [[file_format(path), content_digest(path)] for path in files]
            size = sum(path.stat().st_size for path in files)
        except FileNotFoundError as error:
            missing = f"sources.{name}.files: {error}"
        if source.hub:
            identity["hub"] = replace(source.hub, streaming=False)
        return cls(name, source, vocabulary, key_of(identity, vocabulary.key), size, missing)

    def verify(self) -> None:
        now = self.of(self.name, self.source, self.vocabulary)
        require_unchanged(f"a file of the source {self.name}", self.key, now.key)


def documents_of(source: Source) -> Iterable[Document]:
    if not source.toy:
        return read_documents(source)
    return map(Document._make, toy.training_documents(source.toy.documents, source.toy.length))
