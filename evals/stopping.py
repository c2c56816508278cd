"""Where a reply ends."""

from collections.abc import Sequence
from dataclasses import dataclass

from evals.protocols import Tokenizer


@dataclass(frozen=True)
class StopRule:
    """Stops on decoded text, so a stop string is found inside a merged token too."""

    tokenizer: Tokenizer
    strings: tuple[str, ...]
    skips_leading_space: bool = True
    """A reply may start on the line after the cue."""

    def __call__(self, tokens: list[int]) -> bool:
        if tokens[-1] in self.tokenizer.end_tokens:
            return True
        text = self.strings and self.tokenizer.answer(tokens)
        return bool(text) and self.text(tokens) != text

    def text(self, tokens: list[int]) -> str | None:
        """None if the model has not come to its answer."""
        has_ended = bool(tokens) and tokens[-1] in self.tokenizer.end_tokens
        text = self.tokenizer.answer(tokens[:-1] if has_ended else tokens)
        return text and cut_at_stop(text, self.strings, self.skips_leading_space)


def cut_at_stop(text: str, stops: Sequence[str], skips_leading_space: bool = True) -> str:
    start = len(text) - len(text.lstrip()) if skips_leading_space else 0
    places = [text.find(stop, start) for stop in stops]
    return text[: min((place for place in places if place >= 0), default=None)]
