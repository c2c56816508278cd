"""The GPU's cache. Without a GPU, Triton's interpreter runs its kernels in fp32."""

import re

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only

from ablate.infer.caches import select
from ablate.infer.caches.contract import Row
from ablate.infer.caches.padded import PaddedCache
from ablate.infer.decode import DecodeBatch
from ablate.infer.engine import Engine
from ablate.infer.prefill import Context, Extension, Prefiller
from ablate.infer.quantise import Codec
from ablate.model.attention.contract import Spans
from ablate.model.config import ModelConfig
from tests.infer.test_engine import ARCHITECTURES, CPU, assert_matches_uncached
from tests.reference import lively_model, naive_attention, random_tokens

in_place = pytest.importorskip("ablate.infer.caches.in_place")
interpreted = pytest.mark.skipif(torch.cuda.is_available(), reason="the kernels are compiled")
SMALL = [(2, 4, 2, 32), (2, 6, 1, 24), (1, 4, 1, 48)]
REAL = [(2, 32, 8, 128), (2, 32, 32, 128), (2, 16, 1, 64), (2, 9, 3, 96), (1, 16, 1, 576)]


@pytest.mark.parametrize(("bits", "window"), [(None, None), (None, 5), (8, None), (4, 5)])
@pytest.mark.parametrize(
    ("shape", "device", "shared"),
    [pytest.param(shape, "cpu", 70, marks=interpreted) for shape in SMALL]
    + [pytest.param(shape, "cuda", 3000, marks=pytest.mark.gpu) for shape in SMALL + REAL],
)
def test_it_equals_naive_attention(shape, device, shared, bits, window, monkeypatch):
    (vectors, heads, kv_heads, dim), codec = shape, Codec(bits)
    dtype, tolerance = (torch.float32, 1e-4) if device == "cpu" else (torch.bfloat16, 0.03)
    monkeypatch.setattr(in_place, "_SHORTEST_PIECE", 32)
    torch.manual_seed(0)

    def draw(tokens):
        size = (tokens, kv_heads, dim)
        return tuple(torch.randn(size, device=device, dtype=dtype) for _ in range(vectors))

    prefix = codec.encode(draw(shared))
    seen = [[prefix, codec.encode(draw(own))] for own in range(1, 6)] + [[codec.encode(draw(2))]]
    rows = [Row(sum(len(s[0]) for s in segments), list(segments)) for segments in seen]
    cache = in_place.InPlaceCache(rows, 3, window, codec)
    for kept in (range(6), range(6), [0, 3, 5]):
        cache.keep(list(kept))
        seen, new = [seen[row] for row in kept], draw(len(kept))
        query = 3 * torch.randn(len(kept), heads, dim, device=device, dtype=dtype)
        actual = cache.attend(new, query, dim**-0.5)
        for row, segments in enumerate(seen):
            segments.append(codec.encode(tuple(tensor[row, None] for tensor in new)))
            memory = codec.decode(tuple(map(torch.cat, zip(*segments, strict=True))), dtype)
            inputs = (x.double() for x in (query[row, None], memory[0], memory[-1]))
            expected = naive_attention(*inputs, Spans((1,), (len(memory[0]),), CPU), window)
            torch.testing.assert_close(actual[row].double(), expected[0], atol=tolerance, rtol=0.01)


@interpreted
@pytest.mark.parametrize("config", ARCHITECTURES[1:])
def test_an_engine_that_reads_in_place_equals_the_uncached_model(config, monkeypatch):
    monkeypatch.setattr("ablate.infer.engine.select_cache", lambda *_: in_place.InPlaceCache)
    common = random_tokens(20).tolist()
    prompts = [[*common, 1], [*common, 2, 3], common[5:9]]
    engine = Engine(lively_model(config), CPU, torch.float32)
    assert_matches_uncached(engine, prompts, [[1], [2, 3], []], 3)


@interpreted
def test_a_shared_context_is_neither_copied_nor_read_for_each_row():
    prefix, query = (torch.randn(64, 1, 16), torch.randn(64, 1, 16)), torch.randn(4, 2, 16)
    cache = in_place.InPlaceCache([Row(64, [prefix])] * 4, 1, None, Codec())
    cache.attend((query[:, :1], query[:, :1]), query, 1.0)
    pieces = [in_place.Piece(*piece) for piece in cache._work.pieces.tolist()]
    assert [piece.tokens for piece in pieces] == [64, 1, 1, 1, 1]
    assert (pieces[0].keys, pieces[0].values) == (prefix[0].data_ptr(), prefix[1].data_ptr())


class Launches(TorchDispatchMode):
    """Each operation and kernel with what a CUDA graph would fix: shapes and plain arguments."""

    def __init__(self):
        super().__init__()
        self.seen = []

    def note(self, *call):
        self.seen.append(tree_map_only(torch.Tensor, lambda tensor: tensor.shape, call))

    def __getitem__(self, grid):
        return lambda *arguments, **options: self.note(grid, arguments, options)

    def __torch_dispatch__(self, operation, _, arguments=(), options=None):
        self.note(str(operation), arguments, options)
        return operation(*arguments, **(options or {}))


@pytest.mark.parametrize("config", ARCHITECTURES[1:])
def test_every_step_after_the_first_launches_the_same_and_reads_nothing_back(config, monkeypatch):
    model, launches, steps = lively_model(config).requires_grad_(False), Launches(), []
    for kernel in ("attend_to_pieces", "merge_pieces"):
        monkeypatch.setattr(in_place, kernel, launches)
    prompts = [Extension(Context.empty(model), list(range(length)), 0) for length in (6, 20)]
    contexts, _ = Prefiller(model, naive_attention, 64, Codec(8)).extend(prompts)
    batch = DecodeBatch(model, contexts, 5, Codec(8), in_place.InPlaceCache)
    for tokens in random_tokens(10).view(5, 2):
        with launches:
            batch.step(tokens)
        steps.append(launches.seen)
        launches.seen = []
    assert steps[1] == steps[4]
    assert not re.search("local_scalar|lift_fresh|nonzero", str(steps[1]))


class WindowOneTooWide(PaddedCache):
    def __init__(self, rows, steps, window, codec):
        super().__init__(rows, steps, window and window + 1, codec)


def test_the_trial_refuses_a_cache_that_sees_one_key_too_many():
    arguments = ModelConfig(), Codec(), 4, CPU, torch.float32
    select.try_out(PaddedCache, *arguments)
    with pytest.raises(AssertionError):
        select.try_out(WindowOneTooWide, *arguments)
