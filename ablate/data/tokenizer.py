"""A transformers tokenizer, with the study's rules for special tokens."""

import copy
from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any, Self

from ablate.data.chat import THINKING_MARKS, Chat, answering_template, without_thoughts
from ablate.data.encoder import Encoder
from ablate_base.errors import UsageError, first_line, require
from ablate_base.files import read_record, reading, write_record

_RULES_FILE = "bos.json"


class Tokenizer:
    def __init__(self, backend: Any, add_bos: bool | None = False) -> None:
        if add_bos is None:
            add_bos = backend("a")["input_ids"][0] == backend.bos_token_id
        require(backend.eos_token_id is not None, "the tokenizer has no EOS token; use another")
        require(
            not add_bos or backend.bos_token_id is not None,
            "the tokenizer has no BOS token; set tokenizer.add_bos=false",
        )
        self.backend = backend
        self.prefix: list[int] = [backend.bos_token_id] if add_bos else []
        self.eos: int = backend.eos_token_id
        self.end_tokens = frozenset([self.eos])
        added = backend.added_tokens_decoder
        self._specials = {i for i, token in added.items() if token.special} - {backend.unk_token_id}
        self.encoder = Encoder(backend, self._specials, self.prefix)
        spelled = {token.content for token in added.values()}
        self._thinking_marks = [marks for marks in THINKING_MARKS if marks[0] in spelled]
        ends = "".join(chain(*self._thinking_marks))
        self._hidden = {index for index in self._specials if added[index].content not in ends}

    def ending_at(self, tokens: Iterable[int]) -> Self:
        """For a model that also ends its replies with these."""
        changed = copy.copy(self)
        changed.end_tokens = self.end_tokens.union(tokens)
        return changed

    @classmethod
    def load(
        cls, name: str | Path, revision: str | None = None, add_bos: bool | None = False
    ) -> Self:
        from transformers import AutoTokenizer

        try:
            backend = AutoTokenizer.from_pretrained(
                name, revision=revision, trust_remote_code=False
            )
        except (OSError, ValueError) as error:
            raise UsageError(
                f"cannot load the tokenizer {name} ({first_line(error)}); give a hub name "
                "or a folder, or run `ablate data` on a machine that reaches the hub"
            ) from error
        return cls(backend, add_bos)

    @classmethod
    def from_folder(cls, folder: Path) -> Self:
        """What `save` wrote."""
        from transformers import AutoTokenizer

        with reading(folder):
            backend = AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
            return cls(backend, read_record(folder / _RULES_FILE)["add_bos"])

    def save(self, folder: Path) -> None:
        self.backend.save_pretrained(folder)
        write_record(folder / _RULES_FILE, {"add_bos": bool(self.prefix)})

    def save_for_transformers(self, folder: Path) -> None:
        """Loaded by others, it then adds the special tokens that training did, and no more."""
        from tokenizers.processors import TemplateProcessing

        backend = copy.deepcopy(self.backend)
        backend.init_kwargs.pop("auto_map", None)  # Others may trust the code that it names.
        if backend("a")["input_ids"] != self.prefix + self.encode(["a"])[0]:
            special = [(backend.bos_token, token) for token in self.prefix]
            template = [*(name for name, _ in special), "$A"]
            backend.backend_tokenizer.post_processor = TemplateProcessing(
                template, special_tokens=special
            )
        backend.save_pretrained(folder)

    @classmethod
    def of_bytes(cls, words: Sequence[str] = ()) -> Self:
        """One token for each byte and each of `words`. It needs no download."""
        import tokenizers
        from transformers import PreTrainedTokenizerFast

        byte_level = tokenizers.pre_tokenizers.ByteLevel
        vocabulary = {symbol: index for index, symbol in enumerate(sorted(byte_level.alphabet()))}
        core = tokenizers.Tokenizer(tokenizers.models.BPE(vocabulary, merges=[]))
        core.pre_tokenizer = byte_level(add_prefix_space=False, use_regex=False)
        core.decoder = tokenizers.decoders.ByteLevel()
        core.add_tokens(list(words))
        return cls(PreTrainedTokenizerFast(tokenizer_object=core, eos_token="<eos>"))

    def __len__(self) -> int:
        return len(self.backend)

    @property
    def reach(self) -> int:
        """The embeddings that any text needs. Special tokens past them are never used."""
        used = set(self.backend.get_vocab().values()) - self._specials
        return 1 + max([*used, self.eos, *self.prefix])

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        return self.encoder.encode(texts)

    def encode_with_specials(self, texts: Sequence[str]) -> list[list[int]]:
        """For text in which a template has put special tokens on purpose."""
        options = {"add_special_tokens": False, "split_special_tokens": False, "verbose": False}
        return self.backend(list(texts), **options)["input_ids"]

    def encode_chat(self, texts: Sequence[str]) -> list[list[int]]:
        return self._chat.encode(texts)

    @property
    def chat_template(self) -> str | None:
        return self.backend.chat_template and answering_template(self.backend)

    @cached_property
    def _chat(self) -> Chat:
        require(self.backend.chat_template, "the tokenizer has no chat template; drop eval.chat")
        return Chat(self.backend, self.encode, self.encode_with_specials)

    def offsets(self, texts: Sequence[str]) -> list[list[tuple[int, int]]]:
        return self.encoder.offsets(texts)

    def decode(self, tokens: Sequence[int]) -> str:
        return self.backend.decode(list(tokens), clean_up_tokenization_spaces=False)

    def answer(self, reply: Sequence[int]) -> str | None:
        """Its text without special tokens and thoughts. None if it is still thinking."""
        text = self.decode([token for token in reply if token not in self._hidden])
        return without_thoughts(text, self._thinking_marks)
