"""Translate between our architecture and the transformers classes that express it exactly."""

import re
from dataclasses import dataclass, replace
from typing import Any

from ablate.model.config import ModelConfig, Rope


class InexpressibleError(Exception):
    """One side has a feature that the other lacks. Nothing is ever dropped to make it fit."""


@dataclass(frozen=True)
class Family:
    qk_norm: str
    norm_order: str
    has_windows: bool
    has_rope_per_layer_type: bool = False
    has_latent: bool = False


# Keyed by transformers' `model_type`. Export takes the first that fits.
FAMILIES = {
    "llama": Family("none", "pre", has_windows=False),
    "ministral": Family("none", "pre", has_windows=True),
    "qwen3": Family("headwise", "pre", has_windows=True),
    "olmo3": Family("layerwise", "post", has_windows=True, has_rope_per_layer_type=True),
    "mistral": Family("none", "pre", has_windows=False),
    "olmo2": Family("layerwise", "post", has_windows=False),
    "deepseek_v3": Family("none", "pre", has_windows=False, has_latent=True),
}
OWN_MODEL_TYPE = "longablate"

_FIELDS = {
    "vocab_size": "vocab_size",
    "width": "hidden_size",
    "layers": "num_hidden_layers",
    "heads": "num_attention_heads",
    "kv_heads": "num_key_value_heads",
    "mlp_width": "intermediate_size",
    "norm_eps": "rms_norm_eps",
    "tie_embeddings": "tie_word_embeddings",
}
_LATENT_FIELDS = {
    "head_dim": "qk_nope_head_dim",
    "latent_rank": "kv_lora_rank",
    "latent_rope_dim": "qk_rope_head_dim",
    "latent_query_rank": "q_lora_rank",
}
_WEIGHTS = {
    "embedding": "model.embed_tokens",
    "final_norm": "model.norm",
    "head": "lm_head",
    "attention.query": "self_attn.q_proj",
    "attention.key": "self_attn.k_proj",
    "attention.value": "self_attn.v_proj",
    "attention.output": "self_attn.o_proj",
    "attention.query_norm": "self_attn.q_norm",
    "attention.key_norm": "self_attn.k_norm",
    "attention.query_down": "self_attn.q_a_proj",
    "attention.query_latent_norm": "self_attn.q_a_layernorm",
    "attention.latent_down": "self_attn.kv_a_proj_with_mqa",
    "attention.latent_norm": "self_attn.kv_a_layernorm",
    "attention.latent_up": "self_attn.kv_b_proj",
    "mlp.gate": "mlp.gate_proj",
    "mlp.up": "mlp.up_proj",
    "mlp.down": "mlp.down_proj",
}
_BLOCK_NORMS = {
    "pre": {"attention_norm": "input_layernorm", "mlp_norm": "post_attention_layernorm"},
    "post": {
        "attention_norm": "post_attention_layernorm",
        "mlp_norm": "post_feedforward_layernorm",
    },
}
# Options that our decoder has only at these values.
_FIXED_OPTIONS = {
    "hidden_act": "silu",
    "attention_bias": False,
    "mlp_bias": False,
    "quantization_config": None,
    "auto_map": None,
    "rope_interleave": False,
}
_FIXED_ROPE_OPTIONS: dict[str, dict[str, Any]] = {
    "yarn": {"beta_fast": 32, "beta_slow": 1, "truncate": True},
    "llama3": {"low_freq_factor": 1.0, "high_freq_factor": 4.0},
}
_SLIDING, _FULL = "sliding_attention", "full_attention"


def transformers_weight_name(name: str, config: ModelConfig) -> str:
    match = re.fullmatch(r"(?:blocks\.(\d+)\.)?(.+)\.weight", name)
    assert match is not None
    layer, module = match.groups()
    renamed = (_WEIGHTS | _BLOCK_NORMS[config.norm_order])[module]
    if module == "attention.query" and config.latent_rank and config.latent_query_rank:
        renamed = "self_attn.q_b_proj"
    return f"model.layers.{layer}.{renamed}.weight" if layer else f"{renamed}.weight"


def to_transformers_config(config: ModelConfig) -> dict[str, Any]:
    """Keywords for `AutoConfig.for_model`. A class fits if they read back as the same model, so
    none can drop an axis that it has never heard of."""
    local_rope = config.local_rope and _plain(config.local_rope)
    config = replace(config, rope=_plain(config.rope), local_rope=local_rope).effective()
    for model_type in FAMILIES:
        if from_transformers_config(options := _options(config, model_type)) == config:
            return options
    raise InexpressibleError("no transformers class has this architecture")


def _plain(rope: Rope) -> Rope:
    return replace(rope, original_length=None) if rope.scaling in ("none", "linear") else rope


