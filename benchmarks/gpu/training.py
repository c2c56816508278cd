"""A step of several passes against transformers. The two take turns, as each fills the card."""

import statistics
from collections.abc import Callable
from importlib.util import find_spec
from typing import Any

import torch
from transformers import AttentionInterface

from ablate.data.mixture import Batch
from ablate.model.accounting import training_flops
from ablate.model.attention.contract import Kernel, Spans
from ablate.model.config import ModelConfig
from ablate.model.initialisation import build_model
from ablate.model.weights import to_transformers
from ablate.train.config import Runtime, StageConfig
from ablate.train.peak import peak_flops
from ablate.train.trainer import Trainer
from benchmarks.gpu.models import MODELS, clear_gpu, peak_gigabytes, random_weights
from benchmarks.measure import Options, Row, ratio_row, timed
from benchmarks.training import Step, peer_optimizer, random_batch, same_step, transformers_step

_STEP_TOKENS, _PASS_TOKENS = 131_072, 32_768


def step_time(name: str, length: int, options: Options) -> Row:
    model, rows = MODELS[name], _STEP_TOKENS // length
    stage = StageConfig(length, batch_tokens=_STEP_TOKENS, z_loss=0)
    runtime = Runtime(
        kernel=options.kernel, compile=options.compile, micro_batch_tokens=_PASS_TOKENS
    )
    clear_gpu()
    trainer = Trainer(model, random_weights, stage, runtime, options.device, options.dtype)
    kernel, fit = trainer.kernel, trainer.fit
    batches = [random_batch(model, (length,) * len(p)) for p in fit.layout.passes(range(rows), 0)]
    ours, our_result, our_peak = _measure(_our_step(trainer, batches), options)
    del trainer
    peer, peer_result, peer_peak = _measure_peer(model, batches, kernel.attend, options)
    mfu = training_flops(model, [length] * rows) / ours / peak_flops(options.device, options.dtype)
    return ratio_row(ours, peer, "s") | {
        **same_step(our_result, peer_result),
        "mfu": mfu,
        "tokens_per_second": _STEP_TOKENS / ours,
        "kernel": kernel.name,
        "recomputed_layers": sum(level != "none" for level in fit.recomputed),
        "peak_gb": our_peak,
        "estimated_gb": fit.peak_bytes / 1e9,
        "peer_peak_gb": peer_peak,
        "peer_has_liger": bool(find_spec("liger_kernel")),
    }


def _our_step(trainer: Trainer, batches: list[Batch]) -> Step:
    return lambda: ((result := trainer.step(batches)).loss or 0.0, result.grad_norm)


def _measure(step: Callable[[], Any], options: Options) -> tuple[float, Any, float]:
    first = step()
    return (
        statistics.median(timed(step)[0] for _ in range(options.repeats)),
        first,
        peak_gigabytes(),
    )


def _measure_peer(
    config: ModelConfig, batches: list[Batch], kernel: Kernel, options: Options
) -> tuple[float, Any, float]:
    """It recomputes only if it runs out of memory otherwise."""
    for recomputes in (False, True):
        clear_gpu()
        try:
            return _measure(_peer_step(config, batches, kernel, recomputes, options), options)
        except torch.OutOfMemoryError:
            if recomputes:
                raise
    raise AssertionError


def _peer_step(
    config: ModelConfig, batches: list[Batch], kernel: Kernel, recomputes: bool, options: Options
) -> Step:
    """With our attention kernel, and with Liger's kernels or else torch.compile."""
    model = to_transformers(build_model(config, random_weights)).to(options.device).train()
    spans = Spans.of(batches[0].lengths, options.device)

    @torch.compiler.disable
    def attend(_: Any, *tensors: Any, sliding_window: int | None = None, **__: Any) -> Any:
        query, key, value = (t.transpose(1, 2).flatten(0, 1).bfloat16() for t in tensors[:3])
        attended = kernel(query, key, value, spans, sliding_window)
        return attended.unflatten(0, (len(tensors[0]), -1)), None

    AttentionInterface.register("longablate", attend)
    model.set_attn_implementation("longablate")
    if recomputes:
        model.gradient_checkpointing_enable()
    if find_spec("liger_kernel"):
        from liger_kernel.transformers import apply_liger_kernel_to_qwen3

        apply_liger_kernel_to_qwen3(model=model)
    elif options.compile:
        for layer in model.model.layers:
            layer.compile()
    optimizer = peer_optimizer(model)
    return lambda: transformers_step(model, optimizer, batches, len(batches[0].lengths))
