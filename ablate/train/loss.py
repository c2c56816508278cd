"""Cross-entropy with z-loss, a few rows at a time, so that full logits never exist."""

from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from torch import Tensor

from ablate.model.readout import rows_per_chunk


def chunked_cross_entropy(
    hidden: Tensor,
    weight: Tensor,
    targets: Tensor,
    z_loss: float = 0.0,
    chunk: int | None = None,
    compiled: bool = False,
) -> Tensor:
    """Two sums over the rows: the objective, and (without gradient) cross-entropy alone."""
    differentiate = _compiled_differentiate() if compiled else _differentiate
    chunk = chunk or rows_per_chunk(weight)
    return _ChunkedLoss.apply(hidden, weight, targets, z_loss, chunk, differentiate)


def _differentiate(logits: Tensor, targets: Tensor, z_loss: float) -> tuple[Tensor, Tensor]:
    """The two sums, and the objective's gradient with respect to the logits."""
    exact = logits.float()
    log_probs = exact.log_softmax(1)
    chosen = log_probs.gather(1, targets[:, None])
    log_sum = exact.gather(1, targets[:, None]) - chosen
    cross_entropy = -chosen.sum()
    sums = torch.stack([cross_entropy + z_loss * log_sum.square().sum(), cross_entropy])
    gradient = log_probs.exp_().mul_(1 + 2 * z_loss * log_sum)
    if torch.compiler.is_compiling():  # A comparison fuses into the same pass; a scatter does not.
        is_target = torch.arange(logits.shape[1], device=logits.device) == targets[:, None]
        gradient = gradient - is_target.float()
    else:
        gradient.scatter_add_(1, targets[:, None], torch.full_like(chosen, -1))
    return sums, gradient.to(logits.dtype)


@cache
def _compiled_differentiate() -> Callable[..., tuple[Tensor, Tensor]]:
    return torch.compile(_differentiate, fullgraph=True)


class _ChunkedLoss(torch.autograd.Function):
    """Gradients are made in the forward pass, while each chunk's logits are at hand."""

    @staticmethod
    def forward(
        ctx: Any,
        hidden: Tensor,
        weight: Tensor,
        targets: Tensor,
        z_loss: float,
        chunk: int,
        differentiate: Callable[..., tuple[Tensor, Tensor]],
    ) -> Tensor:
        matrix = weight.to(hidden.dtype)
        sums = hidden.new_zeros(2, dtype=torch.float32)
        grad_hidden = torch.empty_like(hidden)
        grad_weight = torch.zeros_like(weight, dtype=torch.float32)
        for start in range(0, len(hidden), chunk):
            rows = slice(start, start + chunk)
            chunk_sums, grad_logits = differentiate(hidden[rows] @ matrix.T, targets[rows], z_loss)
            sums += chunk_sums
            grad_hidden[rows] = grad_logits @ matrix
            if hidden.dtype == grad_weight.dtype:
                grad_weight.addmm_(grad_logits.T, hidden[rows])
            else:
                grad_weight += grad_logits.T @ hidden[rows]
        ctx.save_for_backward(grad_hidden, grad_weight)
        return sums

    @staticmethod
    def backward(ctx: Any, grad_sums: Tensor) -> tuple[Tensor | None, ...]:
        grad_hidden, grad_weight = ctx.saved_tensors
        return grad_hidden * grad_sums[0], grad_weight * grad_sums[0], None, None, None, None
