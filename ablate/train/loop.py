"""The loop that pretraining and extension share."""

import logging
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import timedelta
from itertools import chain, pairwise
from pathlib import Path
from typing import Any

from ablate.data.mixture import Batch, Mixture
from ablate.train.checkpoints import save_checkpoint
from ablate.train.peak import peak_flops
from ablate.train.trainer import Trainer

log = logging.getLogger(__name__)

Metrics = dict[str, Any]


@dataclass(frozen=True)
class Ending:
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
    label: str | None = None,
    should_stop: Callable[[], bool] = bool,
) -> Ending:
    """Step until `stop_step` or divergence, and `record` each step.

    It saves now and then. Once `should_stop`, it saves and raises KeyboardInterrupt. Progress is
    logged under `label`, if there is one.
    """
    runtime, world, batch_tokens = trainer.runtime, trainer.world, trainer.stage.batch_tokens
    peak = (runtime.peak_tflops or 0) * 1e12 or peak_flops(trainer.device, trainer.dtype)
    peak *= world.size
    first_step, flops = trainer.steps_done, 0
    started = last_saved = last_shown = last_step = time.monotonic()
    for batches in _read_ahead(trainer, mixture, range(first_step, stop_step)):
        result = trainer.step(batches)
        if reason := trainer.divergence(result):
            return Ending(trainer.steps_done, reason)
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
        is_last = trainer.steps_done == stop_step
        if label and world.is_first and (now - last_shown >= runtime.progress_seconds or is_last):
            last_shown = now
            pace = (now - started) / (trainer.steps_done - first_step)
            _show_progress(label, metrics, stop_step, pace)
        if is_last:
            break
        is_due = now - last_saved >= runtime.checkpoint_minutes * 60
        # The ranks must agree, though their clocks differ and a signal may reach only one.
        stops, is_due = max(world.gather((should_stop(), is_due)))
        if stops or is_due:
            save_checkpoint(trainer, checkpoints)
            last_saved = time.monotonic()
        if stops:
            if world.is_first:
                log.info("%s: saved step %d, and stopping", label, trainer.steps_done)
            raise KeyboardInterrupt
    if trainer.steps_done == first_step:
        return Ending(stop_step)
    seconds = last_step - started
    tokens = (stop_step - first_step) * batch_tokens
    return Ending(stop_step, tokens_per_second=tokens / seconds, mfu=flops / seconds / peak)


def _read_ahead(trainer: Trainer, mixture: Mixture, steps: range) -> Iterator[list[Batch]]:
    """Each step's batches. A thread reads the next one's while the step runs."""
    with ThreadPoolExecutor(1) as reader:
        asked = (reader.submit(trainer.batches_at, step, mixture) for step in steps)
        for current, _ in pairwise(chain(asked, [None])):
            assert current is not None
            yield current.result()


def _show_progress(label: str, metrics: Metrics, stop_step: int, seconds_per_step: float) -> None:
    left = timedelta(seconds=round(seconds_per_step * (stop_step - metrics["step"])))
    loss = "none" if metrics["loss"] is None else f"{metrics['loss']:.3f}"
    log.info(
        f"{label}: step {metrics['step']}/{stop_step}, loss {loss}, "
        f"{metrics['tokens_per_second']:,.0f} tokens/s, MFU {metrics['mfu']:.0%}, {left} left"
    )
