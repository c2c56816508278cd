"""The architecture as plain data. Imports without torch."""

import math
from dataclasses import dataclass, field, replace
from fractions import Fraction
from functools import cached_property
from typing import Annotated, Any, Literal, Self

from ablate_base.errors import require, require_positive
from ablate_base.spelling import CHOICE, OPTIONAL, Length, Share

MAX_LAYERS = 1024


@dataclass(frozen=True)
class Rope:
    theta: float = 500_000.0
    scaling: Annotated[Literal["none", "linear", "yarn", "llama3"], CHOICE] = "none"
    factor: float = 1.0
    original_length: Length | None = None

    def __post_init__(self) -> None:
        require(self.theta > 1, f"theta must be above 1, not {self.theta}")
        require(self.factor >= 1, f"factor must be 1 or more, not {self.factor}")
        require(
            self.scaling != "none" or self.factor == 1,
            "factor has no effect without scaling; set scaling to linear or yarn",
        )
        require(
            self.scaling not in ("yarn", "llama3") or self.original_length,
            f"{self.scaling} scaling needs original_length, the length before extension",
        )

    @property
    def gain(self) -> float:
        """YaRN sharpens attention by scaling queries and keys alike."""
        return 1 + 0.1 * math.log(self.factor) if self.scaling == "yarn" else 1.0


@dataclass(frozen=True)
class LayerSpec:
    """What differs between layers. `window` counts the query; None is global attention."""

    window: int | None
    rope: Rope


@dataclass(frozen=True)
class ModelConfig:
    vocab_size: int = 576
    width: int = 64
    layers: int = 4
    heads: int = 4
    head_dim: int = 16
    kv_heads: int = 4
    mlp_width: int = 176
    window_ratio: Share = 0.0
    window: Length = 4096
    windowed_layers: tuple[int, ...] | None = None
    """Indices of the windowed layers, for patterns that no ratio gives."""
    qk_norm: Annotated[Literal["none", "layerwise", "headwise"], CHOICE] = "none"
    norm_order: Annotated[Literal["pre", "post"], CHOICE] = "pre"
    norm_eps: float = 1e-6
    tie_embeddings: bool = False
    rope: Rope = field(default_factory=Rope)
    local_rope: Rope | None = None
    """RoPE of the windowed layers, where it differs from `rope`."""
    latent_rank: Annotated[int | None, OPTIONAL] = None
    """Width of the KV latent. Setting it turns on multi-head latent attention."""
    latent_rope_dim: int | None = None
    """Width of the RoPE key that latent heads share. By default half of `head_dim`."""
    latent_query_rank: Annotated[int | None, OPTIONAL] = None

    def __post_init__(self) -> None:
        require_positive(
            self, "vocab_size", "width", "layers", "heads", "head_dim", "kv_heads", "mlp_width"
        )
        require_positive(self, "window", "norm_eps")
        require(self.layers <= MAX_LAYERS, f"layers is limited to {MAX_LAYERS}")
        require(self.head_dim % 2 == 0, f"RoPE needs an even head_dim, not {self.head_dim}")
        require(
            self.heads % self.kv_heads == 0,
            f"kv_heads ({self.kv_heads}) must divide heads ({self.heads})",
        )
        self._check_windows()
        if self.latent_rank is not None:
            self._check_latent()

    def _check_latent(self) -> None:
        require_positive(self, "latent_rank", "latent_rope_dim", "latent_query_rank")
        require(
            self.rope_dim % 2 == 0 and (self.latent_rank or 0) % 2 == 0,
            "latent_rank and latent_rope_dim must be even",
        )
        require(
            self.kv_heads == self.heads and self.qk_norm == "none",
            "latent attention has its own norm and no KV heads to share; with latent_rank, keep "
            "kv_heads equal to heads and qk_norm at none, or exclude the cell",
        )

    @property
    def rope_dim(self) -> int:
        return (self.latent_rope_dim or self.head_dim // 2) if self.latent_rank else self.head_dim

    @property
    def key_dim(self) -> int:
        """Width of the queries and keys that the kernel sees."""
        return self.head_dim + self.rope_dim if self.latent_rank else self.head_dim

    @property
    def memory_shape(self) -> tuple[int, int, int]:
        """What a layer caches of a token: how many tensors, and the heads and width of each."""
        if self.latent_rank:
            return 1, 1, self.latent_rank + self.rope_dim
        return 2, self.kv_heads, self.head_dim

    def _check_windows(self) -> None:
        require(
            0 <= self.window_ratio <= 1,
            f"window_ratio is the share of windowed layers, from 0 to 1, not {self.window_ratio:g};"
            " write 0.75 or a quoted '3:1' (unquoted in a Hydra group file, 3:1 reads as 181)",
        )
        if self.windowed_layers is not None:
            require(not self.window_ratio, "set window_ratio or windowed_layers, not both")
            require(
                set(self.windowed_layers) <= set(range(self.layers)),
                f"windowed_layers must lie between 0 and {self.layers - 1}",
            )
        require(
            not self.window_ratio or any(spec.window for spec in self.layer_specs),
            f"window_ratio {self.window_ratio:g} windows none of {self.layers} layers; "
            "raise the ratio or add layers",
        )

    @cached_property
    def layer_specs(self) -> tuple[LayerSpec, ...]:
        windowed = self.windowed_layers or _windowed_by_ratio(self.window_ratio, self.layers)
        local = LayerSpec(self.window, self.local_rope or self.rope)
        return tuple(
            local if layer in windowed else LayerSpec(None, self.rope)
            for layer in range(self.layers)
        )

    @property
    def window_pattern(self) -> str:
        """One letter a layer: S for sliding, F for full."""
        return "".join("S" if spec.window else "F" for spec in self.layer_specs)

    def effective(self, length: int | None = None) -> Self:
        """The one spelling of all configs that compute the same function within `length` tokens.

        Stage keys are made from it, so a window that hides nothing shares a key with no window.
        """
        windowed = tuple(i for i, spec in enumerate(self.layer_specs) if spec.window)
        rope, local_rope = self.rope, self.local_rope
        if len(windowed) == self.layers:
            rope = local_rope or rope
        if not windowed or local_rope == rope:
            local_rope = None
        is_inert = length is not None and self.window >= length
        keeps_window = bool(windowed) and not (is_inert and local_rope is None)
        return replace(
            self,
            window_ratio=0.0,
            windowed_layers=windowed if keeps_window else None,
            window=self.window if keeps_window else 1,
            rope=rope,
            local_rope=local_rope,
            latent_rope_dim=self.rope_dim if self.latent_rank else None,
            latent_query_rank=self.latent_query_rank if self.latent_rank else None,
        )

    @classmethod
    def from_dict(cls, values: dict[str, Any]) -> Self:
        """The inverse of `dataclasses.asdict`, after a trip through JSON."""
        nested = {"rope": Rope, "local_rope": Rope}
        built = {name: kind(**values[name]) for name, kind in nested.items() if values.get(name)}
        if values.get("windowed_layers") is not None:
            built["windowed_layers"] = tuple(values["windowed_layers"])  # type: ignore[assignment]
        return cls(**{**values, **built})


def _windowed_by_ratio(ratio: float, layers: int) -> tuple[int, ...]:
    """Spread the global layers evenly, each after its local ones; the last layer is global."""
    if ratio == 1:
        return tuple(range(layers))
    global_share = 1 - Fraction(ratio).limit_denominator(64)
    return tuple(
        layer
        for layer in range(layers - 1)
        if int((layer + 1) * global_share) == int(layer * global_share)
    )
