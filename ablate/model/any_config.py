"""The cache and size of transformers models that our decoder does not express."""

from types import SimpleNamespace
from typing import Any

from ablate.model.config import ModelConfig
from ablate_base.errors import require

_LOCAL, _GLOBAL = ("sliding_attention", "chunked_attention"), "full_attention"
# Signs of a cache that is more than a key and a value for each layer, head and token.
_OTHER_STATE = (
    "mamba",
    "ssm_",
    "linear_",
    "lru_",
    "conv_",
    "num_kv_shared_layers",
    "index_head_dim",
    "global_head_dim",
    "is_encoder_decoder",
    "cross_attention_layers",
)


def parsed_config(options: dict[str, Any]) -> Any:
    """With transformers' defaults if it knows the type. No code of the model's own is run."""
    from transformers import CONFIG_MAPPING, AutoConfig

    if options.get("model_type") not in CONFIG_MAPPING:
        return SimpleNamespace(**options)
    return AutoConfig.for_model(
        **{key: value for key, value in options.items() if key != "auto_map"}
    )


def cache_shape(config: Any) -> ModelConfig:
    """An architecture with the same KV cache. Its other sizes mean nothing."""
    config = config.get_text_config() if hasattr(config, "get_text_config") else config

    def field(name: str) -> Any:
        return getattr(config, name, None)

    layers, heads = field("num_hidden_layers"), field("num_attention_heads")
    kinds = field("layer_types") or [
        _LOCAL[0]
        if field("sliding_window") and field("use_sliding_window") is not False
        else _GLOBAL
    ] * (layers or 0)
    other = [
        name for name, value in vars(config).items() if value and name.startswith(_OTHER_STATE)
    ]
    other += [kind for kind in kinds if kind not in (*_LOCAL, _GLOBAL)]
    require(
        not other,
        f"the cache of a model with {next(iter(other), '')} is not plain keys and values, so it "
        "has no formula here",
    )
    require(
        isinstance(layers, int)
        and isinstance(heads, int)
        and (field("head_dim") or field("hidden_size")),
        "the config needs num_hidden_layers, num_attention_heads and hidden_size",
    )
    shape: dict[str, Any] = {"layers": layers, "heads": heads, "kv_heads": heads}
    if windowed := tuple(layer for layer, kind in enumerate(kinds) if kind in _LOCAL):
        shape |= {
            "windowed_layers": windowed,
            "window": field("sliding_window") or field("attention_chunk_size"),
        }
    if field("kv_lora_rank"):
        return ModelConfig(
            **shape, latent_rank=config.kv_lora_rank, latent_rope_dim=config.qk_rope_head_dim
        )
    is_multi_query = field("multi_query") and not field("new_decoder_architecture")
    shape["kv_heads"] = (
        1 if is_multi_query else field("num_key_value_heads") or field("num_kv_heads") or heads
    )
    return ModelConfig(**shape, head_dim=field("head_dim") or config.hidden_size // heads)


def counted_parameters(config: Any) -> int | None:
    """By building the model without memory. None if transformers has no class for it."""
    import torch
    from transformers import MODEL_FOR_CAUSAL_LM_MAPPING, AutoModelForCausalLM

    if type(config) not in MODEL_FOR_CAUSAL_LM_MAPPING:
        return None
    with torch.device("meta"):
        return AutoModelForCausalLM.from_config(config).num_parameters()
