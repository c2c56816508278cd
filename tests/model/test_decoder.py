from dataclasses import replace

import pytest
import torch

from ablate.model.attention.blockwise import blockwise_attention
from ablate.model.config import ModelConfig, Rope
from ablate.model.folders import load_architecture
from ablate.model.initialisation import build_model, initial_tensor
from ablate.model.projections import GroupedAttention
from ablate.model.rope import frequencies, rotation
from ablate.model.weights import save_weights, stored_weights
from ablate_base.errors import UsageError
from tests.reference import initial_model, lively_model, logits, naive_attention, random_tokens


@pytest.mark.parametrize(
    ("layers", "ratio", "pattern"),
    [
        (8, 0.75, "SSSFSSSF"),
        (6, 0.75, "SSSFSF"),
        (4, 0.5, "SFSF"),
        (12, 0.8333, "SSSSSFSSSSSF"),
        (3, 1, "SSS"),
        (3, 0, "FFF"),
    ],
)
def test_the_kernel_receives_the_window_pattern(layers, ratio, pattern):
    seen = []

    def recording(query, key, value, spans, window):
        seen.append({None: "F", 4: "S"}[window])
        return naive_attention(query, key, value, spans, window)

    config = ModelConfig(layers=layers, window_ratio=ratio, window=4)
    logits(lively_model(config), random_tokens(8), kernel=recording)
    assert "".join(seen) == config.window_pattern == pattern


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"kv_heads": 3}, "must divide"),
        ({"window_ratio": 181}, "3:1"),
        ({"window_ratio": 0.75, "layers": 1}, "windows none"),
        ({"head_dim": 15}, "even"),
        ({"window": 0}, "above 0"),
    ],
)
def test_impossible_architectures_are_refused(settings, message):
    with pytest.raises(UsageError, match=message):
        ModelConfig(**settings)


def test_packed_documents_do_not_see_each_other():
    model = lively_model(ModelConfig(window_ratio=0.5, window=8, kv_heads=2))
    first, second = random_tokens(20, seed=1), random_tokens(30, seed=2)
    packed = logits(model, torch.cat([first, second]), (20, 30), blockwise_attention)
    torch.testing.assert_close(packed[20:], logits(model, second), atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    ("qk_norm", "expected"), [("headwise", [1, 1, 1, 1]), ("layerwise", [0.447] * 2 + [1.342] * 2)]
)
def test_qk_norm_spans_a_head_or_the_projection(qk_norm, expected):
    config = ModelConfig(width=4, heads=2, kv_heads=2, head_dim=2, qk_norm=qk_norm)
    attention = GroupedAttention(config)
    attention.query.weight.data = torch.eye(4)
    unrotated = rotation(config.rope, 2, torch.zeros(1))
    queries = attention.queries(torch.tensor([[1.0, 1, 3, 3]]), unrotated)
    assert queries.flatten().tolist() == pytest.approx(expected, abs=1e-3)


def test_rope_frequencies_and_yarn_gain():
    assert frequencies(Rope(500_000), 4, torch.device("cpu")).tolist() == pytest.approx(
        [1, 0.001414], rel=1e-3
    )
    yarn = Rope(scaling="yarn", factor=8, original_length=8192)
    assert rotation(yarn, 64, torch.zeros(1)).cos.unique().item() == pytest.approx(1.2079, abs=1e-4)


def test_casting_the_model_leaves_far_positions_exact():
    model = initial_model(ModelConfig(head_dim=128), "0").to(torch.bfloat16)
    exact = (65535 / 500_000 ** (torch.arange(0, 128, 2, dtype=torch.float64) / 128)).cos()
    assert (model.rotations(torch.tensor([65535]))[0].cos.flatten() - exact).abs().max() < 0.02


def test_an_inert_window_is_spelled_like_none_and_computes_the_same():
    windowed, full = ModelConfig(window_ratio=0.75, window=32), ModelConfig()
    assert windowed.effective(32) == full.effective(32)
    assert windowed.effective(33) != full.effective(33)
    tokens = random_tokens(32)
    assert torch.equal(logits(lively_model(windowed), tokens), logits(lively_model(full), tokens))


def test_narrower_tensors_are_leading_slices_of_wider_ones():
    wide = ModelConfig(mlp_width=600, qk_norm="headwise")
    narrow = replace(wide, kv_heads=1, mlp_width=300, qk_norm="none")
    wide_weights = initial_model(wide, "7").state_dict()
    for name, weight in initial_model(narrow, "7").state_dict().items():
        assert torch.equal(weight, wide_weights[name][tuple(map(slice, weight.shape))]), name


def test_any_rows_can_be_drawn_alone():
    whole = initial_tensor("0", "w", (700, 300), 0.02)
    assert torch.equal(initial_tensor("0", "w", (700, 300), 0.02, range(250, 530)), whole[250:530])


def test_initial_values_are_a_truncated_normal_that_differs_by_seed_and_name():
    first, *others = (
        initial_tensor(*stream, (512, 512), 0.02).flatten()
        for stream in [("0", "a"), ("1", "a"), ("0", "b")]
    )
    assert first.abs().max() <= 0.06 + 1e-6
    assert first.std().item() == pytest.approx(0.02 * 0.9866, rel=0.01)
    assert all(torch.corrcoef(torch.stack([first, other]))[0, 1].abs() < 0.01 for other in others)


def test_saved_weights_load_with_their_architecture(tmp_path):
    config = ModelConfig(windowed_layers=(1,), window=4, local_rope=Rope(100), tie_embeddings=True)
    model, tokens = lively_model(config), random_tokens(12)
    save_weights(config, model.state_dict(), tmp_path)
    assert load_architecture(tmp_path) == config
    loaded = build_model(config, stored_weights(tmp_path))
    assert torch.equal(logits(loaded, tokens), logits(model, tokens))
