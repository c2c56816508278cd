"""The loop that pretraining and extension share."""

import logging
import time
from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import Any

from ablate.data.mixture import Mixture
from ablate.train.checkpoints import save_checkpoint
from ablate.train.peak import peak_flops
from ablate.train.trainer import Trainer

log = logging.getLogger(__name__)

Metrics = dict[str, Any]


@dataclass(frozen=True)
class Outcome:
    steps: int
    divergence: str | None = None
    tokens_per_second: float | None = None
    mfu: float | None = None


def train(
    trainer: Trainer,
    mixture: Mixture,
    stop_step: int,
    checkpoints: Path,
    record: Callable[[Metrics], None],
    label: str = "train",
) -> Outcome:
    """Step until `stop_step` or divergence, saving now and then, and `record` each step."""
    runtime, batch_tokens = trainer.runtime, trainer.stage.batch_tokens
    peak = (runtime.peak_tflops or 0) * 1e12 or peak_flops(trainer.device, trainer.dtype)
    first_step, flops = trainer.steps_done, 0
    started = last_saved = last_shown = last_step = time.monotonic()
    while trainer.steps_done < stop_step:
        result = trainer.step([mixture.batch(rows) for rows in trainer.micro_batch_rows()])
        if reason := trainer.divergence(result):
            return Outcome(trainer.steps_done, reason)
        now = time.monotonic()
        seconds, last_step = now - last_step, now
        flops += result.flops
        metrics: Metrics = {
            "step": trainer.steps_done,
            "tokens": trainer.steps_done * batch_tokens,
            "loss": result.loss,
            "grad_norm": result.grad_norm,
            "lr": result.lr,
            "tokens_per_second": batch_tokens / seconds,
            "mfu": result.flops / seconds / peak,
        }
        record(metrics)
        if now - last_shown >= runtime.progress_seconds or trainer.steps_done == stop_step:
            last_shown = now
            pace = (now - started) / (trainer.steps_done - first_step)
            _show_progress(label, metrics, stop_step, pace)
        if now - last_saved >= runtime.checkpoint_minutes * 60 and trainer.steps_done < stop_step:
            save_checkpoint(trainer, checkpoints)
            last_saved = time.monotonic()
    if trainer.steps_done == first_step:
        return Outcome(stop_step)
    seconds = last_step - started
    tokens = (stop_step - first_step) * batch_tokens
    return Outcome(stop_step, tokens_per_second=tokens / seconds, mfu=flops / seconds / peak)


def _show_progress(label: str, metrics: Metrics, stop_step: int, seconds_per_step: float) -> None:
    left = timedelta(seconds=round(seconds_per_step * (stop_step - metrics["step"])))
    loss = "none" if metrics["loss"] is None else f"{metrics['loss']:.3f}"
    log.info(
        f"{label}: step {metrics['step']}/{stop_step}, loss {loss}, "
        f"{metrics['tokens_per_second']:,.0f} tokens/s, MFU {metrics['mfu']:.0%}, {left} left"
    )
