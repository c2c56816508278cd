"""Turn a study's inputs into stored tokenizers, token stores and items, each made once."""

import logging
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from ablate.data.config import TokenizerConfig
from ablate.data.readers import Document, read_documents
from ablate.data.store import TokenStore, write_store
from ablate.data.summary import PartSummary, concerns, summarise
from ablate.data.tokenizer import Tokenizer
from ablate.study.execute.key_tokens import key_span_finder
from ablate.study.inputs.fingerprints import TOY, Corpus, ItemSet, Vocabulary, require_room
from ablate.study.plan.stages import Data, Evaluation, Stage, Training, Weights
from ablate.study.store.locks import locked
from ablate.train.config import Runtime
from ablate_base.errors import require
from ablate_base.files import atomically, read_record, remove_partial, write_record
from ablate_base.spelling import format_length
from evals.items import Item, build_items, load_items, save_items
from evals.perplexity import build_documents
from evals.prompts import Prompter
from evals.sources import toy

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class DataRoot:
    path: Path

    def tokenizer_folder(self, vocabulary: Vocabulary) -> Path:
        return self.path / "tokenizers" / vocabulary.key

    def store_folder(self, corpus: Corpus) -> Path:
        return self.path / "tokens" / corpus.key

    def items_file(self, item_set: ItemSet) -> Path:
        return self.path / "items" / f"{item_set.key}.arrow"

    def tokenizer(self, vocabulary: Vocabulary) -> Tokenizer:
        return _stored_tokenizer(self.tokenizer_folder(vocabulary))

    def stores(self, data: Data) -> dict[str, TokenStore]:
        return {
            name: TokenStore(self.store_folder(corpus)) for name, corpus in data.corpora.items()
        }

    def summary(self, stage: Training) -> list[PartSummary] | None:
        """None until the stage's sources are tokenised."""
        if not all(self.store_folder(corpus).exists() for corpus in stage.data.corpora.values()):
            return None
        tokens = stage.stop_step * stage.settings.batch_tokens
        return summarise(stage.data.mixture, self.stores(stage.data), stage.settings.length, tokens)

    def concerns(self, stages: Iterable[Stage]) -> list[str]:
        return [
            f"{stage.name}: {concern}"
            for stage in distinct_data(stages)
            for concern in concerns(
                self.summary(stage) or [], stage.settings.length, stage.kind == "extend"
            )
        ]


_stored_tokenizer = cache(Tokenizer.from_folder)


def load_tokenizer(config: TokenizerConfig) -> Tokenizer:
    if config.name != TOY:
        return Tokenizer.load(config.name, config.revision, config.add_bos)
    require(not config.add_bos, "the toy tokenizer has no BOS; drop tokenizer.add_bos")
    return Tokenizer.of_bytes(toy.WORDS)


def distinct_data(stages: Iterable[Stage]) -> list[Training]:
    """One training stage for each way that the study uses its data."""
    trainings = (stage for stage in stages if isinstance(stage, Training))
    uses = {repr((s.name, s.data.identity, s.settings.length, s.stop_step)): s for s in trainings}
    return list(uses.values())


@dataclass
class Preparer:
    data: DataRoot
    pins: Path
    """Digests of the hub data that a run root was trained on."""
    runtime: Runtime
    _checked: set[str] = field(default_factory=set)

    def prepare(self, stages: list[Stage]) -> None:
        """The quick steps go first, so that a mistake shows before hours of tokenising."""
        evaluations = [stage for stage in stages if isinstance(stage, Evaluation)]
        for stage in [*stages, *(evaluation.parent for evaluation in evaluations)]:
            if isinstance(stage, Weights):
                self._tokenizer(stage)
        for evaluation in evaluations:
            for item_set in evaluation.item_sets:
                self._items(item_set, evaluation)
            self._controls(evaluation)
        trainings = distinct_data(stages)
        uses = [stage.data for stage in trainings]
        uses += [each.validation.data for each in evaluations if each.validation]
        for corpus in {c.key: c for data in uses for c in data.corpora.values()}.values():
            self._tokenise(corpus)
        for concern in self.data.concerns(trainings):
            log.warning("Data of %s", concern)

    def _is_new(self, *what: object) -> bool:
        is_new = repr(what) not in self._checked
        self._checked.add(repr(what))
        return is_new

    def _tokenizer(self, stage: Weights) -> None:
        folder = self.data.tokenizer_folder(stage.vocabulary)
        _make_once(folder, lambda scratch: load_tokenizer(stage.vocabulary.config).save(scratch))
        require_room(len(self.data.tokenizer(stage.vocabulary)), stage.model)

    def _items(self, item_set: ItemSet, evaluation: Evaluation) -> None:
        task, graders, path = item_set.task, evaluation.graders, self.data.items_file(item_set)
        if self._is_new(item_set.key, item_set.protocol):
            _make_once(path, lambda scratch: save_items(scratch, self._built_items(item_set)))
            if graders.handles(task):
                graders.check(task, load_items(path))

    def _built_items(self, item_set: ItemSet) -> Iterator[Item]:
        task, length = item_set.task, item_set.length
        tokenizer = self.data.tokenizer(item_set.vocabulary)
        log.info("Building %s at %s", task.name, format_length(length))
        if task.kind == "perplexity":
            rule = item_set.key_tokens
            finder = (
                key_span_finder(rule, self.data.path / "key_tokens", self.runtime) if rule else None
            )
            return build_documents(task, tokenizer, length, item_set.data, finder)
        prompter = Prompter(task, tokenizer, length, item_set.is_chat)
        return (item for item, _ in build_items(prompter, item_set.data))

    def _controls(self, evaluation: Evaluation) -> None:
        if evaluation.controls and self._is_new(evaluation.controls):
            from evals.harness.controls import check_controls

            check_controls(list(evaluation.controls), evaluation.settings.lm_eval_path)

    def _tokenise(self, corpus: Corpus) -> None:
        source, folder = corpus.source, self.data.store_folder(corpus)
        with locked(_lock_of(folder)):
            if not folder.exists():
                log.info("Tokenising the source %s", corpus.name)
                remove_partial(folder.parent, folder.name)
                documents: Iterable[Document] = read_documents(source)
                if source.toy:
                    texts = toy.training_documents(source.toy.documents, source.toy.length)
                    documents = (Document(*text) for text in texts)
                write_store(folder, documents, self.data.tokenizer(corpus.vocabulary), source)
        digest, pin = TokenStore(folder).digest, self.pins / f"{corpus.key}.json"
        if not pin.exists():
            write_record(pin, {"digest": digest})
        require(
            read_record(pin)["digest"] == digest,
            f"the source {corpus.name} no longer gives the tokens that this root was trained on; "
            "pin hub.revision and tokenizer.revision, or use a new root",
        )


def _lock_of(target: Path) -> Path:
    return target.with_name(f".{target.name}.lock")


def _make_once(target: Path, write: Callable[[Path], object]) -> None:
    if target.exists():
        return
    with locked(_lock_of(target)):
        if not target.exists():
            remove_partial(target.parent, target.name)
            with atomically(target) as scratch:
                write(scratch)
