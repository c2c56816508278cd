"""Tiny problems that run through the same code as a stage. Imports without torch.

A problem keeps every choice that selects code, a user's own fields included, and replaces the sizes
and rates. Stored roots hold witnesses of these very problems, so they are part of the format.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from pkgutil import resolve_name
from typing import ClassVar, Self

from ablate.data.config import Ingredient
from ablate.model.config import ModelConfig, Rope
from ablate.study.store.keys import key_of
from ablate.train.config import StageConfig
from ablate_base.files import Json

Witness = dict[str, str | list[float]]
"""What a problem's code gave, by the part of the code that gave it, causes before their effects."""

_MOST_LAYERS = 8


@dataclass(frozen=True)
class Problem:
    solver: ClassVar[str]

    @cached_property
    def key(self) -> str:
        return f"{type(self).__name__}-{key_of(self)}"

    @property
    def features(self) -> Json:
        """What decides which of the released code's problems stand for this one."""
        return vars(replace(self))

    def solve(self) -> Witness:
        return resolve_name(f"ablate.study.identity.{self.solver}")(self)


@dataclass(frozen=True)
class Tokenising(Problem):
    solver = "data_witnesses:tokenising"
    is_toy: bool
    in_parts: bool = False


@dataclass(frozen=True)
class Drawing(Problem):
    solver = "data_witnesses:drawing"
    source: str
    options: Json


@dataclass(frozen=True)
class Scoring(Problem):
    solver = "data_witnesses:scoring"
    kind: str
    whole_words: bool = False


@dataclass(frozen=True)
class Replying(Problem):
    solver = "data_witnesses:replying"
    has_specials: bool = False
    """Whether the tokenizer may have special tokens beside EOS."""


@dataclass(frozen=True)
class Labelled(Problem):
    """The user's word that the code has changed where no witness reaches."""

    label: str

    def solve(self) -> Witness:
        return {"code_label": self.label}


@dataclass(frozen=True)
class Reading(Problem):
    """For work that is cheap to redo: any edit to these modules counts, and any other version."""

    solver = "sources:reading"
    modules: tuple[str, ...]
    libraries: tuple[str, ...] = ()


@dataclass(frozen=True)
class _OfModel(Problem):
    model: ModelConfig

    @property
    def features(self) -> Json:
        model = self.model
        ropes: Json = {rope.scaling: True for rope in (model.rope, model.local_rope) if rope}
        return (
            super().features
            | ropes
            | {
                "shared_kv": model.kv_heads < model.heads,
                "windows": bool(model.windowed_layers),
                "latent": bool(model.latent_rank),
                "latent_query": bool(model.latent_query_rank),
                "qk_norm": model.qk_norm,
                "norm_order": model.norm_order,
                "tie_embeddings": model.tie_embeddings,
            }
        )


@dataclass(frozen=True)
class Learning(_OfModel):
    solver = "model_witnesses:learning"
    settings: StageConfig
    is_fresh: bool

    @classmethod
    def of(cls, model: ModelConfig, settings: StageConfig, is_fresh: bool) -> Self:
        """The rates are large, so that three steps show each term of the update."""
        settings = replace(
            settings,
            length=32,
            batch_tokens=64,
            tokens=192,
            mixture=(Ingredient("a", 2), Ingredient("a", 1, 20, 60)),
            lr=0.004,
            warmup_steps=1,
            final_lr_share=0.1,
            betas=(0.9, 0.95),
            weight_decay=1.0 if settings.weight_decay else 0.0,
            clip_norm=settings.clip_norm and 0.5,
            z_loss=0.01 if settings.z_loss else 0.0,
        )
        return cls(shrunk(model), settings, is_fresh)

    @property
    def features(self) -> Json:
        return super().features | vars(self.settings)


@dataclass(frozen=True)
class Converting(_OfModel):
    solver = "model_witnesses:converting"
    method: str


@dataclass(frozen=True)
class Answering(_OfModel):
    solver = "model_witnesses:answering"
    cache_bits: int


PROBLEMS = {
    kind.__name__: kind
    for kind in (Tokenising, Drawing, Scoring, Replying, Reading, Learning, Converting, Answering)
}


def shrunk(model: ModelConfig) -> ModelConfig:
    model, pattern = model.effective(), model.window_pattern
    if len(pattern) > _MOST_LAYERS:
        pattern = pattern[: _MOST_LAYERS - 2] + "".join(sorted(set(pattern), reverse=True))
    return replace(
        model,
        vocab_size=64,
        width=24,
        layers=len(pattern),
        heads=4,
        head_dim=8,
        kv_heads=4 if model.kv_heads == model.heads else min(model.kv_heads, 2),
        mlp_width=40,
        window=6,
        windowed_layers=tuple(i for i, kind in enumerate(pattern) if kind == "S") or None,
        norm_eps=1e-3,
        rope=_shrunk_rope(model.rope, theta=100),
        local_rope=model.local_rope and _shrunk_rope(model.local_rope, theta=30),
        latent_rank=model.latent_rank and 8,
        latent_rope_dim=model.latent_rank and 4,
        latent_query_rank=model.latent_query_rank and 12,
    )


def _shrunk_rope(rope: Rope, theta: float) -> Rope:
    if rope.scaling == "none":
        return replace(rope, theta=theta, original_length=None)
    return replace(rope, theta=theta, factor=4.0, original_length=rope.original_length and 64)
