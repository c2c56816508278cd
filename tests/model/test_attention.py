import sys
import types

import pytest
import torch

from ablate.model.attention import blockwise, flash, select
from ablate.model.attention.contract import Spans
from ablate.model.attention.cudnn import cudnn_kernel
from ablate.model.devices import deterministic
from ablate_base.errors import UsageError
from tests.reference import naive_attention

CPU = torch.device("cpu")
KERNELS = [
    pytest.param(name, marks=[pytest.mark.gpu] if device == "cuda" else [])
    for name, (device, _) in select.KERNELS.items()
]
LAYOUTS = {
    "one": ((300,), (300,)),
    "packed": ((70, 70, 1, 200, 3), (70, 70, 1, 200, 3)),
    "cached": ((1, 90, 5, 5), (150, 290, 5, 77)),
}
LONG_LAYOUTS = {"equal": (2048, 2048), "unequal": (2100, 2100, 2500)}


def load(name):
    device, loader = select.KERNELS[name]
    try:
        return loader(), torch.device(device), torch.bfloat16 if device == "cuda" else torch.float32
    except ModuleNotFoundError as error:
        pytest.skip(str(error))


def assert_matches_naive(kernel, device, dtype, layout, kv_heads, window):
    lengths = LAYOUTS.get(layout) or (LONG_LAYOUTS[layout],) * 2
    spans = Spans(*lengths, device)
    torch.manual_seed(0)
    queries, keys = map(sum, lengths)
    shapes = [(queries, 4, 64), (keys, kv_heads, 64), (keys, kv_heads, 64)]
    inputs = [torch.randn(shape, device=device, dtype=dtype) for shape in shapes]
    upstream = torch.randn(shapes[0], device=device, dtype=dtype)

    def run(attend, precision):
        leaves = [tensor.to(precision, copy=True).requires_grad_() for tensor in inputs]
        output = attend(*leaves, spans, window)
        gradients = torch.autograd.grad(output, leaves, upstream.to(precision))
        return [tensor.double() for tensor in (output, *gradients)]

    tolerance = 2e-5 if dtype == torch.float32 else 6e-2
    torch.testing.assert_close(
        run(kernel, dtype), run(naive_attention, torch.float64), atol=tolerance, rtol=tolerance
    )


@pytest.mark.parametrize("window", [None, 1, 4, 100, 300])
@pytest.mark.parametrize("kv_heads", [4, 2, 1])
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("name", KERNELS)
def test_kernel_matches_naive_attention_forward_and_backward(name, layout, kv_heads, window):
    assert_matches_naive(*load(name), layout, kv_heads, window)


@pytest.mark.gpu
@pytest.mark.parametrize("kv_heads", [4, 1])
@pytest.mark.parametrize("layout", LONG_LAYOUTS)
def test_cudnn_takes_long_documents_itself(layout, kv_heads):
    kernel = cudnn_kernel(otherwise=None)
    assert_matches_naive(kernel, torch.device("cuda"), torch.bfloat16, layout, kv_heads, None)


@pytest.mark.parametrize(
    ("queries", "keys", "window"),
    [((4096,), (4096,), 4095), ((4096,), (4097,), None), ((4096, 5), (4096, 5), None)],
)
def test_cudnn_leaves_windows_cached_keys_and_short_documents_to_another(queries, keys, window):
    query, kernel = torch.empty(0), cudnn_kernel(otherwise=lambda *_: "the other's")
    assert kernel(query, query, query, Spans(queries, keys, CPU), window) == "the other's"


@pytest.mark.parametrize("window", [None, 100])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_blockwise_in_bf16(layout, window):
    assert_matches_naive(blockwise.blockwise_attention, CPU, torch.bfloat16, layout, 2, window)


@pytest.mark.parametrize("name", KERNELS)
def test_query_nine_sees_keys_six_to_nine_in_a_window_of_four(name):
    kernel, device, dtype = load(name)
    zeros = torch.zeros(16, 1, 16, device=device, dtype=dtype)
    one_hot = torch.eye(16, device=device, dtype=dtype)[:, None]
    output = kernel(zeros, zeros, one_hot, Spans.of((16,), device), 4)
    assert output[9, 0].nonzero().flatten().tolist() == [6, 7, 8, 9]


def test_windows_and_boundaries_skip_work(monkeypatch):
    operator, pairs = blockwise._forward_tile, []

    def counting(query, key, *rest, **options):
        pairs.append(query.shape[0] * query.shape[2] * key.shape[2])
        return operator(query, key, *rest, **options)

    def pairs_handed_over(lengths, window):
        pairs.clear()
        x = torch.zeros(sum(lengths), 1, 8)
        blockwise.blockwise_attention(x, x, x, Spans.of(lengths, CPU), window)
        return sum(pairs)

    monkeypatch.setattr(blockwise, "_forward_tile", counting)
    assert pairs_handed_over((8192,), 512) < 1.3 * 8192 * 512
    assert pairs_handed_over((1024,) * 8, None) == 8 * 1024**2