def _options(config: ModelConfig, model_type: str) -> dict[str, Any]:
    family = FAMILIES[model_type]
    options = {theirs: getattr(config, ours) for ours, theirs in _FIELDS.items()}
    options |= {"model_type": model_type, "head_dim": config.head_dim, "pad_token_id": None}
    options["rope_parameters"] = _rope_to_transformers(config.rope)
    if family.has_rope_per_layer_type:
        local = _rope_to_transformers(config.local_rope or config.rope)
        options["rope_parameters"] = {_FULL: options["rope_parameters"], _SLIDING: local}
    if family.has_windows:
        options["layer_types"] = [_SLIDING if s.window else _FULL for s in config.layer_specs]
    if config.windowed_layers:
        options["sliding_window"] = config.window
    if family.has_latent:
        options |= {theirs: getattr(config, ours) for ours, theirs in _LATENT_FIELDS.items()}
        options |= {"head_dim": config.rope_dim, "v_head_dim": config.head_dim}
        options |= {"first_k_dense_replace": config.layers, "rope_interleave": False}
    if model_type == "qwen3":
        options["use_sliding_window"] = bool(config.windowed_layers)
    return options


def from_transformers_config(options: dict[str, Any]) -> ModelConfig:
    """`options` is `AutoConfig.to_dict()`, in which transformers has filled in the defaults."""
    model_type = options["model_type"]
    if model_type == OWN_MODEL_TYPE:
        return ModelConfig.from_dict(options["architecture"])
    if model_type not in FAMILIES:
        raise InexpressibleError(f"our decoder does not express {model_type} models")
    for name, value in _FIXED_OPTIONS.items():
        if options.get(name, value) != value:
            raise InexpressibleError(f"our decoder does not express {name}={options[name]}")
    family = FAMILIES[model_type]
    ropes = options["rope_parameters"]
    if not family.has_rope_per_layer_type:
        ropes = {_FULL: ropes, _SLIDING: ropes}
    windowed = _windowed_layers(options, family)
    sizes = {ours: options[theirs] for ours, theirs in _FIELDS.items()}
    sizes["head_dim"] = options.get("head_dim") or sizes["width"] // sizes["heads"]
    if family.has_latent:
        sizes |= {ours: options[theirs] for ours, theirs in _LATENT_FIELDS.items()}
        if options["first_k_dense_replace"] < sizes["layers"]:
            raise InexpressibleError("our decoder does not express mixtures of experts")
        if options["v_head_dim"] != sizes["head_dim"]:
            raise InexpressibleError(
                "our decoder does not express values wider or narrower than keys"
            )
    return ModelConfig(
        **sizes,
        windowed_layers=windowed or None,
        window=options["sliding_window"] if windowed else 1,
        qk_norm=family.qk_norm,  # type: ignore[arg-type]
        norm_order=family.norm_order,  # type: ignore[arg-type]
        rope=_rope_from_transformers(ropes[_FULL]),
        local_rope=_rope_from_transformers(ropes[_SLIDING]),
    ).effective()


def _windowed_layers(options: dict[str, Any], family: Family) -> tuple[int, ...]:
    if not options.get("sliding_window"):
        return ()
    if options["model_type"] == "mistral":  # With layer_types, transformers makes it ministral.
        return tuple(range(options["num_hidden_layers"]))
    kinds = options["layer_types"] if family.has_windows else []
    return tuple(layer for layer, kind in enumerate(kinds) if kind == _SLIDING)


def _rope_to_transformers(rope: Rope) -> dict[str, Any]:
    if rope.scaling == "none":
        return {"rope_type": "default", "rope_theta": rope.theta}
    options: dict[str, Any] = {"rope_type": rope.scaling, "rope_theta": rope.theta}
    options["factor"] = float(rope.factor)
    if rope.scaling != "linear":
        options["original_max_position_embeddings"] = rope.original_length
    return options | _FIXED_ROPE_OPTIONS.get(rope.scaling, {})


def _rope_from_transformers(options: dict[str, Any]) -> Rope:
    scaling = options["rope_type"].replace("default", "none")
    if scaling not in ("none", "linear", "yarn", "llama3"):
        raise InexpressibleError(f"our decoder does not express {scaling} RoPE")
    rope = Rope(
        theta=float(options["rope_theta"]),
        scaling=scaling,
        factor=float(options.get("factor") or 1) if scaling != "none" else 1.0,
        original_length=options.get("original_max_position_embeddings"),
    )
    understood = _rope_to_transformers(rope) | {"type": options["rope_type"]}
    understood["partial_rotary_factor"] = 1.0
    if scaling == "yarn":
        understood["attention_factor"] = rope.gain
    for name, value in options.items():
        expected = understood.get(name)
        is_close = isinstance(expected, float) and abs(expected - (value or 0)) < 1e-6
        if value != expected and not is_close:
            raise InexpressibleError(f"our decoder does not express RoPE with {name}={value}")
    return rope
