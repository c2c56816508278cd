"""The estimate that `ablate plan` shows, against the bytes that torch really allocates."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.distributed._tools.mem_tracker import MemTracker

from ablate.data.mixture import Batch
from ablate.model.config import ModelConfig
from ablate.model.initialisation import initial_weights
from ablate.train.config import Runtime, StageConfig
from ablate.train.memory import fit_training
from ablate.train.trainer import Trainer

CPU = torch.device("cpu")
MODEL = ModelConfig(vocab_size=64, layers=6, window_ratio=0.5, window=64)


def measured_peak(model, stage, runtime, dtype=torch.float32):
    trainer = Trainer(model, initial_weights("0"), stage, runtime, CPU, dtype)
    tokens = np.arange(stage.length) % model.vocab_size
    tracker = MemTracker()
    tracker.track_external(trainer.model, trainer.optimizer)
    with tracker:
        trainer.step([Batch(tokens, tokens, (stage.length,))])
    return tracker.get_tracker_snapshot("peak")[CPU]["Total"]


@pytest.mark.parametrize("checkpointing", ["none", "selective", "full"])
@pytest.mark.parametrize(
    ("precision", "changes"),
    [
        ("fp32", {}),
        ("bf16", {"kv_heads": 1, "qk_norm": "layerwise"}),
        ("bf16", {"latent_rank": 32}),
    ],
)
def test_the_estimate_is_near_the_measured_peak(precision, changes, checkpointing):
    model, stage = replace(MODEL, **changes), StageConfig(1024, batch_tokens=1024)
    runtime = Runtime(activation_checkpointing=checkpointing)
    dtype = torch.float32 if precision == "fp32" else torch.bfloat16
    estimate = fit_training(model, stage, runtime, precision, None).peak_bytes
    ratio = estimate / measured_peak(model, stage, runtime, dtype)
    print(f"{precision} {changes} {checkpointing}: {ratio:.2f}")
    assert 0.9 <= ratio <= 1.3


def test_memory_grows_with_length_and_not_with_its_square():
    model = replace(MODEL, layers=2, kv_heads=1)
    short, long = (
        measured_peak(model, StageConfig(n, batch_tokens=n), Runtime()) for n in (2048, 4096)
    )
    assert long < 2.1 * short


def saved_bytes(model, length):
    """Of all that a compiled forward pass keeps for the backward one."""
    stage, storages = StageConfig(length, batch_tokens=length), {}
    trainer = Trainer(
        model, initial_weights("0"), stage, Runtime(compile=True), CPU, torch.bfloat16
    )

    def note(tensor):
        storages[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor

    tokens = np.arange(length) % model.vocab_size
    with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
        trainer.step([Batch(tokens, tokens, (length,))])
    return sum(storages.values()), trainer.fit.peak_bytes


@pytest.mark.slow
@pytest.mark.parametrize(
    "changes",
    [{"kv_heads": 1}, {"norm_order": "post", "qk_norm": "layerwise"}, {"latent_rank": 32}],
    ids=str,
)
def test_the_estimate_of_a_compiled_layer_is_near_what_it_keeps(changes):
    one, two = (
        saved_bytes(replace(MODEL, layers=n, window_ratio=0, **changes), 8192) for n in (1, 2)
    )
    kept, estimate = np.subtract(two, one)
    print(f"{changes}: {estimate / kept:.2f}")
    assert 1 <= estimate / kept <= 1.25


ONE_BILLION = ModelConfig(49152, 2048, 16, 16, 128, 4, 6528)


@pytest.mark.parametrize(
    ("length", "gigabytes", "rows", "levels"),
    [
        (8192, 72, 4, {"none"}),
        (8192, 36, 1, {"none"}),
        (65_536, 72, 1, {"selective", "none"}),
        (65_536, 40, 1, {"full", "selective"}),
    ],
)
def test_auto_shrinks_the_pass_before_it_recomputes_a_layer(length, gigabytes, rows, levels):
    runtime = Runtime(compile=True, micro_batch_tokens=32_768)
    fit = fit_training(ONE_BILLION, StageConfig(length), runtime, "bf16", gigabytes * 10**9)
    assert (fit.layout.rows_per_pass, set(fit.recomputed)) == (rows, levels)
    assert fit.peak_bytes <= gigabytes * 10**9