def fake_flash(version):
    """The documented conventions of each version, over the naive reference."""

    def varlen(*, q, k, v, cu_seqlens_q, cu_seqlens_k, max_seqlen_q, max_seqlen_k, **options):
        assert options["causal"]
        assert options["deterministic"] == torch.are_deterministic_algorithms_enabled()
        assert cu_seqlens_q.dtype == cu_seqlens_k.dtype == torch.int32
        lengths = [tuple(offsets.diff().tolist()) for offsets in (cu_seqlens_q, cu_seqlens_k)]
        assert [max_seqlen_q, max_seqlen_k] == [max(side) for side in lengths]
        left = options["window_size"][0]
        window = None if left == (None if version == 4 else -1) else left + 1
        assert window is None or window > 0
        output = naive_attention(q, k, v, Spans(*lengths, CPU), window)
        return (output, None) if version == 4 else output

    return types.SimpleNamespace(flash_attn_varlen_func=varlen)


@pytest.mark.parametrize("window", [None, 4])
@pytest.mark.parametrize(
    ("version", "module"), [(2, "flash_attn"), (3, "flash_attn_interface"), (4, "flash_attn.cute")]
)
def test_flash_adapters_speak_each_versions_conventions(monkeypatch, version, module, window):
    monkeypatch.setitem(sys.modules, module, fake_flash(version))
    kernel = flash.flash_attn_kernel(version)
    with deterministic(window is None):
        assert_matches_naive(kernel, CPU, torch.float32, "cached", 2, window)


def test_torch_varlen_call_fits_the_installed_signature():
    meta = torch.device("meta")
    query, key = (torch.empty(9, heads, 64, device=meta, dtype=torch.bfloat16) for heads in (4, 2))
    output = flash.torch_varlen_kernel()(query, key, key, Spans.of((4, 5), meta), 3)
    assert output.shape == query.shape


@pytest.mark.parametrize(
    ("lengths", "padded"), [((2048, 2048), [2048]), ((2049, 5000), [2176, 5120])]
)
def test_cudnn_pads_documents_to_few_lengths_and_changes_no_output(monkeypatch, lengths, padded):
    operator, seen = torch.ops.aten._scaled_dot_product_cudnn_attention, []

    def on_the_cpu(query, key, value, *options):
        operator(*(tensor.to("meta") for tensor in (query, key, value)), *options)
        seen.append(query.shape[2])
        causal = {"is_causal": options[3], "enable_gqa": True}
        return [torch.nn.functional.scaled_dot_product_attention(query, key, value, **causal)]

    monkeypatch.setattr(torch.ops.aten, "_scaled_dot_product_cudnn_attention", on_the_cpu)
    torch.manual_seed(0)
    inputs = [torch.randn(sum(lengths), heads, 8) for heads in (2, 1, 1)]
    arguments = *inputs, Spans.of(lengths, CPU), None
    actual = cudnn_kernel(otherwise=None)(*arguments)
    torch.testing.assert_close(actual, blockwise.blockwise_attention(*arguments))
    assert seen == padded


def broken_import():
    raise ImportError("undefined symbol: _ZN3c10")


def ignores_windows():
    return lambda query, key, value, spans, window: naive_attention(query, key, value, spans, None)


def scrambles_its_gradient():
    def attend(*arguments):
        output = naive_attention(*arguments).clone()
        output.register_hook(lambda gradient: gradient.flip(0, 1))
        return output

    return attend


def fails_on_single_queries():
    return lambda query, *rest: naive_attention(query, *rest) * (len(query) > 2)


@pytest.mark.parametrize(
    "loader", [broken_import, ignores_windows, scrambles_its_gradient, fails_on_single_queries]
)
def test_auto_passes_over_a_bad_kernel_and_a_request_for_it_fails(monkeypatch, caplog, loader):
    monkeypatch.setitem(select.KERNELS, "flash2", ("cpu", loader))
    choose = select.select_kernel.__wrapped__
    assert choose("auto", CPU, torch.float32, 16).name == "blockwise"
    assert "flash2" in caplog.text
    with pytest.raises(UsageError, match="flash2"):
        choose("flash2", CPU, torch.float32, 16)


def test_deterministic_mode_passes_over_a_kernel_that_refuses_it(monkeypatch):
    def attend(*arguments):
        assert not torch.are_deterministic_algorithms_enabled(), "unsupported at this head size"
        return naive_attention(*arguments)

    monkeypatch.setitem(select.KERNELS, "flash3", ("cpu", lambda: attend))
    choose = select.select_kernel.__wrapped__
    assert choose("auto", CPU, torch.float32, 16, True).name == "blockwise"
    assert choose("auto", CPU, torch.float32, 16, False).name == "flash3"


@pytest.mark.parametrize("head_dim", [16, 128, 192])
def test_the_trial_leaves_room_for_bf16(head_dim):
    assert select.select_kernel("auto", CPU, torch.bfloat16, head_dim).name == "blockwise"


def test_a_gpu_kernel_on_the_cpu_is_an_error():
    with pytest.raises(UsageError, match="torch_varlen runs only on cuda"):
        select.select_kernel("torch_varlen", CPU, torch.bfloat16, 64)
