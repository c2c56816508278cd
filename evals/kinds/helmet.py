"""Items that a HELMET checkout builds and scores. We answer as its own model class does."""

import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from ablate_base.benchmarks import helmet_points
from evals.errors import TaskError
from evals.items import Item
from evals.kinds.base import LIKELIHOOD, Kind, Order, Output, Scores, Value, reply_output
from evals.metrics import flatten
from evals.protocols import LanguageModel, Tokenizer
from evals.sources.base import Request
from evals.sources.helmet_checkout import RECORDS, HelmetTask
from evals.task import Task

_JOINT_TOKENS = 32


class Helmet(Kind):
    is_self_contained = False

    def check(self, task: Task) -> None:
        raise TaskError(f"task {task.name}: this kind comes from a checkout; set eval.helmet")

    def build(self, order: Order) -> Iterator[tuple[Item, str]]:
        prompter = order.prompter
        task, tokenizer = prompter.task, prompter.tokenizer
        request = Request(task, prompter.length, order.data, tokenizer=tokenizer)
        for record in RECORDS.records(request):
            tokens, gold, answer = record.fields["tokens"], [], ""
            if task.likelihood:
                answer = flatten(
                    record.answers if isinstance(record.answers, list) else str(record.answers)
                )[0]
                gold = prompter.reply_tokens(answer, tokenizer.decode(tokens[-_JOINT_TOKENS:]))
            is_cut = record.fields["is_cut"]
            item = Item(
                record.cluster, tokens, gold, record.answers, record.depth, is_cut, needle=answer
            )
            yield item, ""

    def key(self, task: Task, item: Item) -> str:
        return f"{item.digest} helmet {[task.new_tokens, *task.stop]}"

    def ask(
        self, model: LanguageModel, tokenizer: Tokenizer, task: Task, items: Sequence[Item]
    ) -> Iterator[tuple[int, Output]]:
        def has_ended(tokens: list[int]) -> bool:
            """HELMET stops at whole tokens, and keeps the last one's text."""
            return tokens[-1] in tokenizer.end_tokens or tokenizer.decode(tokens[-1:]) in task.stop

        prompts, golds = [item.prompt for item in items], [item.gold for item in items]
        for index, tokens, likelihood, _ in model.complete(
            prompts, golds, task.new_tokens, has_ended
        ):
            yield index, reply_output(tokenizer.answer(tokens), likelihood)

    def score(
        self, task: Task, items: Sequence[Item], outputs: Sequence[Output], is_chat: bool = False
    ) -> list[Scores]:
        assert isinstance(task, HelmetTask)
        with tempfile.TemporaryDirectory() as scratch:
            replies = [output["text"] for output in outputs]
            rows = list(task.checkout.run(task, Path(scratch), replies=replies))
        if [row.get("answer") for row in rows] != [item.answers for item in items]:
            raise TaskError(
                f"HELMET now builds other items for {task.name} than those that were answered; "
                "use the same interpreter and data, or a new data_root"
            )
        scores = []
        for row, output in zip(rows, outputs, strict=True):
            points = {name: helmet_points(name, value) for name, value in row["scores"].items()}
            points[LIKELIHOOD] = output["log_likelihood"] if task.likelihood else None
            scores.append({name: Value(float(v)) for name, v in points.items() if v is not None})
        return scores

    def origin(self, task: Task) -> str:
        return f"helmet-{task.options['commit']}-"
