"""A folder means what transformers takes it to mean."""

import json
import shutil

import numpy as np
import pytest
import torch
from peft import LoraConfig, get_peft_model
from safetensors.torch import load_file, save_file
from transformers import (
    AutoConfig,
    AutoModelForCausalLM,
    Gemma3Config,
    Gemma3ForConditionalGeneration,
)

from ablate.data.tokenizer import Tokenizer
from ablate.infer.fallback import TransformersEngine
from ablate.model import families
from tests.checkpoints import SIZES, ask_one_question, likelihood_by_transformers, save_checkpoint

MIXED = {
    "head_dim": 16,
    "sliding_window": 32,
    "layer_types": ["full_attention", "sliding_attention"],
}


def assert_scored_as_by_transformers(ablate, folder, engine, tokenizer=None):
    row = ask_one_question(ablate, folder)["answer_log_likelihood"]
    assert row["value"] == pytest.approx(likelihood_by_transformers(folder, tokenizer), abs=1e-3)
    assert row["engine"] == engine
    return row["value"]


def test_a_mistral_with_layer_types_keeps_its_global_layers(ablate):
    folder = save_checkpoint(ablate.folder / "model", "mistral", **MIXED)
    assert_scored_as_by_transformers(ablate, folder, "longablate")


def test_a_tied_matrix_may_be_stored_as_the_head_in_a_file_that_the_config_names(ablate):
    folder = save_checkpoint(ablate.folder / "model", tie_word_embeddings=True)
    weights = load_file(folder / "model.safetensors")
    weights["lm_head.weight"] = weights.pop("model.embed_tokens.weight")
    save_file({name: 2 * each for name, each in weights.items()}, folder / "other.safetensors")
    config = json.loads((folder / "config.json").read_text())
    first = assert_scored_as_by_transformers(ablate, folder, "longablate")
    (folder / "config.json").write_text(
        json.dumps(config | {"transformers_weights": "other.safetensors"})
    )
    assert assert_scored_as_by_transformers(ablate, folder, "longablate") != first


def test_a_missing_weight_is_never_filled_at_random(ablate):
    folder = save_checkpoint(ablate.folder / "model")
    weights = load_file(folder / "model.safetensors")
    del weights["lm_head.weight"]
    save_file(weights, folder / "model.safetensors")
    assert "lacks the weight lm_head" in ask_one_question(ablate, folder, code=1)


def test_special_tokens_past_the_embedding_are_harmless_until_used(ablate):
    backend = Tokenizer.of_bytes().backend
    backend.add_tokens(["<PRE>", "<MID>"], special_tokens=True)
    backend.chat_template = "<PRE>{{ messages[0].content }}"
    folder = save_checkpoint(ablate.folder / "model", backend=backend, vocab_size=257)
    assert_scored_as_by_transformers(ablate, folder, "longablate")
    assert "knows only 257" in ask_one_question(ablate, folder, "eval.chat=true", code=1)


@pytest.mark.parametrize("holds_the_base", [True, False])
def test_an_adapter_is_applied_and_is_part_of_the_key(ablate, holds_the_base):
    base, folder = save_checkpoint(ablate.folder / "base"), ablate.folder / "tuned"
    values = {assert_scored_as_by_transformers(ablate, base, "longablate")}
    if holds_the_base:
        shutil.copytree(base, folder)
    for _ in range(2):
        lora = LoraConfig(target_modules=["q_proj", "v_proj"], init_lora_weights=False)
        get_peft_model(AutoModelForCausalLM.from_pretrained(base), lora).save_pretrained(folder)
        values.add(assert_scored_as_by_transformers(ablate, folder, "transformers", base))
    assert len(values) == 3
    assert ablate("inspect", folder, "--json").json == ablate("inspect", base, "--json").json
    assert "adapter" in ablate("export", folder, "out", code=2).err


@pytest.mark.parametrize("misread", ["window", "theta"])
def test_a_config_that_we_misread_goes_to_transformers(ablate, monkeypatch, misread):
    options = MIXED | {"sliding_window": 128, "rope_theta": 12_000}
    folder = save_checkpoint(ablate.folder / "model", "mistral", **options)
    if misread == "window":
        monkeypatch.setattr(families, "_windowed_layers", lambda *_: (0, 1))
    else:
        monkeypatch.setattr(families, "_rope_from_transformers", lambda _: families.Rope(10_000))
    assert_scored_as_by_transformers(ablate, folder, "transformers")
    assert "differ from transformers" in ask_one_question(
        ablate, folder, "eval.cache_bits=8", code=1
    )
    assert "differ from transformers" in ablate("export", folder, "out", code=2).err


def test_an_edit_to_the_config_is_checked_again(ablate):
    folder = save_checkpoint(ablate.folder / "model")
    assert ask_one_question(ablate, folder)["f1"]["engine"] == "longablate"
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | {"is_causal": False}))
    assert ask_one_question(ablate, folder)["f1"]["engine"] == "transformers"


def test_the_trained_length_is_found_in_a_nested_config(ablate):
    text = SIZES | {"head_dim": 8, "max_position_embeddings": 128}
    vision = {name: SIZES[name] for name in list(SIZES)[1:5]} | {"image_size": 28, "patch_size": 14}
    config = Gemma3Config(text_config=text, vision_config=vision, mm_tokens_per_image=4)
    Gemma3ForConditionalGeneration(config).save_pretrained("model")
    Tokenizer.of_bytes().backend.save_pretrained("model")
    assert ask_one_question(ablate, "model")["exact_match"]["beyond_training"]


LONGROPE = {"rope_type": "longrope", "short_factor": [1.0] * 8, "long_factor": [9.0] * 8}


@pytest.mark.parametrize(
    ("model_type", "options"),
    [
        ("phi3", {"rope_scaling": LONGROPE, "original_max_position_embeddings": 2100}),
        ("llama", {"rope_scaling": {"rope_type": "dynamic", "factor": 4.0}}),
        ("gemma2", {"head_dim": 8, "sliding_window": 16, "final_logit_softcapping": 1.0}),
        ("mamba", {"state_size": 4}),
    ],
)
def test_transformers_engine_equals_one_plain_pass_and_generate(model_type, options):
    def fresh():
        torch.manual_seed(0)
        longest = {"max_position_embeddings": 8192 if model_type == "phi3" else 64}
        config = AutoConfig.for_model(model_type, **SIZES, **options, **longest)
        return AutoModelForCausalLM.from_config(config).eval()

    tokens = torch.randint(256, (1, 2300), generator=torch.Generator().manual_seed(0))
    engine = TransformersEngine(fresh())
    for length in (2300, 100):  # The shorter one must not see what the longer has left behind.
        some, plain = tokens[0, :length].tolist(), fresh()
        with torch.no_grad():
            logits = plain(tokens[:, :length]).logits[0, :-1]
        losses = torch.nn.functional.cross_entropy(logits, tokens[0, 1:length], reduction="none")
        np.testing.assert_allclose(engine.token_losses([some])[0], losses, atol=1e-3)
        [(_, reply, likelihood, _)] = engine.complete([some[:-5]], [some[-5:]], 6)
        expected = fresh().generate(tokens[:, : length - 5], max_new_tokens=6, eos_token_id=None)
        assert reply == expected[0, -6:].tolist()
        with torch.no_grad():
            last = fresh()(tokens[:, : length - 1]).logits[0, -5:].log_softmax(1)
        assert likelihood == pytest.approx(last[range(5), some[-5:]].sum().item(), abs=1e-3)
