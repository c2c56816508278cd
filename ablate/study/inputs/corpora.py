"""Tokenizers and the sources that they tokenise."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Self

from ablate.data.building.parts import stretch_digest
from ablate.data.building.sampling import Sampling
from ablate.data.config import Source, TokenizerConfig
from ablate.data.corpus.files import IN_PLACE, DataFile, data_files
from ablate.data.corpus.hub import list_shards, read_shard
from ablate.data.corpus.parts import divided
from ablate.data.corpus.readers import Document, read_span
from ablate.data.corpus.token_files import TokenFile
from ablate.data.store import RECORD, TokenStore
from ablate.data.tokenizer import Tokenizer
from ablate.model.config import ModelConfig
from ablate.study.inputs.changes import require_unchanged
from ablate.study.settings.config import TOY
from ablate.study.store.keys import content_digest, key_of, sampled_digest
from ablate_base.errors import UsageError, require
from ablate_base.files import write_record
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
    files: tuple[DataFile, ...]
    file_bytes: int
    missing: str | None

    @classmethod
    def of(cls, name: str, source: Source, vocabulary: Vocabulary) -> Self:
        files, missing = [], None
        try:
            files = data_files(source) if source.files else []
        except FileNotFoundError as error:
            missing = f"sources.{name}.files: {error}"
        identity = vars(source) | {"format": None, "jobs": None}
        if files:
            identity["files"] = [_fingerprint(file, source) for file in files]
        if source.hub:
            identity["hub"] = replace(source.hub, streaming=False)
        size = sum(file.path.stat().st_size for file in files)
        key = key_of(identity, vocabulary.key)
        return cls(name, source, vocabulary, key, tuple(files), size, missing)

    @property
    def is_in_place(self) -> bool:
        return bool(self.files) and self.files[0].format in IN_PLACE

    def overlaps(self, other: "Corpus") -> bool:
        """Whether it is another source over some of the same files."""
        ours, theirs = (
            {each.source.hub.name}
            if each.source.hub
            else {file.path.resolve() for file in each.files}
            for each in (self, other)
        )
        return self.key != other.key and not ours.isdisjoint(theirs)

    def verify(self) -> None:
        now = self.of(self.name, self.source, self.vocabulary)
        require_unchanged(f"a file of the source {self.name}", self.key, now.key)

    def store_at(self, folder: Path) -> TokenStore:
        """A token file's key covers only some of it, so one that is newer is read whole."""
        store, is_checked = TokenStore(folder, [file.path for file in self.files]), False
        for segment in store.record["segments"] if self.is_in_place else ():
            path = self.files[segment["file"]].path
            if (written := path.stat().st_mtime_ns) != segment["written"]:
                require(
                    stretch_digest(path, segment) == segment["sha256"],
                    f"{path} has been edited since it was indexed; restore it, or use a new root "
                    "and data_root",
                )
                segment["written"], is_checked = written, True
        if is_checked:
            with suppress(OSError):  # The data root may be somebody else's.
                write_record(folder / RECORD, store.record)
        return store


def _fingerprint(file: DataFile, source: Source) -> list[str]:
    if file.format not in IN_PLACE:
        return [file.format, content_digest(file.path)]
    require(
        not (source.min_characters or source.loss_field),
        f"{file.path} holds ids, which have no characters; drop min_characters and loss_field",
    )
    TokenFile.of(file, source)
    return [file.format, *map(sampled_digest, (file.path, *file.sidecars))]


def documents_of(source: Source) -> Iterable[Document]:
    """All of them in one pass."""
    if source.toy:
        return map(Document._make, toy.training_documents(source.toy.documents, source.toy.length))
    if source.hub:
        shards = list_shards(source.hub)
        places = Sampling.of(len(shards), takes_shards=True).groups
        shards.sort(key=lambda shard: places[shard.number] if source.max_tokens else 0)
        return (each for shard in shards for each in read_shard(shard, source))
    spans = (span for part in divided(data_files(source)) for span in part)
    return (each for span in spans for each in read_span(span, source))
