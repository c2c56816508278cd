"""Where text comes from, how it is tokenised, and how sources are mixed."""

from dataclasses import dataclass
from typing import Annotated, Any, Literal

from ablate_base.errors import require, require_positive
from ablate_base.spelling import Count, Length, Share, Spelled, parse_list

Paths = Annotated[tuple[str, ...], Spelled(parse_list)]
Format = Literal["text", "jsonl", "parquet", "arrow", "tokens", "megatron"]
TokenType = Literal["uint8", "uint16", "uint32", "uint64", "int16", "int32", "int64"]
MAX_JOBS = 1000


def _lowered(value: Any) -> Any:
    return value.strip().lower() if isinstance(value, str) else value


def _unescaped(value: Any) -> Any:
    """Single quotes in YAML and in a shell leave a backslash and an n."""
    if not isinstance(value, str):
        return value
    return (
        value.replace("\\n", "\n").replace("\\t", "\t").replace("\\r", "\r").replace("\r\n", "\n")
    )


@dataclass(frozen=True)
class TokenizerConfig:
    name: str = "toy"
    """`toy` (bytes and the toy corpus's words), a hub name or a folder."""
    revision: str | None = None
    add_bos: bool | None = False
    """Start every document, and so every prompt, with BOS. None follows the tokenizer."""


@dataclass(frozen=True)
class HubData:
    name: str
    subset: str | None = None
    split: str = "train"
    revision: str | None = None
    data_files: Paths = ()
    streaming: bool = True


@dataclass(frozen=True)
class ToyData:
    documents: Count
    length: Length

    def __post_init__(self) -> None:
        require_positive(self, "documents")
        require(self.length >= 32, "toy documents need a length of at least 32")


@dataclass(frozen=True)
class Source:
    files: Paths = ()
    """Files, folders or glob patterns."""
    hub: HubData | None = None
    toy: ToyData | None = None
    format: Annotated[Format | None, Spelled(_lowered)] = None
    """Of all its files. By default each one's suffix says."""
    dtype: Annotated[TokenType | None, Spelled(_lowered)] = None
    """Of a token file that does not say it."""
    eos: int | None = None
    """The id that ends a document in token files, and is added to a row of ids that lacks it."""
    text_field: str = "text"
    """It holds a document's text, or its token ids."""
    loss_field: str | None = None
    """A field of [start, end) character spans. Only tokens that overlap them are trained on."""
    separator: Annotated[str | None, Spelled(_unescaped)] = None
    """Splits a text file into documents. Without it, a file is one document."""
    min_characters: Count | None = None
    """Skips shorter documents before tokenising them."""
    max_tokens: Count | None = None
    """The size of a fixed random sample."""
    validation_share: Share = 0.01
    jobs: int | None = None
    """Slurm jobs that share the tokenising. By default its size says."""

    def __post_init__(self) -> None:
        origins = [self.files, self.hub, self.toy]
        require(sum(map(bool, origins)) == 1, "a source needs exactly one of files, hub and toy")
        require(0 <= self.validation_share <= 0.5, "validation_share must lie between 0 and 0.5")
        require_positive(self, "max_tokens", "jobs")
        require((self.jobs or 0) <= MAX_JOBS, f"jobs is limited to {MAX_JOBS}")
        require(self.files or not self.format, "`format` is for `files`; drop it")


@dataclass(frozen=True)
class Ingredient:
    """One part of a mixture. Weights are shares of tokens; length bounds are inclusive."""

    source: str
    weight: Share = 1.0
    min_length: Length | None = None
    max_length: Length | None = None

    def __post_init__(self) -> None:
        require(self.weight >= 0, f"weight must be 0 or more, not {self.weight}")
        require(
            self.max_length is None or (self.min_length or 0) <= self.max_length,
            "min_length is above max_length",
        )

    @property
    def label(self) -> str:
        if not self.min_length and not self.max_length:
            return self.source
        return f"{self.source}[{self.min_length or ''}:{self.max_length or ''}]"


def _parse_ingredients(value: Any) -> Any:
    return [{"source": part} if isinstance(part, str) else part for part in parse_list(value)]


# A list and not a mapping: Hydra merges mappings, which would mix a study's data with the preset's.
Ingredients = Annotated[tuple[Ingredient, ...], Spelled(_parse_ingredients)]
