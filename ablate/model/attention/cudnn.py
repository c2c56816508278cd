"""cuDNN attention, which ships with torch and uses Hopper's instructions, where documents allow.

torch gives it neither windows nor cached keys, and builds a plan for each new shape, even through
`varlen_attn`. So it takes long documents in global layers, padded to a few lengths, and another
kernel takes the rest.
"""

from itertools import groupby

import torch
import torch.nn.functional as F
from torch import Tensor

from ablate.model.attention.contract import Kernel, Spans

SHORTEST_DOCUMENT = 2048
_LENGTHS_PER_DOUBLING = 16


def cudnn_kernel(otherwise: Kernel) -> Kernel:
    def attend(
        query: Tensor, key: Tensor, value: Tensor, spans: Spans, window: int | None
    ) -> Tensor:
        lengths = spans.key_lengths
        is_plain = spans.query_lengths == lengths and (window is None or window >= max(lengths))
        # Its backward pass adds in any order, and ignores a request for determinism.
        must_repeat = query.requires_grad and torch.are_deterministic_algorithms_enabled()
        if must_repeat or not is_plain or min(lengths) < SHORTEST_DOCUMENT:
            return otherwise(query, key, value, spans, window)
        runs = [(len(list(equal)), length) for length, equal in groupby(lengths)]
        if len(runs) == 1:
            return _attend_to_equal(query, key, value, len(lengths))
        sizes = [documents * length for documents, length in runs]
        parts = zip(query.split(sizes), key.split(sizes), value.split(sizes), runs, strict=True)
        return torch.cat(
            [_attend_to_equal(q, k, v, documents) for q, k, v, (documents, _) in parts]
        )

    return attend


def _attend_to_equal(query: Tensor, key: Tensor, value: Tensor, documents: int) -> Tensor:
    length = len(query) // documents
    padding = -length % (2 ** (length.bit_length() - 1) // _LENGTHS_PER_DOUBLING)

    def by_document(packed: Tensor) -> Tensor:
        rows = packed.unflatten(0, (documents, length))
        # No real token sees the padding, since it comes last.
        return (F.pad(rows, (0, 0, 0, 0, 0, padding)) if padding else rows).transpose(1, 2)

    output = torch.ops.aten._scaled_dot_product_cudnn_attention(
        *map(by_document, (query, key, value)), None, query.requires_grad, 0.0, True
    )[0].transpose(1, 2)
    return (output[:, :length] if padding else output).flatten(0, 1)
