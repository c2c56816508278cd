"""Read token probabilities from final states without a tokens-by-vocabulary matrix."""

import torch
from torch import Tensor

from ablate.model.accounting import GPU_LOGITS


def rows_per_chunk(output_weight: Tensor) -> int:
    """A GPU wants large matrix products; a CPU wants the logits to stay in its cache."""
    logits = GPU_LOGITS if output_weight.is_cuda else 1 << 22
    return 128 * max(1, logits // len(output_weight) // 128)


def target_log_probs(
    hidden: Tensor, output_weight: Tensor, targets: Tensor
) -> tuple[Tensor, Tensor]:
    """Each target's log-probability, and whether it is the most likely token."""
    log_probs = hidden.new_empty(len(targets), dtype=torch.float32)
    is_greedy = torch.empty_like(targets, dtype=torch.bool)
    chunk = rows_per_chunk(output_weight)
    for start in range(0, len(targets), chunk):
        rows = slice(start, start + chunk)
        logits = (hidden[rows] @ output_weight.T).float()
        log_probs[rows] = logits.log_softmax(1).gather(1, targets[rows, None])[:, 0]
        is_greedy[rows] = logits.argmax(1) == targets[rows]
    return log_probs, is_greedy
