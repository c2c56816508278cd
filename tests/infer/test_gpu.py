import pytest
import torch

from ablate.infer.engine import Engine
from ablate.infer.probes import attention_profile
from ablate.model.config import ModelConfig
from tests.reference import lively_model, logits, random_tokens


@pytest.mark.gpu
@pytest.mark.parametrize("cache_bits", [None, 8])
@pytest.mark.parametrize("heads", [{"kv_heads": 2, "qk_norm": "headwise"}, {"latent_rank": 24}])
def test_the_gpu_engine_agrees_with_the_cpu(heads, cache_bits):
    config, text = ModelConfig(window_ratio=0.75, window=8, **heads), random_tokens(300).tolist()
    gpu, cpu = (
        Engine(lively_model(config), torch.device(device), dtype, "auto", cache_bits, 64)
        for device, dtype in (("cuda:0", torch.bfloat16), ("cpu", torch.float32))
    )
    expected = cpu.token_losses([text])[0].mean()
    assert gpu.token_losses([text])[0].mean() == pytest.approx(expected, rel=0.02)
    results = sorted(gpu.complete([text, text[:50]], [[1], [2]], 5))
    assert [len(tokens) for _, tokens, *_ in results] == [5, 5]
    entropies = (attention_profile(engine, [text], [None])[0]["entropy"] for engine in (gpu, cpu))
    assert next(entropies) == pytest.approx(next(entropies), rel=0.05)


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("heads", "cache_bits", "compiled"),
    [
        ({"kv_heads": 2, "qk_norm": "headwise"}, None, False),
        ({"kv_heads": 2, "qk_norm": "headwise"}, None, True),
        ({"kv_heads": 1, "norm_order": "post", "qk_norm": "layerwise"}, 8, True),
        ({"latent_rank": 32}, None, True),
    ],
)
def test_replayed_steps_choose_what_the_uncached_model_would(heads, cache_bits, compiled, caplog):
    """Rows share a prefix, cross the window and end one by one, so the graph is recorded anew."""
    config = ModelConfig(window_ratio=0.5, window=8, **heads)
    gpu = torch.device("cuda:0")
    engine = Engine(lively_model(config), gpu, torch.bfloat16, "auto", cache_bits, compile=compiled)
    assert "copies each context" not in caplog.text
    common = random_tokens(300).tolist()
    prompts = [[*common, row] for row in range(5)] + [common[7:10], random_tokens(2500).tolist()]

    def is_finished(tokens):
        return len(tokens) == 4 + tokens[0] % 20

    exact, regrets = lively_model(config), []
    for row, tokens, *_ in engine.complete(prompts, [[]] * len(prompts), 30, is_finished):
        scores = logits(exact, [*prompts[row], *tokens[:-1]])[-len(tokens) :]
        chosen = scores.gather(1, torch.tensor(tokens)[:, None])[:, 0]
        regrets += ((scores.amax(1) - chosen) / scores.std(1)).tolist()
    # bf16 tips near ties. A token from a wrong cache lies about three deviations below the best.
    assert max(regrets) < 1
    assert sum(regrets) / len(regrets) < 0.1
