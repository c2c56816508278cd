"""Run the stage that builds a task's items."""

import logging
from collections.abc import Iterator

from ablate.study.execute.key_tokens import key_span_finder
from ablate.study.execute.workplace import Workplace, stored_tokenizer
from ablate.study.plan.stages.items import Items
from ablate.study.store.root import RunRoot
from ablate.train.config import Runtime
from ablate_base.errors import require
from ablate_base.files import atomically, remove_partial
from ablate_base.spelling import format_length
from evals.items import Item, save_items
from evals.kinds import kind_of
from evals.kinds.base import Order
from evals.prompts import Prompter

log = logging.getLogger(__name__)


def build(stage: Items, place: Workplace) -> None:
    questions, path = stage.questions, place.root.product(stage.id)
    log.info("Building %s at %s", questions.task.name, format_length(questions.length))
    remove_partial(path.parent, path.name)
    with atomically(path) as scratch:
        count = save_items(
            scratch, place.until_stopped(built_items(stage, place.root, place.runtime))
        )
        questions.verify()
        lack = f"no record of {questions.task.name} fills half of {format_length(questions.length)}"
        require(count or questions.must_fill, f"{lack}; lower eval.lengths")
    if not count:
        log.warning("There will be no score at that length, since %s", lack)


def built_items(stage: Items, root: RunRoot, runtime: Runtime) -> Iterator[Item]:
    asked = stage.questions
    tokenizer = stored_tokenizer(asked.vocabulary, root)
    prompter = Prompter(asked.task, tokenizer, asked.length, asked.is_chat)
    finder = key_span_finder(stage, root, runtime) if asked.key_tokens else None
    order = Order(prompter, asked.data, asked.must_fill, finder)
    return (item for item, _ in kind_of(asked.task).build(order))
