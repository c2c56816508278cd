import pytest
import torch

from ablate.infer.engine import Engine
from ablate.infer.probes import attention_profile
from ablate.model.config import ModelConfig
from tests.reference import lively_model, random_tokens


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
