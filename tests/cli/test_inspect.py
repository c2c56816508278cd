import json
import subprocess
import sys

import pytest
import torch
from transformers import AutoConfig, AutoModelForCausalLM


def sizes(model_type, layers, width, heads, kv_heads, **more):
    names = ("num_hidden_layers", "hidden_size", "num_attention_heads", "num_key_value_heads")
    return {
        "model_type": model_type,
        **dict(zip(names, (layers, width, heads, kv_heads), strict=True)),
        **more,
    }


@pytest.fixture
def inspect(ablate):
    def facts(config, *options, code=0):
        (ablate.folder / "config.json").write_text(json.dumps(config))
        reply = ablate("inspect", "config.json", *options, "--json", code=code)
        return reply.err if code else reply.json

    return facts


@pytest.mark.parametrize(
    ("config", "cache", "parameters"),
    [
        (
            sizes("llama", 32, 4096, 32, 8, intermediate_size=14336, vocab_size=128256),
            131_072,
            8.03e9,
        ),
        (
            sizes(
                "qwen2",
                80,
                8192,
                64,
                8,
                intermediate_size=29568,
                vocab_size=152064,
                sliding_window=131072,
                use_sliding_window=False,
            ),
            327_680,
            72.7e9,
        ),
        (
            sizes("llama", 126, 16384, 128, 8, intermediate_size=53248, vocab_size=128256),
            516_096,
            405.9e9,
        ),
        (
            sizes("deepseek_v3", 61, 7168, 128, 128, auto_map={"AutoConfig": "theirs.Config"}),
            70_272,
            671e9,
        ),
    ],
)
def test_published_cache_sizes_and_parameter_counts(inspect, config, cache, parameters):
    facts = inspect(config, "--tokens", "1")
    assert facts["kv_cache_bytes"] == cache
    assert facts["parameters"] == pytest.approx(parameters, rel=0.001)
    assert (
        inspect(config, "--tokens", "1k", "--batch", "3", "--dtype", "fp32")["kv_cache_bytes"]
        == 1024 * 3 * 2 * cache
    )


@pytest.mark.parametrize(
    "config",
    [
        sizes("mixtral", 2, 32, 4, 2, intermediate_size=16, num_local_experts=2),
        sizes("gemma2", 4, 32, 4, 1, head_dim=16, intermediate_size=16, sliding_window=8),
        sizes(
            "mistral",
            2,
            32,
            4,
            2,
            head_dim=8,
            sliding_window=8,
            layer_types=["full_attention", "sliding_attention"],
        ),
        {"model_type": "gpt2", "n_layer": 2, "n_embd": 32, "n_head": 4},
        {
            "model_type": "falcon",
            "num_hidden_layers": 2,
            "hidden_size": 32,
            "num_attention_heads": 4,
        },
    ],
    ids=lambda config: config["model_type"],
)
def test_the_cache_of_other_families_is_what_transformers_stores(inspect, config):
    config = config | {"vocab_size": 64}
    model = AutoModelForCausalLM.from_config(AutoConfig.for_model(**config))
    cache = model(torch.arange(20)[None], use_cache=True).cache
    # Between steps, transformers keeps a window's keys but for the next query's own.
    stored = sum(
        2 * layer.keys[:, :, 0].nbytes * (layer.keys.shape[2] + layer.is_sliding)
        for layer in cache.layers
    )
    facts = inspect(config, "--tokens", "20", "--dtype", "fp32")
    assert (facts["kv_cache_bytes"], facts["parameters"]) == (stored, model.num_parameters())


def test_recurrent_state_counts_and_does_not_grow(inspect):
    state = {"linear_num_key_heads": 2, "linear_num_value_heads": 2, "linear_conv_kernel_dim": 4}
    state |= {"linear_key_head_dim": 8, "linear_value_head_dim": 8}
    config = sizes("qwen3_5_text", 4, 32, 4, 2, head_dim=16, vocab_size=64, **state)
    model = AutoModelForCausalLM.from_config(AutoConfig.for_model(**config), dtype=torch.bfloat16)
    *recurrent, full = model(torch.arange(20)[None], use_cache=True).cache.layers
    held = sum(each.conv_states[0].nbytes + each.recurrent_states[0].nbytes for each in recurrent)
    short, long = (inspect(config, "--tokens", tokens) for tokens in ("20", "40"))
    assert short["state_bytes"] == long["state_bytes"] == held > 0
    assert short["kv_cache_bytes"] == held + full.keys.nbytes + full.values.nbytes
    assert long["kv_cache_bytes"] == held + 4 * full.keys.nbytes


def test_heads_may_differ_by_layer_inside_a_nested_config(inspect):
    text = sizes("gemma4_text", 6, 64, 4, 4, head_dim=16, sliding_window=8, num_kv_shared_layers=0)
    text |= {"num_global_key_value_heads": 1, "global_head_dim": 32, "attention_k_eq_v": True}
    facts = inspect({"model_type": "gemma4", "text_config": text}, "--tokens", "100")
    assert facts["kv_cache_bytes"] == (100 * 1 * 32 + 5 * 8 * 4 * 16) * 2 * 2


def test_an_unknown_type_is_refused_and_a_preset_takes_overrides(ablate, inspect):
    assert "unheard_of" in inspect(sizes("unheard_of", 2, 64, 4, 1), code=2)
    facts = ablate("inspect", "7b", "model.kv_heads=8", "model.window_ratio=3:1", "--json").json
    assert facts["kv_cache_bytes"] == 4096 * (8 * 32_768 + 24 * 4096)


def test_help_and_plan_import_no_heavy_library():
    code = """import atexit, sys
atexit.register(lambda: print({"torch", "transformers", "pandas", "wandb"} & set(sys.modules)))
from ablate.cli.main import main
main()"""
    for arguments in (["--help"], ["plan", "kv_window_qknorm"]):
        assert subprocess.check_output([sys.executable, "-c", code, *arguments]).endswith(
            b"set()\n"
        )


def test_help_needs_no_library():
    for command in ("", "run", "report"):
        arguments = [sys.executable, "-S", "-m", "ablate", *command.split(), "--help"]
        assert b"usage: ablate" in subprocess.check_output(arguments)
