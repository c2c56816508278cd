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
    options: list[list[int]]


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
        return [
            Prompt(
                record,
                text,
                tokens,
                self.reply_tokens(record.ideal_reply, text) if self.task.likelihood else [],
                [self.reply_tokens(option, text) for option in record.options],
            )
            for record, text, tokens in zip(records, texts, self._encoded(texts), strict=True)
        ]

    def _encoded(self, texts: list[str]) -> list[list[int]]:
        tokenizer, start = self.tokenizer, self.tokenizer.prefix
        if self.is_chat:
            return tokenizer.encode_chat(texts)
        if self.task.verbatim:
            encoded = tokenizer.encode_with_specials(texts)
            return [tokens if tokens[:1] == start else start + tokens for tokens in encoded]
        return [start + tokens for tokens in tokenizer.encode(texts)]

    def reply_tokens(self, reply: str, text: str) -> list[int]:
        """Its tokens as they come after the prompt, which may differ from alone."""
        if self.is_chat:
            return self.tokenizer.encode([reply])[0]
        end, answer = text[-_JOINT_CHARACTERS:], self.task.answer_prefix + reply
        before, joint, alone = self.tokenizer.encode([end, end + answer, answer])
        return (joint[: len(before)] == before and joint[len(before) :]) or alone

    def fills_half(self, text: str) -> bool:
        """No token is shorter than a byte, so most short texts need no tokenising."""
        text = text[: self.length * MAX_CHARACTERS_PER_TOKEN]
        may_fill = 2 * len(text.encode(errors="replace")) >= self.length
        return may_fill and 2 * len(self.tokenizer.encode([text])[0]) >= self.length

    def excess(self, prompt: Prompt) -> int:
        replies = map(len, (prompt.gold, *prompt.options))
        return len(prompt.tokens) + max(self.task.new_tokens, *replies) - self.length

    def fitted(self, record: Record) -> Prompt:
        """Cut the end of the context until the prompt fits. Everything else survives."""
        if self.task.verbatim:
            return self.prompts([record])[0]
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
