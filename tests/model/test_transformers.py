import json

import pytest
import torch
from transformers import AutoConfig, AutoModelForCausalLM

from ablate.model.attention.blockwise import blockwise_attention
from ablate.model.config import ModelConfig, Rope
from ablate.model.families import (
    InexpressibleError,
    from_transformers_config,
    to_transformers_config,
)
from ablate.model.weights import from_transformers, to_transformers
from tests.reference import lively_model, logits, random_tokens

WINDOWS = {"window_ratio": 0.75, "window": 8}
YARN = Rope(10_000, "yarn", factor=4, original_length=64)
OLMO = {"qk_norm": "layerwise", "norm_order": "post", **WINDOWS}
SMALL = {
    "vocab_size": 576,
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 4,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 16,
    "initializer_range": 0.15,
}


def assert_same_logits(ours, theirs):
    tokens = random_tokens(100)
    with torch.no_grad():
        actual = logits(ours, tokens, kernel=blockwise_attention)
        torch.testing.assert_close(actual, theirs(tokens[None]).logits[0], atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    ("model_type", "settings"),
    [
        ("llama", {}),
        ("llama", {"kv_heads": 1, "tie_embeddings": True, "rope": Rope(1e4, "linear", 4)}),
        ("llama", {"rope": YARN}),
        ("llama", {"rope": Rope(1e4, "llama3", 8, 64)}),
        ("ministral", {"kv_heads": 2, **WINDOWS}),
        ("qwen3", {"qk_norm": "headwise", "head_dim": 32}),
        ("qwen3", {"qk_norm": "headwise", "kv_heads": 2, **WINDOWS}),
        ("deepseek_v3", {"latent_rank": 24}),
        ("deepseek_v3", {"latent_rank": 8, "latent_query_rank": 20, "rope": YARN, "norm_eps": 0.1}),
        ("olmo3", {**OLMO, "kv_heads": 2, "rope": Rope(8e6)}),
        ("olmo3", {**OLMO, "rope": YARN, "local_rope": Rope(10_000)}),
    ],
)
def test_our_weights_give_the_same_logits_in_transformers(model_type, settings):
    ours = lively_model(ModelConfig(**settings))
    theirs = to_transformers(ours)
    assert theirs.config.model_type == model_type
    assert_same_logits(ours, theirs)
    assert from_transformers(theirs).config == ours.config.effective()


@pytest.mark.parametrize(
    ("model_type", "options"),
    [
        ("llama", {"rope_theta": 500_000}),
        ("mistral", {"sliding_window": 8}),
        ("ministral", {"sliding_window": 8}),
        ("qwen3", {"sliding_window": 8, "use_sliding_window": True, "max_window_layers": 2}),
        ("qwen3", {"sliding_window": 8}),
        ("olmo2", {}),
        ("olmo3", {"sliding_window": 8}),
    ],
)
def test_their_weights_give_the_same_logits_in_our_decoder(model_type, options):
    torch.manual_seed(0)
    config = AutoConfig.for_model(model_type, **SMALL, **options)
    theirs = AutoModelForCausalLM.from_config(config).eval()
    assert_same_logits(from_transformers(theirs), theirs)


@pytest.mark.parametrize(
    "options",
    [
        {"attention_bias": True},
        {"hidden_act": "gelu"},
        {"rope_parameters": {"rope_type": "dynamic", "rope_theta": 1e4, "factor": 2.0}},
        {"rope_parameters": {"rope_type": "yarn", "factor": 2.0, "beta_fast": 8}},
    ],
)
def test_a_feature_we_lack_is_never_dropped(options):
    with pytest.raises(InexpressibleError):
        from_transformers_config(AutoConfig.for_model("llama", **SMALL, **options).to_dict())


@pytest.mark.parametrize(
    "rope", [{"rope_theta": 500_000}, {"rope_parameters": {"rope_theta": 500_000}}]
)
def test_a_checkpoints_theta_is_read_in_either_layout(tmp_path, rope):
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "llama", **SMALL, **rope}))
    config = from_transformers_config(AutoConfig.from_pretrained(tmp_path).to_dict())
    assert config.rope == Rope(500_000)


@pytest.mark.parametrize("longest", [8192, 32768, 131072])
def test_a_yarn_factor_holds_whatever_the_maximum_length(longest):
    rope = {"rope_type": "yarn", "factor": 8.0, "original_max_position_embeddings": 8192}
    options = {"rope_parameters": rope | {"rope_theta": 1e4}, "max_position_embeddings": longest}
    config = from_transformers_config(AutoConfig.for_model("llama", **SMALL, **options).to_dict())
    assert config.rope == Rope(1e4, "yarn", 8, 8192)


def test_an_unused_rope_setting_does_not_cost_the_stock_class():
    assert (
        to_transformers_config(ModelConfig(rope=Rope(original_length=64)))["model_type"] == "llama"
    )


def test_a_feature_they_lack_is_never_dropped():
    with pytest.raises(InexpressibleError):
        to_transformers(lively_model(ModelConfig(qk_norm="layerwise", norm_order="pre")))
