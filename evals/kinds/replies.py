"""Tasks in which the model writes a reply, which is compared with the answers."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Any

import numpy as np

from evals import matching
from evals.errors import TaskError
from evals.fitting import prompts_of
from evals.items import Item
from evals.kinds.base import LIKELIHOOD, Kind, Order, Output, Scores, Value, reply_output
from evals.metrics import METRICS, as_points, flatten, score_reply
from evals.prompts import Prompt, Prompter
from evals.protocols import LanguageModel, Tokenizer
from evals.stopping import StopRule
from evals.task import Record, Task


@dataclass(frozen=True)
class Replies(Kind):
    metrics: tuple[str, ...]
    is_lost: Callable[[int, int], bool] = lambda held, holds: False
    """Whether a cut lost the answer, from the answers that the context held and still holds."""

    def check(self, task: Task) -> None:
        super().check(task)
        if task.new_tokens < 1:
            raise TaskError(f"task {task.name}: new_tokens must be 1 or more")

    def interpret(self, task: Task, row: Record) -> Record:
        answers = as_texts(row.answers if isinstance(row.answers, list) else [row.answers])
        if answers is None:
            raise ValueError("`answers` is missing or empty; give a text or a list of texts")
        return replace(row, answers=answers)

    def build(self, order: Order) -> Iterator[tuple[Item, str]]:
        prompter = order.prompter
        request = self.request(prompter.task, prompter.length, order.data)
        for prompt, whole in prompts_of(prompter, request, order.must_fill):
            yield self.item(prompter, prompt, whole), prompt.text

    def item(self, prompter: Prompter, prompt: Prompt, whole: Record) -> Item:
        task, shown = prompter.task, prompt.record
        item = Item.of(prompt, whole)
        grading = dict(shown.grading)
        if task.grader:
            grading["question"] = shown.fields.get("question", "")
        if task.grader == "citations":
            grading["documents"] = [f"{part['title']}\n{part['text']}" for part in shown.parts]
        if item.is_truncated:
            golds = [gold.lower() for gold in flatten(shown.answers)]
            texts = (prompter.context(record).lower() for record in (whole, shown))
            held, holds = (sum(gold in text for gold in golds) for text in texts)
            item = replace(item, lost_answer=self.is_lost(held, holds))
        # A perfect reply must have room, however the tokenizer splits it.
        needs_more = len(prompt.gold) > task.new_tokens and not task.verbatim
        return replace(
            item,
            grading=grading,
            needle=shown.needle or (flatten(shown.answers)[0] if task.likelihood else ""),
            new_tokens=len(prompt.gold) if needs_more else None,
        )

    def key(self, task: Task, item: Item) -> str:
        return f"{item.digest} {[item.new_tokens or task.new_tokens, *task.stop]}"

    def ask(
        self, model: LanguageModel, tokenizer: Tokenizer, task: Task, items: Sequence[Item]
    ) -> Iterator[tuple[int, Output]]:
        stop = StopRule(tokenizer, task.stop)
        prompts, golds = [item.prompt for item in items], [item.gold for item in items]
        budgets = [item.new_tokens or task.new_tokens for item in items]
        for index, tokens, log_likelihood, _ in model.complete(prompts, golds, max(budgets), stop):
            yield index, reply_output(stop.text(tokens[: budgets[index]]), log_likelihood)

    def score(
        self, task: Task, items: Sequence[Item], outputs: Sequence[Output], is_chat: bool = False
    ) -> list[Scores]:
        rows = []
        for item, output in zip(items, outputs, strict=True):
            points = as_points(self.shares(task, item, output["text"], is_chat))
            if task.likelihood:
                points[LIKELIHOOD] = output["log_likelihood"]
            rows.append({metric: Value(value) for metric, value in points.items()})
        return rows

    def shares(self, task: Task, item: Item, reply: str, is_chat: bool) -> dict[str, float]:
        return score_reply(task.kind, reply, item.answers, not is_chat, bool(task.whole_words))


class Ranking(Replies):
    def interpret(self, task: Task, row: Record) -> Record:
        if not all("id" in part and isinstance(part.get("label"), int) for part in row.parts):
            raise ValueError("each passage needs an `id` and a whole-number `label`")
        parts = [{**part, "id": str(part["id"])} for part in row.parts]
        labels = {part["id"]: part["label"] for part in parts}
        ideal = " > ".join(sorted(labels, key=labels.__getitem__, reverse=True))
        return replace(row, parts=parts, answers=labels, gold=ideal)

    def item(self, prompter: Prompter, prompt: Prompt, whole: Record) -> Item:
        """A passage that the model never saw cannot be ranked."""
        labels = {part["id"]: whole.answers[part["id"]] for part in prompt.record.parts}
        return replace(
            super().item(prompter, prompt, whole),
            answers=labels,
            lost_answer=sum(labels.values()) < sum(whole.answers.values()),
        )


class Pick(Replies):
    """Right if the answer is the first of the record's `candidates` that the reply names."""

    def interpret(self, task: Task, row: Record) -> Record:
        row = super().interpret(task, row)
        candidates = as_texts(row.fields.get("choices"))
        if not isinstance(candidates, list):
            return row
        return replace(row, grading=row.grading | {"candidates": candidates})

    def shares(self, task: Task, item: Item, reply: str, is_chat: bool) -> dict[str, float]:
        answers = flatten(item.answers)
        named = matching.first_named(reply, [*answers, *flatten(self._candidates(item))])
        right = (flatten(each) for each in self._candidates(item) if answers[0] in flatten(each))
        accuracy = float(named in [*answers, *next(right, [])])
        return {"accuracy": accuracy} | score_reply("qa", reply, answers, not is_chat, True)

    def chance(self, task: Task, items: Sequence[Item]) -> float | None:
        counts = [len(self._candidates(item)) for item in items]
        return fmean(100 / count for count in counts) if all(counts) else task.chance

    def _candidates(self, item: Item) -> list[Any]:
        """Each is a text, or a list of its spellings."""
        return item.grading.get("candidates", [])


