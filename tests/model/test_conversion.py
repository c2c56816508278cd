from dataclasses import replace

import pytest
import torch

from ablate.model.config import ModelConfig
from ablate.model.conversion import converted_weights
from ablate.model.initialisation import build_model, initial_weights
from ablate.model.weights import given_weights
from tests.reference import lively_model, logits, random_tokens

KEY = "blocks.0.attention.key.weight"


def convert(model, method, **changes):
    after, old = replace(model.config, **changes), given_weights(model.state_dict())
    fresh = initial_weights("fresh")
    return build_model(after, converted_weights(old, model.config, after, method, fresh))


def test_heads_are_pooled_within_their_groups():
    model = lively_model(ModelConfig())
    a, b, c, d = model.state_dict()[KEY].chunk(4)
    keys = {m: convert(model, m, kv_heads=2).state_dict()[KEY] for m in ("mean", "first", "random")}
    torch.testing.assert_close(keys["mean"], torch.cat([a + b, c + d]) / 2)
    assert torch.equal(keys["first"], torch.cat([a, c]))
    assert keys["random"].std().item() == pytest.approx(0.02, rel=0.1)


@pytest.mark.parametrize("qk_norm", ["none", "headwise", "layerwise"])
def test_pooling_equal_heads_and_widening_the_mlp_keep_the_function(qk_norm):
    model, tokens = lively_model(ModelConfig(qk_norm=qk_norm)), random_tokens(20)
    for name, weight in model.state_dict().items():
        if (".key" in name or ".value" in name) and len(weight) == 64:
            weight[16:32], weight[48:] = weight[:16], weight[32:48]
    converted = convert(model, "mean", kv_heads=2, mlp_width=200)
    torch.testing.assert_close(logits(converted, tokens), logits(model, tokens), atol=1e-4, rtol=0)
