"""Training settings as plain data. Imports without torch."""

import math
from dataclasses import dataclass
from typing import Annotated, Literal

from ablate.data.config import Ingredient, Ingredients
from ablate_base.errors import require, require_positive
from ablate_base.spelling import CHOICE, Count, Length, Share

Precision = Annotated[Literal["bf16", "fp32"], CHOICE]


@dataclass(frozen=True)
class StageConfig:
    """Everything here can change the weights."""

    length: Length = 8192
    tokens: Count = 1_000_000_000
    batch_tokens: Length = 524_288
    mixture: Ingredients = (Ingredient("train"),)
    document_masking: bool = False
    lr: float = 3e-4
    warmup_steps: Count = 200
    decay: Annotated[Literal["constant", "cosine", "linear"], CHOICE] = "cosine"
    final_lr_share: Share = 0.1
    betas: tuple[float, float] = (0.9, 0.95)
    weight_decay: float = 0.1
    clip_norm: float | None = 1.0
    z_loss: float = 1e-5

    def __post_init__(self) -> None:
        require_positive(self, "length", "tokens", "batch_tokens", "lr", "clip_norm")
        require(
            self.batch_tokens % self.length == 0,
            f"batch_tokens ({self.batch_tokens}) must be a multiple of length ({self.length})",
        )
        require(any(part.weight for part in self.mixture), "mixture needs a source with weight")
        require(0 <= self.final_lr_share <= 1, "final_lr_share must lie between 0 and 1")
        require(all(0 <= beta < 1 for beta in self.betas), "betas must lie in [0, 1)")
        require(min(self.weight_decay, self.z_loss) >= 0, "weight_decay and z_loss must be >= 0")

    def steps_for(self, tokens: int) -> int:
        return -(-tokens // self.batch_tokens)

    @property
    def steps(self) -> int:
        return self.steps_for(self.tokens)

    @property
    def rows_per_step(self) -> int:
        return self.batch_tokens // self.length

    def learning_rate(self, step: int) -> float:
        """Steps count from 0. The decay reaches its floor just after the last one."""
        if step < self.warmup_steps:
            return self.lr * (step + 1) / self.warmup_steps
        if self.decay == "constant":
            return self.lr
        progress = (step - self.warmup_steps) / (self.steps - self.warmup_steps)
        left = (1 + math.cos(math.pi * progress)) / 2 if self.decay == "cosine" else 1 - progress
        return self.lr * (self.final_lr_share + (1 - self.final_lr_share) * left)


@dataclass(frozen=True)
class Runtime:
    """How the work is done. Nothing here changes a result beyond rounding, or enters a key."""

    device: Annotated[Literal["auto", "cpu", "cuda"], CHOICE] = "auto"
    kernel: Annotated[
        Literal[
            "auto", "flash", "flash2", "flash3", "flash4", "cudnn", "torch_varlen", "blockwise"
        ],
        CHOICE,
    ] = "auto"
    micro_batch_tokens: Length = 16_384
    """The most tokens in one forward pass of one process. A pass always holds at least one row."""
    activation_checkpointing: Annotated[Literal["auto", "none", "selective", "full"], CHOICE] = (
        "auto"
    )
    """`selective` recomputes all but attention. `auto` recomputes the least that fits the GPU."""
    compile: bool = False
    deterministic: bool = False
    """Training on a GPU repeats bit for bit, more slowly. On a CPU it always does."""
    processes: int = 1
    """Processes of one job, each with a GPU if there are any."""
    shards: int | None = None
    """Processes that share one copy of the weights: all by default, and 1 replicates them."""
    context_parallel: int | None = None
    """Processes that share a row. By default the fewest that keep to `micro_batch_tokens`."""
    checkpoint_minutes: float = 20.0
    keep_checkpoints: int = 2
    progress_seconds: float = 30.0
    peak_tflops: float | None = None
    """The denominator of MFU. By default the card's published peak, else a measured one."""

    def __post_init__(self) -> None:
        require_positive(self, "micro_batch_tokens", "keep_checkpoints", "peak_tflops")
        require_positive(self, "processes", "shards", "context_parallel")
