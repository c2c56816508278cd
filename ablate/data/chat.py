"""Put a question in a model's chat template, and find the answer in its reply."""

from collections.abc import Callable, Sequence
from datetime import datetime
from typing import Any

from ablate_base.errors import require

# What opens and closes thoughts in Qwen and DeepSeek, gpt-oss, Gemma, Magistral and Seed.
THINKING_MARKS = (
    ("<think>", "</think>"),
    ("<|channel|>", "final<|message|>"),
    ("<|channel>", "<channel|>"),
    ("[THINK]", "[/THINK]"),
    ("<seed:think>", "</seed:think>"),
)
_TODAY = datetime(2025, 1, 1)
_DATE_FIELDS = ("-d", "-m", *"aAbBdeFHIjmMpSyY")
_QUESTION, _ANSWER = "QUESTION-7f3a", "ANSWER-7f3a"

Encode = Callable[[Sequence[str]], list[list[int]]]


def answering_template(backend: Any) -> str:
    """Its chat template, with one date for any day, and with thinking turned off or closed."""
    fields = "".join(f"|replace('%{x}', '{_TODAY.strftime(f'%{x}')}')" for x in _DATE_FIELDS)
    return "".join(
        [
            # Only a macro can hide transformers' clock.
            f"{{% macro strftime_now(format) %}}{{{{ format{fields} }}}}{{% endmacro %}}",
            "{% set enable_thinking = false %}{% set rendered %}\n",
            backend.get_chat_template().removesuffix("\n"),
            "{%+ endset %}{{ rendered }}",
            *(
                f"{{{{ '{end}\\n\\n' if rendered.rstrip().endswith('{start}') }}}}"
                for start, end in THINKING_MARKS
            ),
        ]
    )


class Chat:
    """One user's turn, with the reply begun at the point where the answer starts."""

    def __init__(self, backend: Any, as_text: Encode, with_specials: Encode) -> None:
        self._backend, self._as_text, self._with_specials = backend, as_text, with_specials
        self._template = answering_template(backend)
        added = backend.added_tokens_decoder
        self._added = set(added)
        self._specials = {index: token.content for index, token in added.items() if token.special}
        self._is_answered = self._added_in(self._answered(_QUESTION)) > self._added_in(
            self._rendered(_QUESTION)
        )
        self._head, found, self._tail = self._prompt(_QUESTION).partition(_QUESTION)
        require(found, "the chat template leaves out the user's text; drop eval.chat")

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        """Tokens as transformers gives them, but a user's text is never a special token."""
        prompts = [self._prompt(text) for text in texts]
        own, *encoded = self._with_specials([self._prompt(_QUESTION), *prompts])
        expected = len(self._specials_in(own))
        return [
            tokens if len(self._specials_in(tokens)) == expected else self._in_three_parts(prompt)
            for prompt, tokens in zip(prompts, encoded, strict=True)
        ]

    def _in_three_parts(self, prompt: str) -> list[int]:
        """All between the template's own special tokens is encoded as text.

        transformers' `sanitize_control_tokens` would refuse a Unigram tokenizer here.
        """
        before, after = map(self._specials_in, self._with_specials([self._head, self._tail]))
        start = self._head.rindex(before[-1]) + len(before[-1]) if before else 0
        stop = len(prompt) - (len(self._tail) - self._tail.index(after[0]) if after else 0)
        head, tail = self._with_specials([prompt[:start], prompt[stop:]])
        return head + self._as_text([prompt[start:stop]])[0] + tail

    def _prompt(self, text: str) -> str:
        return self._answered(text) if self._is_answered else self._rendered(text)

    def _answered(self, text: str) -> str:
        """Up to the answer of a finished turn, which may be past a channel's or thought's marks."""
        return self._rendered(text, {"role": "assistant", "content": _ANSWER}).rpartition(_ANSWER)[
            0
        ]

    def _rendered(self, text: str, *reply: dict[str, str]) -> str:
        return self._backend.apply_chat_template(
            [{"role": "user", "content": text}, *reply],
            tokenize=False,
            add_generation_prompt=not reply,
            chat_template=self._template,
        )

    def _added_in(self, text: str) -> int:
        return sum(token in self._added for token in self._with_specials([text])[0])

    def _specials_in(self, tokens: Sequence[int]) -> list[str]:
        unknown = self._backend.unk_token_id
        return [self._specials[t] for t in tokens if t in self._specials and t != unknown]


def without_thoughts(reply: str, marks: Sequence[tuple[str, str]]) -> str | None:
    """What follows the last of its thoughts. None if the reply ends within its thoughts."""
    for start, end in marks:
        reply = reply.rpartition(end)[2]
        if start in reply:
            return None
    return reply
