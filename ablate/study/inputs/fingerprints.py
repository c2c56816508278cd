"""What a study reads, each thing under a fingerprint: tokenizers, corpora and evaluation items."""

from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from ablate.data.config import Source, TokenizerConfig
from ablate.data.readers import file_format, find_files
from ablate.model.config import ModelConfig
from ablate.study.inputs.outside import OutsideModel, open_outside
from ablate.study.settings.config import Eval, Start
from ablate.study.store.keys import content_digest, key_of
from ablate_base.errors import UsageError, require
from evals.assets import Asset
from evals.catalog import assets_of, resolve_tasks
from evals.graders import Graders
from evals.perplexity import KeyTokenRule
from evals.sources.own_file import check_first_row
from evals.task import Task

TOY = "toy"
_TOKENIZER_FILES = ("token*", "vocab*", "merges*", "*_tokens*", "chat_template*", "*.model")


@dataclass(frozen=True)
class Vocabulary:
    config: TokenizerConfig
    key: str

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
            from tokenizers import Tokenizer

            with suppress(Exception):  # The library raises nothing narrower.
                return Tokenizer.from_file(str(file)).get_vocab_size()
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


@dataclass(frozen=True)
class ItemSet:
    """One task at one length."""

    task: Task
    length: int
    is_chat: bool
    vocabulary: Vocabulary
    data: Path
    key_tokens: KeyTokenRule | None
    key: str
    protocol: str
    """Scores with different protocols measure different things, and are never pooled."""


@dataclass
class Inputs:
    """Fingerprints each input once for the whole study, and notes those that are missing."""

    study_folder: Path | None
    data_root: Path
    download: bool
    missing: dict[str, None] = field(default_factory=dict)
    missing_assets: dict[tuple[Asset, Path], None] = field(default_factory=dict)
    _known: dict[str, object] = field(default_factory=dict)

    def path(self, name: str) -> str:
        """A relative path may lie in the working folder or beside the study. Others stay as is."""
        given = Path(name).expanduser()
        places = {(base / given).absolute() for base in (Path(), self.study_folder) if base}
        found = {place.resolve(): place for place in places if _matches_something(place)}
        require(
            len(found) < 2,
            f"{name} is both in the working folder and beside the study; give an absolute path",
        )
        return str(next(iter(found.values()), given))

    def outside(self, start: Start) -> OutsideModel:
        assert start.model is not None
        if (known := repr(start)) not in self._known:
            located = replace(start, model=self.path(start.model))
            self._known[known] = open_outside(located, self.download)
        return self._known[known]  # type: ignore[return-value]

    def vocabulary(self, config: TokenizerConfig) -> Vocabulary:
        if (known := repr(config)) not in self._known:
            name = TOY if config.name.lower() == TOY else self.path(config.name)
            identity: object = [name, config.revision]
            if name != TOY and Path(name).is_dir():
                files = {path for form in _TOKENIZER_FILES for path in Path(name).glob(form)}
                identity = {path.name: content_digest(path) for path in files if path.is_file()}
            key = key_of(identity, str(config.add_bos))
            self._known[known] = Vocabulary(replace(config, name=name), key)
        return self._known[known]  # type: ignore[return-value]

    def corpus(self, name: str, source: Source, vocabulary: Vocabulary) -> Corpus:
        if (known := repr((name, source, vocabulary))) not in self._known:
            source = replace(source, files=tuple(map(self.path, source.files)))
            identity = vars(source) | {"files": self._file_fingerprints(name, source)}
            if source.hub:
                identity["hub"] = replace(source.hub, streaming=False)
            self._known[known] = Corpus(name, source, vocabulary, key_of(identity, vocabulary.key))
        return self._known[known]  # type: ignore[return-value]

    def _file_fingerprints(self, name: str, source: Source) -> list[object]:
        try:
            return [[file_format(path), content_digest(path)] for path in find_files(source.files)]
        except FileNotFoundError as error:
            self.missing[f"sources.{name}.files: {error}"] = None
            return list(source.files)

    def graders(self, settings: Eval) -> Graders:
        nli = settings.nli and self.path(settings.nli)
        graders = Graders(settings.judge, nli, self.data_root / "verdicts")
        return self._known.setdefault(repr(graders), graders)  # type: ignore[return-value]

    def item_sets(
        self, settings: Eval, lengths: tuple[int, ...], vocabulary: Vocabulary
    ) -> tuple[ItemSet, ...]:
        if (known := repr((settings, lengths, vocabulary))) not in self._known:
            tasks = resolve_tasks(settings.tasks, settings.define, settings.samples)
            self._known[known] = tuple(
                self._item_set(task, length, settings, vocabulary)
                for task in tasks
                for length in lengths
            )
        return self._known[known]  # type: ignore[return-value]

    def _item_set(self, task: Task, length: int, settings: Eval, vocabulary: Vocabulary) -> ItemSet:
        data = Path(self.path(settings.data)) if settings.data else self.data_root / "benchmarks"
        data = data.absolute()
        files = {asset: asset.path(data) for asset in assets_of(task, length, data)}
        self.missing_assets |= {(a, data): None for a, path in files.items() if not path.exists()}
        paths = list(files.values())
        if task.file:
            task = replace(task, file=self.path(task.file))
            paths.append(Path(str(task.file)))
            if paths[-1].is_file():
                check_first_row(task)
            else:
                self.missing[f"eval.define.{task.name}.file: there is no file {task.file}"] = None
        rule = None
        if task.options.get("key_tokens"):
            rule = replace(settings.key_tokens, evaluator=self.path(settings.key_tokens.evaluator))
        is_chat = settings.chat and task.chat
        questions = [
            vars(task) | dict.fromkeys(("name", "file", "category", "metrics", "chat")),
            [content_digest(path) if path.is_file() else None for path in paths],
            [length, is_chat, rule and self._rule_fingerprint(rule)],
        ]
        key = key_of(questions, vocabulary.key)
        # A loss for each token depends on what a token is.
        unit = vocabulary.key if task.kind == "perplexity" and not rule else None
        protocol = key_of(questions, task.metrics, self.graders(settings).identity(task), unit)[:8]
        return ItemSet(task, length, is_chat, vocabulary, data, rule, key, protocol)

    def _rule_fingerprint(self, rule: KeyTokenRule) -> KeyTokenRule:
        if not Path(rule.evaluator).exists():
            return rule
        return replace(rule, evaluator=str(self.outside(Start(rule.evaluator)).weights))


def _matches_something(pattern: Path) -> bool:
    return pattern.exists() or ("*" in str(pattern) and any(Path("/").glob(str(pattern)[1:])))
