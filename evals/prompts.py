"""Render a record as a prompt, and fit it to a length in the evaluated model's tokens."""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import Any

from evals.errors import TaskError
from evals.protocols import Tokenizer
from evals.task import Record, Task

OMISSION = " [The rest is left out.]"
_JOINT_CHARACTERS = 200
# No tokenizer averages more, so text past this is cut before it is tokenised.
MAX_CHARACTERS_PER_TOKEN = 16


@dataclass(frozen=True)
class Prompt:
    record: Record
    text: str
    tokens: list[int]
    gold: list[int]


@dataclass(frozen=True)
class Prompter:
    task: Task
    tokenizer: Tokenizer
    length: int
    """Prompt and reply together."""
    is_chat: bool = False

    def rendered_parts(self, record: Record) -> list[str]:
        return [
            self._fill(self.task.part, {"number": number, **part})
            for number, part in enumerate(record.parts, 1)
        ]

    def context(self, record: Record) -> str:
        return self.task.separator.join(self.rendered_parts(record))

    def text(self, record: Record) -> str:
        demos = "".join(
            self._fill(self.task.demo, {**self._fields(demo), "answer": demo.ideal_reply})
            for demo in record.demos[: self.task.shots]
        )
        template = self.task.template + ("" if self.is_chat else self.task.cue)
        return self._fill(template, {**self._fields(record), "demos": demos})

    def _fields(self, record: Record) -> dict[str, Any]:
        return {**record.fields, "context": self.context(record)}

    def _fill(self, template: str, fields: dict[str, Any]) -> str:
        try:
            return template.format_map(fields)
        except KeyError as error:
            raise TaskError(
                f"task {self.task.name}: a template uses {{{error.args[0]}}}, but the record has "
                f"only {', '.join(fields)}; change the template or add the field"
            ) from None

    def prompts(self, records: Sequence[Record]) -> list[Prompt]:
        texts = [self.text(record) for record in records]
        if self.is_chat:
            encoded = self.tokenizer.encode_chat(texts)
        else:
            encoded = [self.tokenizer.prefix + tokens for tokens in self.tokenizer.encode(texts)]
        return [
            Prompt(record, text, tokens, self._gold(record, text))
            for record, text, tokens in zip(records, texts, encoded, strict=True)
        ]

    def _gold(self, record: Record, text: str) -> list[int]:
        """The answer's tokens as they come after the prompt, which may differ from alone."""
        if not self.task.likelihood:
            return []
        if self.is_chat:
            return self.tokenizer.encode([record.ideal_reply])[0]
        end, answer = text[-_JOINT_CHARACTERS:], self.task.answer_prefix + record.ideal_reply
        before, joint, alone = self.tokenizer.encode([end, end + answer, answer])
        return joint[len(before) :] if joint[: len(before)] == before else alone

    def excess(self, prompt: Prompt) -> int:
        return len(prompt.tokens) + max(self.task.new_tokens, len(prompt.gold)) - self.length

    def fitted(self, record: Record) -> Prompt:
        """Cut the end of the context until the prompt fits. Everything else survives."""
        [prompt] = self.prompts([self._cut(record, self.length * MAX_CHARACTERS_PER_TOKEN)])
        while (excess := self.excess(prompt)) > 0:
            [offsets] = self.tokenizer.offsets([self.context(prompt.record)])
            if excess >= len(offsets):
                raise self.too_short()
            [prompt] = self.prompts([self._cut(prompt.record, offsets[-excess][0])])
        return prompt

    def _cut(self, record: Record, characters: int) -> Record:
        parts, gap = self.rendered_parts(record), len(self.task.separator)
        ends = list(accumulate((len(part) + gap for part in parts), initial=-gap))[1:]
        if ends[-1] <= characters:
            return record
        if whole := bisect_right(ends, characters):
            return replace(record, parts=record.parts[:whole])
        first = record.parts[0]
        text = first.get("text", "")
        kept = len(text) - (ends[0] - characters) - len(OMISSION)
        if kept <= 0:
            raise self.too_short()
        return replace(record, parts=[{**first, "text": text[:kept] + OMISSION}])

    def too_short(self) -> TaskError:
        return TaskError(
            f"task {self.task.name} does not fit {self.length} tokens with its instructions, demos "
            f"and {self.task.new_tokens} new tokens; raise eval.lengths or drop the task"
        )
