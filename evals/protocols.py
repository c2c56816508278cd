"""All that a task needs from a model and its tokenizer."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

Tokens = Sequence[int]


class Tokenizer(Protocol):
    prefix: list[int]
    """What starts every sequence: BOS, or nothing."""
    eos: int
    end_tokens: frozenset[int]
    """Any of these ends a reply."""

    @property
    def chat_template(self) -> str | None:
        """One that gives the same prompt on any day, and asks for no thinking."""

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        """Tokens of each text, with no special token added."""

    def encode_with_specials(self, texts: Sequence[str]) -> list[list[int]]:
        """The same, but the spelling of a special token is that token."""

    def encode_chat(self, texts: Sequence[str]) -> list[list[int]]:
        """Each text as a user's turn in the chat template, ready for the reply."""

    def offsets(self, texts: Sequence[str]) -> list[list[tuple[int, int]]]:
        """The [start, end) characters of each token of `encode`."""

    def decode(self, tokens: Tokens) -> str: ...

    def answer(self, reply: Tokens) -> str | None:
        """Its text without special tokens and thoughts. None if it is still thinking."""

    def save_for_transformers(self, folder: Path) -> None: ...


class LanguageModel(Protocol):
    def complete(
        self,
        prompts: Sequence[Tokens],
        golds: Sequence[Tokens],
        new_tokens: int,
        is_finished: Callable[[list[int]], bool],
    ) -> Iterator[tuple[int, list[int], float, bool]]:
        """For each prompt, in any order: its index, its greedy continuation, the log-likelihood
        of its gold continuation, and whether that is the greedy one."""

    def token_losses(self, sequences: Sequence[Tokens]) -> list[NDArray[np.float32]]:
        """For each sequence, the loss in nats of every token after the first."""
