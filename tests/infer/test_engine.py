import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from ablate.infer.caches.padded import PaddedCache
from ablate.infer.decode import DecodeBatch
from ablate.infer.engine import Engine
from ablate.infer.prefill import Context, Extension, Prefiller
from ablate.infer.quantise import Codec
from ablate.model.accounting import kv_cache_bytes
from ablate.model.attention.blockwise import blockwise_attention
from ablate.model.config import ModelConfig, Rope
from tests.reference import lively_model, logits, random_tokens

CPU = torch.device("cpu")
WINDOWED = ModelConfig(kv_heads=2, window_ratio=0.75, window=8, qk_norm="headwise")
ARCHITECTURES = [
    ModelConfig(),
    WINDOWED,
    ModelConfig(kv_heads=1, window_ratio=1, window=8, norm_order="post", qk_norm="layerwise"),
    ModelConfig(window_ratio=0.5, window=1, rope=Rope(1e4, "yarn", 4, 16), local_rope=Rope(100)),
    ModelConfig(latent_rank=24, latent_query_rank=20, window_ratio=0.5, window=8),
]


def engine_for(config, **options):
    return Engine(lively_model(config), CPU, torch.float32, **options)


def uncached(model, prompt, gold, new_tokens):
    tokens = list(prompt)
    for _ in range(new_tokens):
        tokens.append(logits(model, tokens)[-1].argmax().item())
    rows = logits(model, [*prompt, *gold])[len(prompt) - 1 : -1].log_softmax(1)
    return tokens[len(prompt) :], sum(rows[i, token].item() for i, token in enumerate(gold))


def assert_matches_uncached(engine, prompts, golds, new_tokens):
    results = sorted(engine.complete(prompts, golds, new_tokens))
    assert [index for index, *_ in results] == list(range(len(prompts)))
    for index, tokens, log_likelihood, _ in results:
        expected = uncached(engine.model, prompts[index], golds[index], new_tokens)
        assert (tokens, log_likelihood) == (expected[0], pytest.approx(expected[1], abs=1e-3))


@pytest.mark.parametrize("config", ARCHITECTURES)
def test_cached_logits_equal_uncached_across_the_window_boundary(config):
    model, lengths, steps = lively_model(config).requires_grad_(False), [6, 7, 8, 9, 20], 12
    texts = [random_tokens(length + steps, seed=length) for length in lengths]
    empty = Context.empty(model)
    contexts, _ = Prefiller(model, blockwise_attention, 5, Codec()).extend(
        [Extension(empty, text[:-steps].tolist(), 0) for text in texts]
    )
    batch = DecodeBatch(model, contexts, steps, Codec(), PaddedCache)
    fed = torch.stack([text[-steps:] for text in texts], dim=1)
    cached = torch.stack([batch.step(tokens) @ model.output_weight.T for tokens in fed], dim=1)
    expected = torch.stack([logits(model, text)[-steps:] for text in texts])
    torch.testing.assert_close(cached, expected, atol=1e-4, rtol=0)


@settings(max_examples=20, derandomize=True, deadline=None)
@given(
    config=st.sampled_from(ARCHITECTURES),
    shapes=st.lists(
        st.tuples(st.sampled_from([0, 20, 40]), st.integers(1, 12), st.integers(0, 3)),
        min_size=1,
        max_size=5,
    ),
    chunk_tokens=st.integers(3, 64),
    batch_bytes=st.sampled_from([1, 1 << 30]),
    new_tokens=st.integers(0, 4),
)
def test_sharing_chunking_and_batching_change_nothing(
    config, shapes, chunk_tokens, batch_bytes, new_tokens
):
    common = random_tokens(40).tolist()
    prompts = [common[:n] + random_tokens(own, seed=own).tolist() for n, own, _ in shapes]
    golds = [random_tokens(size, seed=99).tolist() for *_, size in shapes]
    engine = engine_for(config, chunk_tokens=chunk_tokens, batch_bytes=batch_bytes)
    assert_matches_uncached(engine, prompts, golds, new_tokens)