class Facts(Replies):
    """The F1 of the who-did-what-to-whom facts that a reply states, in any order and voice."""

    def shares(self, task: Task, item: Item, reply: str, is_chat: bool) -> dict[str, float]:
        grading = item.grading
        stated = matching.facts_in(reply, grading.get("names", ()), grading.get("deeds", ()))
        true = {tuple(fact) for fact in grading.get("facts", ())}
        f1 = 2 * len(stated & true) / max(len(stated) + len(true), 1)
        return {"fact_f1": f1} | score_reply("summary", reply, item.answers, not is_chat)

    def check(self, task: Task) -> None:
        super().check(task)
        if task.file and "fact_f1" in task.metrics:
            raise TaskError(f"task {task.name}: fact_f1 needs generated facts; use `like: summary`")


def as_texts(answer: Any) -> Any:
    """Numbers become text. None if anything is missing or empty."""
    if isinstance(answer, list):
        converted = [as_texts(part) for part in answer]
        return converted if converted and None not in converted else None
    if isinstance(answer, float) and answer.is_integer():  # As a column with gaps stores it.
        answer = int(answer)
    elif isinstance(answer, float) and float(single := np.float32(answer)) == answer:
        answer = str(single)  # 1.1, where a float32 column gives 1.100000023841858.
    is_known = isinstance(answer, str | int | float) and answer == answer
    return (str(answer).strip() or None) if is_known else None


def _lost_all(held: int, holds: int) -> bool:
    return bool(held and not holds)


def _lost_any(held: int, holds: int) -> bool:
    return holds < held


_LOOKUP = tuple(dict.fromkeys(("substring_exact_match", *METRICS["qa"])))
REPLIES: dict[str, Kind] = {
    **dict.fromkeys(("qa", "json_kv"), Replies(_LOOKUP, _lost_all)),
    **dict.fromkeys(("summary", "icl", "choice"), Replies(METRICS["summary"])),
    **{name: Replies(METRICS[name], _lost_any) for name in ("ruler", "asqa", "qampari")},
    "ruler_any": Replies(METRICS["ruler_any"], _lost_all),
    "rerank": Ranking(("NDCG@10", "NDCG@5", "MRR")),
    "pick": Pick(("accuracy", *METRICS["qa"]), _lost_all),
    "facts": Facts(("fact_f1", *METRICS["summary"])),
}
