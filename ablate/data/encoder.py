"""Text to tokens. A fast tokenizer pickles without transformers, so workers start at once."""

from collections.abc import Sequence
from typing import Any

from ablate_base.errors import require


class Encoder:
    """No BOS or EOS is added, and text that spells a special token stays text."""

    def __init__(self, backend: Any, specials: set[int], prefix: list[int]) -> None:
        self.prefix, self.eos, self.size = prefix, int(backend.eos_token_id), len(backend)
        self._core: Any = backend.backend_tokenizer if backend.is_fast else None
        self._slow = None if backend.is_fast else backend
        # A Unigram vocabulary holds its special tokens as pieces, which ordinary text can hit.
        self._spellings = {
            token: [i for i in backend.convert_tokens_to_ids(list(spelled)) if i is not None]
            for token, spelled in zip(
                specials, backend.convert_ids_to_tokens([*specials]), strict=True
            )
        }
        self._specials = frozenset(specials)

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        if self._slow:
            options = {"add_special_tokens": False, "split_special_tokens": True, "verbose": False}
            encoded = self._slow(list(texts), **options)["input_ids"]
        else:
            batch = self._ready().encode_batch_fast(list(texts), add_special_tokens=False)
            encoded = [each.ids for each in batch]
        return [
            ids if self._specials.isdisjoint(ids) else self._spelled_out(ids) for ids in encoded
        ]

    def offsets(self, texts: Sequence[str]) -> list[list[tuple[int, int]]]:
        """The [start, end) characters of each token of `encode`."""
        require(self._core, "this tokenizer gives no character offsets; use a fast one")
        return [
            [
                span
                for token, span in zip(each.ids, each.offsets, strict=True)
                for _ in self._spellings.get(token, [token])
            ]
            for each in self._ready().encode_batch(list(texts), add_special_tokens=False)
        ]

    def _ready(self) -> Any:
        """transformers shares this object, and sets these anew on each call."""
        self._core.encode_special_tokens = True
        self._core.no_truncation()
        self._core.no_padding()
        return self._core

    def _spelled_out(self, tokens: list[int]) -> list[int]:
        return [piece for token in tokens for piece in self._spellings.get(token, (token,))]