@pytest.mark.parametrize("batch_bytes", [1, 1 << 30])
def test_a_shared_context_is_prefilled_once(batch_bytes):
    engine, fed = engine_for(WINDOWED, batch_bytes=batch_bytes), []
    engine.model.embedding.register_forward_hook(lambda _, args, __: fed.append(len(args[0])))
    context = random_tokens(200).tolist()
    list(engine.complete([[*context, question] for question in range(4)], [[5, 6, 7]] * 4, 1))
    assert sum(fed) == 200 + 4 * (1 + 2)


def test_rows_stop_alone_and_the_rest_go_on():
    engine = engine_for(WINDOWED)
    prompts = [random_tokens(10 + row, seed=row).tolist() for row in range(6)]
    full = [uncached(engine.model, prompt, [], 12)[0] for prompt in prompts]
    expected = [tokens[: 1 + 2 * row] for row, tokens in enumerate(full)]
    results = sorted(engine.complete(prompts, [[]] * 6, 12, lambda tokens: tokens in expected))
    assert [tokens for _, tokens, *_ in results] == expected


def test_the_greedy_flag_follows_the_generation():
    engine, prompt = engine_for(WINDOWED), random_tokens(12).tolist()
    greedy, _ = uncached(engine.model, prompt, [], 3)
    results = sorted(engine.complete([prompt] * 2, [greedy, [*greedy[:2], greedy[2] + 1]], 0))
    assert [is_greedy for *_, is_greedy in results] == [True, False]


def test_token_losses_equal_plain_cross_entropy():
    engine = engine_for(WINDOWED, chunk_tokens=7)
    texts = [random_tokens(size, seed=size) for size in (30, 2, 11)]
    for text, losses in zip(texts, engine.token_losses([t.numpy() for t in texts]), strict=True):
        rows = logits(engine.model, text)[:-1]
        expected = torch.nn.functional.cross_entropy(rows, text[1:], reduction="none")
        np.testing.assert_allclose(losses, expected, atol=1e-4)


@pytest.mark.parametrize("bits", [None, 8, 4])
@pytest.mark.parametrize("config", ARCHITECTURES)
def test_the_cache_allocates_what_the_formula_says(config, bits):
    model = lively_model(config).to(torch.bfloat16).requires_grad_(False)
    contexts, _ = Prefiller(model, blockwise_attention, 16, Codec(bits)).extend(
        [Extension(Context.empty(model), random_tokens(90).tolist(), 0)]
    )
    caches = DecodeBatch(model, contexts, 10, Codec(bits), PaddedCache).caches
    allocated = sum(buffer.nbytes for cache in caches for buffer in cache.buffers)
    assert allocated == kv_cache_bytes(config, 100, bits or 16)


@pytest.mark.parametrize("bits", [8, 4])
def test_a_coded_value_is_within_half_a_step(bits):
    values = torch.randn(50, 2, 64, generator=torch.Generator().manual_seed(0))
    [decoded] = Codec(bits).decode(Codec(bits).encode((values,)), torch.float32)
    groups = values.unflatten(-1, (2, 32))
    step = (groups.amax(-1) - groups.amin(-1)) / (2**bits - 1)
    error = (decoded - values).unflatten(-1, (2, 32)).abs().amax(-1)
    assert (error <= step / 2 + 0.005).all()
    assert (error > step / 4).all()


@pytest.mark.parametrize("config", ARCHITECTURES)
def test_fewer_cache_bits_move_the_losses_more(config):
    text = [random_tokens(60).tolist()]
    exact, eight, four = (engine_for(config, cache_bits=b).token_losses(text)[0] for b in (0, 8, 4))
    assert 0 < np.abs(eight - exact).mean() < np.abs(four - exact).mean() / 4


def test_a_broken_model_is_not_scored():
    engine = engine_for(WINDOWED)
    engine.model.final_norm.weight.fill_(torch.nan)
    with pytest.raises(FloatingPointError):
        list(engine.complete([[1, 2]], [[3]], 1))


@pytest.mark.parametrize("config", ARCHITECTURES)
def test_the_cache_layout_of_gpus_and_bf16_decodes_alike(config, monkeypatch):
    monkeypatch.setattr("ablate.infer.caches.padded.uses_plain_blas", lambda _: False)
    prompts = [random_tokens(length).tolist() for length in (5, 20)]
    assert_matches_uncached(engine_for(config), prompts, [[1], [2, 3]], 10)
