"""One optimiser step, and the state that a checkpoint holds."""

import math
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ablate.data.mixture import IGNORED, Batch
from ablate.model.accounting import training_flops
from ablate.model.attention.contract import Spans
from ablate.model.attention.select import select_kernel
from ablate.model.decoder import Decoder
from ablate.train.config import Runtime, StageConfig
from ablate.train.loss import chunked_cross_entropy
from ablate.train.optimise import optimise_blocks

# A loss of twice a uniform guess's, for this many steps in a row, does not come back.
BLOWN_UP_STEPS = 20


@dataclass(frozen=True)
class StepResult:
    loss: float | None
    """None if the batch has no target."""
    grad_norm: float
    lr: float
    flops: int


class Trainer:
    def __init__(
        self,
        model: Decoder,
        stage: StageConfig,
        runtime: Runtime,
        device: torch.device,
        dtype: torch.dtype,
    ) -> None:
        self.stage, self.runtime, self.device, self.dtype = stage, runtime, device, dtype
        self.kernel = select_kernel(runtime.kernel, device, dtype, model.config.head_dim)
        self.model = model.to(device, torch.float32)
        optimise_blocks(model, runtime)
        self.optimizer = _adamw(model, stage)
        self.steps_done = 0
        self._blown_up_steps = 0

    def micro_batch_rows(self) -> list[range]:
        """The rows of the next step, divided into forward passes."""
        per_step = self.stage.rows_per_step
        rows = range(self.steps_done * per_step, (self.steps_done + 1) * per_step)
        size = max(1, self.runtime.micro_batch_tokens // self.stage.length)
        return [rows[start : start + size] for start in range(0, len(rows), size)]

    def step(self, micro_batches: list[Batch]) -> StepResult:
        # Every target weighs the same, however the rows fall into micro-batches.
        targets = sum(batch.target_count for batch in micro_batches)
        cross_entropy = torch.zeros((), device=self.device)
        for batch in micro_batches:
            objective, plain = self._summed_losses(batch)
            (objective / max(targets, 1)).backward()
            cross_entropy += plain.detach()
        grad_norm = torch.nn.utils.clip_grad_norm_(
            self.model.parameters(), self.stage.clip_norm or math.inf
        )
        lr = self.stage.learning_rate(self.steps_done)
        for group in self.optimizer.param_groups:
            group["lr"] = lr
        self.optimizer.step()
        self.optimizer.zero_grad()
        self.steps_done += 1
        lengths = [length for batch in micro_batches for length in batch.lengths]
        return StepResult(
            loss=cross_entropy.item() / targets if targets else None,
            grad_norm=grad_norm.item(),
            lr=lr,
            flops=training_flops(self.model.config, lengths, targets),
        )

    def _summed_losses(self, batch: Batch) -> Tensor:
        on_device = partial(torch.as_tensor, device=self.device)
        spans = Spans.of(batch.lengths, self.device)
        predicted = np.flatnonzero(batch.targets != IGNORED)
        rows, targets = on_device(predicted), on_device(batch.targets[predicted])

        def attend(query: Tensor, key: Tensor, value: Tensor, window: int | None) -> Tensor:
            return self.kernel.attend(query, key, value, spans, window)

        def readout(hidden: Tensor, weight: Tensor) -> Tensor:
            return chunked_cross_entropy(
                hidden.index_select(0, rows),
                weight,
                targets,
                self.stage.z_loss,
                compiled=self.runtime.compile,
            )

        with torch.autocast(self.device.type, torch.bfloat16, self.dtype == torch.bfloat16):
            return self.model(on_device(batch.tokens), on_device(batch.positions), attend, readout)

    def divergence(self, result: StepResult) -> str | None:
        """Why training has diverged, if it has. Call it once after each step."""
        loss = result.loss or 0.0
        if not math.isfinite(loss + result.grad_norm):
            return "the loss or the gradient is not finite"
        is_blown_up = loss > 2 * math.log(self.model.config.vocab_size)
        self._blown_up_steps = self._blown_up_steps + 1 if is_blown_up else 0
        if self._blown_up_steps >= min(BLOWN_UP_STEPS, self.stage.steps):
            return f"the loss stayed above twice a uniform guess's, and is {loss:.3g}"
        return None

    def state(self) -> dict[str, Any]:
        """Live tensors by name, to save or to load into. Batches need no state."""
        parameters = dict(self.model.named_parameters())
        return {
            "weights": {name: weight.detach() for name, weight in parameters.items()},
            "adam": {name: self.optimizer.state[weight] for name, weight in parameters.items()},
            "counters": torch.tensor([self.steps_done, self._blown_up_steps]),
        }

    def restore_counters(self, state: dict[str, Any]) -> None:
        self.steps_done, self._blown_up_steps = state["counters"].tolist()


def _adamw(model: Decoder, stage: StageConfig) -> torch.optim.AdamW:
    """As in OlmPool, everything decays but the embedding."""
    embedding = model.embedding.weight
    optimizer = torch.optim.AdamW(
        [
            {"params": [weight for weight in model.parameters() if weight is not embedding]},
            {"params": [embedding], "weight_decay": 0.0},
        ],
        lr=stage.lr,
        betas=stage.betas,
        weight_decay=stage.weight_decay,
        fused=True,
    )
    for weight in model.parameters():  # Allocated now, so that a checkpoint can load in place.
        optimizer.state[weight] = {
            "step": torch.zeros((), device=weight.device),
            "exp_avg": torch.zeros_like(weight),
            "exp_avg_sq": torch.zeros_like(weight),
        }
    return optimizer
