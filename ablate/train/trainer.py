"""One optimiser step, and the state that a checkpoint holds."""

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ablate.data.mixture import IGNORED, Batch, Mixture
from ablate.model.accounting import training_flops
from ablate.model.attention.contract import Spans
from ablate.model.attention.select import select_kernel
from ablate.model.config import ModelConfig
from ablate.model.decoder import Decoder
from ablate.model.devices import deterministic, usable_bytes
from ablate.model.initialisation import Weights, build_model
from ablate.train.config import Runtime, StageConfig
from ablate.train.loss import chunked_cross_entropy
from ablate.train.memory import fit_training
from ablate.train.optimise import optimise_blocks
from ablate.train.parallel import across_context, sharded_model, whole
from ablate.train.world import ALONE, World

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
        config: ModelConfig,
        weights: Weights,
        stage: StageConfig,
        runtime: Runtime,
        device: torch.device,
        dtype: torch.dtype,
        world: World = ALONE,
    ) -> None:
        self.stage, self.runtime, self.world = stage, runtime, world
        self.device, self.dtype = device, dtype
        self.kernel = select_kernel(
            runtime.kernel, device, dtype, config.key_dim, runtime.deterministic
        )
        precision = "bf16" if dtype == torch.bfloat16 else "fp32"
        # The ranks must make the same passes, even on unequal cards.
        room = min(world.gather(usable_bytes(device))) if device.type == "cuda" else None
        self.fit = fit_training(
            config, stage, replace(runtime, processes=world.size), precision, room
        )
        self.layout = self.fit.layout
        if world.size > 1:
            self.model = sharded_model(config, weights, self.layout, device, dtype)
        else:
            # A copy, since the source may be a file's memory map or someone else's tensor.
            self.model = build_model(
                config, lambda *which: weights(*which).to(device, torch.float32, copy=True)
            )
        optimise_blocks(self.model, self.fit.recomputed, runtime.compile)
        self.optimizer = _adamw(self.model, stage)
        self.steps_done = 0
        self._blown_up_steps = 0

    def batches_at(self, step: int, mixture: Mixture) -> list[Batch]:
        """This rank's part of a step, divided into forward passes."""
        per_step = self.stage.rows_per_step
        rows = range(step * per_step, (step + 1) * per_step)
        return [
            # A rank without rows must still take part in the pass's collectives.
            mixture.batch(mine) if mine else mixture.batch(rows[:1]).without_targets()
            for mine in self.layout.passes(rows, self.world.rank)
        ]

    def step(self, batches: list[Batch]) -> StepResult:
        with deterministic(self.runtime.deterministic):
            return self._step(batches)

    def _step(self, batches: list[Batch]) -> StepResult:
        # Every target weighs the same, however the rows fall into passes and ranks.
        targets, flops = self._totals(batches)
        cross_entropy = torch.zeros((), device=self.device)
        for batch in batches:
            objective, plain = self._summed_losses(batch)
            # FSDP averages gradients over the ranks, where we want their sum.
            (objective * (self.world.size / max(targets, 1))).backward()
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
        loss = sum(self.world.gather(cross_entropy.item()))
        return StepResult(loss / targets if targets else None, whole(grad_norm).item(), lr, flops)

    def _totals(self, batches: list[Batch]) -> tuple[int, int]:
        """Targets and FLOPs of the whole step."""
        targets = sum(batch.target_count for batch in batches)
        lengths = [length for batch in batches if batch.target_count for length in batch.lengths]
        flops = training_flops(self.model.config, lengths, targets)
        groups = self.world.gather((targets, flops))[:: self.layout.context]
        return sum(group[0] for group in groups), sum(group[1] for group in groups)

    def _summed_losses(self, batch: Batch) -> Tensor:
        on_device = partial(torch.as_tensor, device=self.device)
        spans, context = Spans.of(batch.lengths, self.device), self.layout.context
        tokens, positions, targets = (
            np.split(values, context)[self.world.rank % context]
            for values in (batch.tokens, batch.positions, batch.targets)
        )
        predicted = np.flatnonzero(targets != IGNORED)
        rows, wanted = on_device(predicted), on_device(targets[predicted])

        def attend(query: Tensor, key: Tensor, value: Tensor, window: int | None) -> Tensor:
            return self.kernel.attend(query, key, value, spans, window)

        def readout(hidden: Tensor, weight: Tensor) -> Tensor:
            return chunked_cross_entropy(
                hidden.index_select(0, rows),
                weight,
                wanted,
                self.stage.z_loss,
                compiled=self.runtime.compile,
            )

        shared = across_context(attend, self.layout, self.device) if context > 1 else attend
        with torch.autocast(self.device.type, torch.bfloat16, self.dtype == torch.bfloat16):
            return self.model(on_device(tokens), on_device(positions), shared, readout)

    def weights(self) -> dict[str, Tensor]:
        """The whole weights on the first rank's CPU, and nothing on the other ranks."""
        gathered = (
            (name, whole(weight.detach())) for name, weight in self.model.named_parameters()
        )
        return {name: weight.cpu() for name, weight in gathered if self.world.is_first}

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
    groups: list[dict[str, Any]] = [
        {"params": [weight for weight in model.parameters() if weight is not embedding]},
        {"params": [embedding], "weight_decay": 0.0},
    ]
    optimizer = torch.optim.AdamW(
        groups,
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
