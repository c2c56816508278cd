import pytest
import torch

from ablate.infer.engine import Engine
from ablate.infer.probes import attention_profile, find_span
from ablate.model.config import ModelConfig
from ablate.model.weights import to_transformers
from tests.reference import lively_model, random_tokens


@torch.no_grad()
def test_probes_equal_sums_over_transformers_attention_matrices():
    model = lively_model(ModelConfig(layers=2, kv_heads=2, window_ratio=0.5, window=40))
    tokens, near = random_tokens(128), 128 // 32
    needle = find_span(tokens.tolist(), [[-1], tokens[100:103].tolist()])
    assert needle == range(100, 103)
    theirs = to_transformers(model)
    theirs.set_attn_implementation("eager")
    matrices = theirs(tokens[None], output_attentions=True).attentions
    engine = Engine(model, torch.device("cpu"), torch.float32)

    for row in attention_profile(engine, [tokens.tolist()], [needle]):
        matrix = matrices[row["layer"]][0, row["head"]]
        queries = torch.linspace(64, 127, 16).long()
        seen = [matrix[q, q - 39 if row["is_windowed"] else 0 : q + 1] for q in queries]
        expected = {
            "sink_mass": sum(weights[:near].sum() for weights in seen) / 16,
            "local_mass": sum(weights[-near:].sum() for weights in seen) / 16,
            "entropy": sum(-(weights * weights.log()).sum() for weights in seen) / 16,
            "needle_mass": matrix[-1, 100:103].sum(),
        }
        for name, value in expected.items():
            assert row[name] == pytest.approx(value.item(), abs=1e-4)
