from dataclasses import replace

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.utils.flop_counter import FlopCounterMode

from ablate.model.accounting import attended_pairs, forward_flops, parameter_count
from ablate.model.config import ModelConfig
from ablate.model.initialisation import weight_shapes
from ablate.model.matching import MatchConfig, match_parameters
from ablate_base.errors import UsageError
from tests.reference import lively_model, logits, random_tokens

ARCHITECTURES = st.builds(
    ModelConfig,
    layers=st.integers(1, 3),
    head_dim=st.sampled_from([8, 16]),
    kv_heads=st.sampled_from([1, 2, 4]),
    mlp_width=st.integers(8, 300),
    qk_norm=st.sampled_from(["none", "layerwise", "headwise"]),
    norm_order=st.sampled_from(["pre", "post"]),
    tie_embeddings=st.booleans(),
)
QUICK = settings(max_examples=40, derandomize=True, deadline=None)


@QUICK
@given(ARCHITECTURES)
def test_count_equals_the_allocated_weights(config):
    assert parameter_count(config) == sum(shape.numel() for shape in weight_shapes(config).values())


def test_count_of_llama_3_8b():
    llama = ModelConfig(
        vocab_size=128256,
        width=4096,
        layers=32,
        heads=32,
        head_dim=128,
        kv_heads=8,
        mlp_width=14336,
    )
    assert parameter_count(llama) == 8_030_261_248


@QUICK
@given(ARCHITECTURES, st.integers(200_000, 400_000), st.sampled_from([1, 8]))
def test_matching_finds_the_best_width(config, target, multiple):
    def miss(width):
        return abs(parameter_count(replace(config, mlp_width=width)) - target)

    matched = match_parameters(config, target, MatchConfig(tolerance=1, multiple=multiple))
    assert miss(matched.mlp_width) == min(map(miss, range(multiple, 2000, multiple)))


def test_a_cell_outside_the_tolerance_is_refused():
    with pytest.raises(UsageError, match=r"match\.tolerance"):
        match_parameters(ModelConfig(), 50_000, MatchConfig())


def test_windows_count_only_visible_pairs():
    assert (attended_pairs(8, 4), attended_pairs(8, None), attended_pairs(8, 99)) == (26, 36, 36)


def test_flops_equal_torchs_count_plus_attention():
    config = ModelConfig(kv_heads=2, window_ratio=0.75, window=4)
    with FlopCounterMode(display=False) as counter, torch.no_grad():
        logits(lively_model(config), random_tokens(16), (8, 8), kernel=lambda query, *_: query)
    attention = 2 * (3 * 26 + 36) * 4 * config.heads * config.head_dim
    assert forward_flops(config, [8, 8]) == counter.get_total_flops() + attention
