"""One optimiser step against transformers. It imports without the study stack."""

import multiprocessing
import re
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import accumulate
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ablate.data.mixture import IGNORED, Batch
from ablate.model.accounting import training_flops
from ablate.model.config import ModelConfig
from ablate.model.devices import compute_dtype
from ablate.model.initialisation import build_model, initial_weights
from ablate.train.config import Runtime, StageConfig
from ablate.train.peak import peak_flops
from ablate.train.trainer import Trainer
from benchmarks.measure import Options, Row, race, ratio_row

SMALL = ModelConfig(8192, 256, 4, 4, 64, 2, 704, window=1024, qk_norm="headwise")
EIGHT_DOCUMENTS = (6144, 2048, 4096, 8192, 1024, 3072, 5120, 3072)

Step = Callable[[], tuple[float, float]]
"""Returns the loss and the gradient's norm."""


def model_for(is_windowed: bool) -> ModelConfig:
    return replace(SMALL, window_ratio=0.75 * is_windowed)


def random_batch(model: ModelConfig, lengths: tuple[int, ...]) -> Batch:
    tokens = np.random.default_rng(0).integers(model.vocab_size, size=sum(lengths))
    targets = np.roll(tokens, -1)
    targets[[end - 1 for end in accumulate(lengths)]] = IGNORED
    return Batch(tokens, targets, lengths)


def our_step(
    model: ModelConfig, batch: Batch, options: Options, saves_memory: bool = False
) -> Step:
    length = len(batch.tokens)
    stage = StageConfig(length, batch_tokens=length, z_loss=0)
    runtime = Runtime(compile=options.compile)
    if saves_memory:
        runtime = replace(runtime, activation_checkpointing="selective")
    trainer = Trainer(model, initial_weights("0"), stage, runtime, options.device, options.dtype)

    def step() -> tuple[float, float]:
        result = trainer.step([batch])
        return result.loss or 0.0, result.grad_norm

    return step


def peer_step(config: ModelConfig, batch: Batch, options: Options) -> Step:
    from ablate.model.weights import to_transformers

    model = to_transformers(build_model(config, initial_weights("0"))).to(options.device).train()
    optimizer = peer_optimizer(model)
    if options.compile:
        for layer in model.model.layers:
            layer.compile()
    masks = _ready_masks(config, batch, options)
    return lambda: transformers_step(model, optimizer, [batch], **masks)


def peer_optimizer(model: Any) -> torch.optim.AdamW:
    return torch.optim.AdamW(
        model.parameters(), StageConfig().learning_rate(0), (0.9, 0.95), fused=True
    )


def _ready_masks(config: ModelConfig, batch: Batch, options: Options) -> dict[str, Any]:
    """Built once and shared by the layers. By default each layer of each step makes its own."""

    def mask(window: int) -> torch.Tensor:
        bias = torch.full((len(batch.tokens),) * 2, -torch.inf, dtype=options.dtype)
        for row, position in enumerate(batch.positions):
            bias[row, row - min(position, window - 1) : row + 1] = 0
        return bias[None, None]

    if not config.window_ratio:
        return {}
    full = mask(len(batch.tokens)) if len(batch.lengths) > 1 else None
    return {"attention_mask": {"sliding_attention": mask(config.window), "full_attention": full}}


def transformers_step(
    model: Any, optimizer: Any, batches: list[Batch], rows: int = 1, **masks: Any
) -> tuple[float, float]:
    """The batches must hold equally many targets."""
    is_bf16, total = compute_dtype("bf16", model.device) == torch.bfloat16, 0
    for batch in batches:
        tokens, positions, targets = (
            torch.as_tensor(values, device=model.device).view(rows, -1)
            for values in (batch.tokens, batch.positions, batch.targets)
        )
        packing = {"position_ids": positions} if len(batch.lengths) > rows else {}
        with torch.autocast(model.device.type, torch.bfloat16, is_bf16):
            loss = model(
                tokens, labels=targets, shift_labels=targets, use_cache=False, **packing, **masks
            ).loss / len(batches)
        loss.backward()
        total += loss.detach()
    norm = torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    optimizer.step()
    optimizer.zero_grad()
    return float(total), norm.item()


def same_step(ours: tuple[float, float], peer: tuple[float, float]) -> Row:
    np.testing.assert_allclose(ours[0], peer[0], atol=2e-3)
    np.testing.assert_allclose(ours[1], peer[1], rtol=0.02)
    return {"loss_difference": abs(ours[0] - peer[0])}


def step_time(is_windowed: bool, lengths: tuple[int, ...], options: Options) -> Row:
    model = model_for(is_windowed)
    batch = random_batch(model, lengths)
    row = race(
        our_step(model, batch, options),
        peer_step(model, batch, options),
        same_step,
        options,
    )
    mfu = training_flops(model, lengths) / row["ours"] / peak_flops(options.device, options.dtype)
    return row | {"tokens_per_second": sum(lengths) / row["ours"], "mfu": mfu}


def _peak_gigabytes(make_step: Any, options: Options) -> float:
    model = model_for(True)
    step = make_step(model, random_batch(model, (32_768,)), options)
    step()
    # ru_maxrss would carry over the peak of the parent.
    peak = re.search(r"VmHWM:\s+(\d+)", Path("/proc/self/status").read_text())
    return int(peak[1]) * 1024 / 1e9


def step_memory(options: Options) -> Row:
    """The peak of a fresh process."""
    makers = (our_step, partial(our_step, saves_memory=True), peer_step)
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        ours, selective, peer = (pool.apply(_peak_gigabytes, (make, options)) for make in makers)
    return ratio_row(ours, peer, "GB") | {"ours_with_selective_checkpointing": selective}
