"""Multiple choice, scored by the likelihood of each option. Nothing is generated."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from statistics import fmean
from string import ascii_uppercase

import numpy as np

from evals.fitting import prompts_of
from evals.items import Item
from evals.kinds.base import LIKELIHOOD, Kind, Order, Output, Scores, Value
from evals.kinds.replies import as_texts
from evals.protocols import LanguageModel, Tokenizer
from evals.task import Record, Task, placeholders


class MultipleChoice(Kind):
    """If the template lists `{choices}`, their letters are scored, and otherwise their texts."""

    metrics = ("acc", "acc_norm", "probability")

    def interpret(self, task: Task, row: Record) -> Record:
        choices = as_texts(row.fields.get("choices"))
        is_list = isinstance(choices, list) and all(isinstance(each, str) for each in choices)
        if not is_list or not 2 <= len(choices) <= len(ascii_uppercase):
            raise ValueError("`choices` must be a list of 2 to 26 texts, none of them empty")
        answer = as_texts(row.answers)
        answer = answer[0] if isinstance(answer, list) and len(answer) == 1 else answer
        if not isinstance(answer, str):
            raise ValueError("`answer` is missing, or is more than one")
        letters = ascii_uppercase[: len(choices)]
        listed = "\n".join(map("{}. {}".format, letters, choices))
        scored = tuple(letters if "choices" in placeholders(task.template) else choices)
        return replace(
            row,
            fields=row.fields | {"choices": listed},
            answers=[scored[_place_of(answer, choices, task.answers_are)]],
            options=tuple(dict.fromkeys(scored)),
        )

    def build(self, order: Order) -> Iterator[tuple[Item, str]]:
        prompter = order.prompter
        request = self.request(prompter.task, prompter.length, order.data)
        for prompt, whole in prompts_of(prompter, request, order.must_fill):
            grading = {"options": whole.options, "tokens": prompt.options}
            yield replace(Item.of(prompt, whole), grading=grading), prompt.text

    def key(self, task: Task, item: Item) -> str:
        options = [token for tokens in item.grading["tokens"] for token in (*tokens, -1)]
        return f"{replace(item, gold=options).digest} options"

    def ask(
        self, model: LanguageModel, tokenizer: Tokenizer, task: Task, items: Sequence[Item]
    ) -> Iterator[tuple[int, Output]]:
        owners = [index for index, item in enumerate(items) for _ in item.grading["tokens"]]
        prompts = [items[index].prompt for index in owners]
        options = [tokens for item in items for tokens in item.grading["tokens"]]
        found: dict[int, dict[int, float]] = defaultdict(dict)
        for place, _, log_likelihood, _ in model.complete(prompts, options, 0, lambda _: True):
            found[index := owners[place]][place] = log_likelihood
            if len(found[index]) == len(texts := items[index].grading["options"]):
                values = [value for _, value in sorted(found[index].items())]
                yield index, {"text": texts[np.argmax(values)], "log_likelihoods": values}

    def score(
        self, task: Task, items: Sequence[Item], outputs: Sequence[Output], is_chat: bool = False
    ) -> list[Scores]:
        return [_scores(item, out) for item, out in zip(items, outputs, strict=True)]

    def chance(self, task: Task, items: Sequence[Item]) -> float | None:
        return fmean(100 / len(item.grading["options"]) for item in items)


def _place_of(answer: str, choices: list[str], answers_are: str | None) -> int:
    count = len(choices)
    labels = {
        "text": choices,
        "letter": list(ascii_uppercase[:count]),
        "from_0": [str(number) for number in range(count)],
        "from_1": [str(number + 1) for number in range(count)],
    }
    readings = {
        form: names.index(spelled)
        for form, names in labels.items()
        if (spelled := answer if form == "text" else answer.upper()) in names
        and answers_are in (None, form)
    }
    if not readings:
        raise ValueError(f"the answer {answer!r} is none of the {count} choices")
    # A file that counts from 1 can look like one that counts from 0 in any one row.
    if not answers_are and (len(set(readings.values())) > 1 or {"from_0", "from_1"} & {*readings}):
        raise ValueError(
            f"the answer {answer!r} can be read in several ways; set the task's answers_are to "
            "text, letter, from_0 or from_1"
        )
    return next(iter(readings.values()))


def _scores(item: Item, output: Output) -> Scores:
    options, values = item.grading["options"], np.array(output["log_likelihoods"])
    right = options.index(item.answers[0])

    def credit(scores: np.ndarray) -> Value:
        """A tie is shared, so that a model that cannot tell gets chance."""
        is_best = scores == scores.max()
        return Value(100 * is_best[right].item() / is_best.sum().item())

    return {
        "acc": credit(values),
        "acc_norm": credit(values / [len(option) for option in options]),
        "probability": Value(100 * np.exp(values[right] - np.logaddexp.reduce(values)).item()),
        LIKELIHOOD: Value(values[right].item()),
    }
