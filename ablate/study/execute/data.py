"""Run the stages that make token stores and items."""

import logging
from collections.abc import Iterator

from ablate.data.store import write_store
from ablate.study.execute.key_tokens import key_span_finder
from ablate.study.execute.workplace import Workplace, stored_tokenizer
from ablate.study.inputs.corpora import documents_of
from ablate.study.plan.stages.data import Items, Tokens
from ablate.study.store.root import RunRoot
from ablate.train.config import Runtime
from ablate_base.files import atomically, remove_partial
from ablate_base.spelling import format_length
from evals.items import Item, build_items, save_items
from evals.perplexity import build_documents
from evals.prompts import Prompter

log = logging.getLogger(__name__)


def tokenise(stage: Tokens, place: Workplace) -> None:
    corpus, folder = stage.corpus, place.root.product(stage.id)
    log.info("Tokenising the source %s", corpus.name)
    remove_partial(folder.parent, folder.name)
    tokenizer = stored_tokenizer(corpus.vocabulary, place.root)
    corpus.verify()
    with atomically(folder) as scratch:
        documents = place.until_stopped(documents_of(corpus.source))
        write_store(scratch, documents, tokenizer, corpus.source)
        corpus.verify()


def build(stage: Items, place: Workplace) -> None:
    questions, path = stage.questions, place.root.product(stage.id)
    log.info("Building %s at %s", questions.task.name, format_length(questions.length))
    remove_partial(path.parent, path.name)
    with atomically(path) as scratch:
        save_items(scratch, place.until_stopped(built_items(stage, place.root, place.runtime)))
        questions.verify()


def built_items(stage: Items, root: RunRoot, runtime: Runtime) -> Iterator[Item]:
    asked = stage.questions
    tokenizer = stored_tokenizer(asked.vocabulary, root)
    if asked.task.kind == "perplexity":
        finder = key_span_finder(stage, root, runtime) if asked.key_tokens else None
        return build_documents(asked.task, tokenizer, asked.length, asked.data, finder)
    prompter = Prompter(asked.task, tokenizer, asked.length, asked.is_chat)
    return (item for item, _ in build_items(prompter, asked.data))
