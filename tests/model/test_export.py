import json
import subprocess
import sys
from dataclasses import replace
from itertools import product

import pytest
import torch
from transformers import AutoModelForCausalLM

from ablate.model import export
from ablate.model.config import ModelConfig, Rope
from ablate.model.families import from_transformers_config
from tests.reference import lively_model, logits, random_tokens

BASE = ModelConfig(layers=2, width=32, mlp_width=48, head_dim=8, window=8, rope=Rope(1e4))
HEADS = [
    *(
        {"kv_heads": kv, "qk_norm": norm}
        for kv in (4, 2, 1)
        for norm in ("none", "layerwise", "headwise")
    ),
    {"latent_rank": 8},
    {"latent_rank": 8, "latent_query_rank": 12},
]
YARN = Rope(1e4, "yarn", 4, 16)
ROPES = [
    {},
    {"rope": YARN},
    {"rope": Rope(1e4, "linear", 4)},
    {"rope": YARN, "local_rope": Rope(1e4)},
]
OWN = replace(BASE, kv_heads=2, norm_order="post", window_ratio=0.5)


def exported(config, folder):
    model = lively_model(config)
    folder.mkdir(exist_ok=True)
    name, _ = export.export_model(model, folder)
    return model, name, AutoModelForCausalLM.from_pretrained(folder)


@pytest.mark.parametrize("heads", HEADS, ids=str)
@torch.no_grad()
def test_every_combination_of_the_axes_survives_export_and_reload(heads, tmp_path):
    tokens = random_tokens(40)
    axes = product(("pre", "post"), (0, 0.5, 1), (False, True), ROPES)
    for index, (order, ratio, is_tied, rope) in enumerate(axes):
        config = replace(
            BASE, norm_order=order, window_ratio=ratio, tie_embeddings=is_tied, **heads, **rope
        )
        model, _, reloaded = exported(config, tmp_path / str(index))
        torch.testing.assert_close(
            reloaded(tokens[None]).logits[0], logits(model, tokens), atol=1e-4, rtol=0
        )
        assert from_transformers_config(reloaded.config.to_dict()) == config.effective()


@pytest.mark.parametrize(
    ("changes", "name"),
    [
        ({}, "Llama"),
        ({"window_ratio": 0.5}, "Ministral"),
        ({"qk_norm": "headwise", "window_ratio": 0.5}, "Qwen3"),
        ({"qk_norm": "layerwise", "norm_order": "post"}, "Olmo3"),
        ({"latent_rank": 8}, "DeepseekV3"),
        ({"latent_rank": 8, "window_ratio": 0.5}, "Longablate"),
    ],
)
def test_a_stock_class_is_used_wherever_one_fits(changes, name, tmp_path):
    assert exported(replace(BASE, **changes), tmp_path)[1] == f"{name}ForCausalLM"


def test_an_export_that_loses_its_window_is_caught(tmp_path, monkeypatch):
    convert = export.to_transformers

    def forgetful(model):
        converted = convert(model)
        converted.config.sliding_window += 1
        return converted

    monkeypatch.setattr(export, "to_transformers", forgetful)
    with pytest.raises(RuntimeError, match="logits off by"):
        exported(replace(BASE, window_ratio=0.5), tmp_path)


@torch.no_grad()
def test_our_own_class_generates_from_a_cache_with_left_padding(tmp_path):
    model, _, reloaded = exported(OWN, tmp_path)
    prompts = random_tokens(24).view(2, 12)
    mask = torch.ones_like(prompts)
    mask[1, :7] = 0
    generated = reloaded.generate(
        prompts, attention_mask=mask, max_new_tokens=10, do_sample=False, pad_token_id=0
    )
    for row, start in zip(generated, (0, 7), strict=True):
        assert logits(model, row[start:-1])[-10:].argmax(1).tolist() == row[-10:].tolist()


@pytest.mark.slow
def test_our_own_class_loads_in_a_fresh_process_with_trust_remote_code(tmp_path):
    model, *_ = exported(OWN, tmp_path / "model")
    code = """import sys, torch, transformers
model = transformers.AutoModelForCausalLM.from_pretrained(sys.argv[1], trust_remote_code=True)
print(model(torch.arange(20)[None]).logits[0, -1, :5].tolist())"""
    output = subprocess.check_output([sys.executable, "-c", code, tmp_path / "model"])
    assert json.loads(output) == pytest.approx(
        logits(model, torch.arange(20))[-1, :5].tolist(), abs=1e-4
    )
