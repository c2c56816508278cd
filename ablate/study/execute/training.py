"""Run the stages that make weights, and store them."""

import logging
import shutil
import time
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path

from torch import Tensor

from ablate.data.mixture import Mixture
from ablate.model.config import ModelConfig
from ablate.model.conversion import converted_weights
from ablate.model.devices import compute_dtype, device_name, resolve_device
from ablate.model.folders import LINEAGE_FILE, WEIGHTS_FILE
from ablate.model.initialisation import build_model, initial_weights
from ablate.model.weights import save_weights, stored_weights
from ablate.study.execute.workplace import Workplace
from ablate.study.plan.lineage import lineage_record
from ablate.study.plan.stages import Conversion, Training, Weights
from ablate.study.store.root import CHECKPOINTS, METRICS, MODEL, PROGRESS, RESULT
from ablate.train.checkpoints import load_newest_checkpoint, prune_checkpoints, save_checkpoint
from ablate.train.loop import Metrics, train
from ablate.train.trainer import Trainer
from ablate_base.files import append_line, atomically, file_digest, remove, write_record

log = logging.getLogger(__name__)

_PROGRESS_SECONDS = 5


def run_training(stage: Training, place: Workplace) -> None:
    folder, world, settings = place.root.stage(stage.id), place.world, stage.settings
    trainer = _resumed_trainer(stage, place)
    stores = place.data.stores(stage.data)
    mixture = Mixture(
        settings.mixture, stores, settings.length, settings.document_masking, stage.batch_stream
    )
    next_progress = time.monotonic() + _PROGRESS_SECONDS

    def record(metrics: Metrics) -> None:
        nonlocal next_progress
        if world.is_first:
            append_line(folder / METRICS, metrics)
            place.on_step(metrics)
            if time.monotonic() > next_progress:
                next_progress = time.monotonic() + _PROGRESS_SECONDS
                write_record(folder / PROGRESS, {"done": metrics["step"], "of": stage.stop_step})

    label = f"{place.label}, {stage.name}"
    outcome = train(trainer, mixture, stage.stop_step, folder / CHECKPOINTS, record, label)
    digest = None
    if outcome.divergence:
        log.warning("%s diverged at step %d: %s", label, outcome.steps, outcome.divergence)
    else:
        if stage.can_continue:
            save_checkpoint(trainer, folder / CHECKPOINTS)
        weights = trainer.weights()
        digest = world.on_first(lambda: _save_model(stage, stage.trained_model, weights, place))
    if world.is_first:
        result = {
            "state": "diverged" if outcome.divergence else "done",
            "reason": outcome.divergence,
            **{key: value for key, value in asdict(outcome).items() if key != "divergence"},
            "weights": digest,
            "kernel": trainer.kernel.name,
            "device": device_name(trainer.device),
            "dtype": str(trainer.dtype).removeprefix("torch."),
            "processes": world.size,
            "data": [asdict(part) for part in place.data.summary(stage) or []],
        }
        write_record(folder / RESULT, result)
        if stage.can_continue and not outcome.divergence:
            prune_checkpoints(folder / CHECKPOINTS, keep=1)
        else:
            remove(folder / CHECKPOINTS)


def _resumed_trainer(stage: Training, place: Workplace) -> Trainer:
    """From its own checkpoint, or else from the latest earlier stop of the same trajectory."""
    folder, model, world = place.root.stage(stage.id), stage.trained_model, place.world
    if stage.parent:
        weights = stored_weights(place.model_folder(stage.parent), model)
    else:
        assert stage.draw is not None
        weights = initial_weights(stage.draw.stream, stage.draw.std)
    device = resolve_device(place.runtime.device)
    dtype = compute_dtype(stage.precision, device)
    trainer = Trainer(model, weights, stage.settings, place.runtime, device, dtype, world)
    for origin in [folder, *world.on_first(lambda: _earlier_stops(stage, folder))]:
        if load_newest_checkpoint(trainer, origin / CHECKPOINTS):
            if world.is_first:
                log.info("%s, %s: resuming at step %d", place.label, stage.name, trainer.steps_done)
                if origin != folder:
                    shutil.copyfile(origin / METRICS, folder / METRICS)
            break
    return trainer


def _earlier_stops(stage: Training, folder: Path) -> list[Path]:
    results = folder.parent.glob(f"{stage.kind}-{stage.trajectory}-*/{RESULT}")
    stops = {int(path.parent.name.rpartition("-")[2]): path.parent for path in results}
    return [stops[step] for step in sorted(stops, reverse=True) if step < stage.stop_step]


def run_conversion(stage: Conversion, place: Workplace) -> None:
    assert stage.parent is not None
    if not place.world.is_first:
        return
    before, after = stage.parent.architecture, stage.architecture
    old = stored_weights(place.model_folder(stage.parent), before)
    fresh = initial_weights(stage.draw.stream, stage.draw.std)
    model = build_model(after, converted_weights(old, before, after, stage.method, fresh))
    digest = _save_model(stage, after.effective(), model.state_dict(), place)
    write_record(place.root.stage(stage.id) / RESULT, {"state": "done", "weights": digest})


def _save_model(
    stage: Weights, model: ModelConfig, weights: Mapping[str, Tensor], place: Workplace
) -> str:
    """Weights, architecture, tokenizer and lineage, in one folder. Returns the weights' digest."""
    target = place.root.stage(stage.id) / MODEL
    remove(target)
    tokenizer = place.data.tokenizer_folder(stage.vocabulary)
    with atomically(target) as scratch:
        shutil.copytree(tokenizer, scratch)
        save_weights(model, weights, scratch)
        add_bos = bool(place.data.tokenizer(stage.vocabulary).prefix)
        write_record(scratch / LINEAGE_FILE, lineage_record(stage, add_bos))
    return file_digest(target / WEIGHTS_FILE)
