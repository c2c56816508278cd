import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from ablate.model.attention.blockwise import blockwise_attention
from ablate.model.attention.contract import Spans
from tests.reference import naive_attention


@settings(max_examples=60, derandomize=True, deadline=None)
@given(
    documents=st.lists(
        st.tuples(st.integers(1, 150), st.sampled_from([0, 1, 70])), min_size=1, max_size=4
    ),
    window=st.none() | st.integers(1, 200),
    kv_heads=st.sampled_from([1, 2, 4]),
)
def test_any_packing_window_and_cached_past_give_naive_attention(documents, window, kv_heads):
    queries, keys = zip(*((new, new + past) for new, past in documents), strict=True)
    spans, generator = Spans(queries, keys, torch.device("cpu")), torch.Generator().manual_seed(0)
    shapes = [(sum(queries), 4, 8), *[(sum(keys), kv_heads, 8)] * 2]
    inputs = [torch.randn(shape, generator=generator) for shape in shapes]
    torch.testing.assert_close(
        blockwise_attention(*inputs, spans, window), naive_attention(*inputs, spans, window)
    )
