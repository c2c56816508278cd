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
from ablate.model.weights import save_weights
from ablate.study.execute.engines import weights_of
from ablate.study.execute.workplace import Workplace, stored_tokenizer, verify_weights
from ablate.study.plan.stages.weights import Conversion, ModelStage, Training
from ablate.study.store.keys import content_digest
from ablate.study.store.root import CHECKPOINTS, METRICS, PROGRESS, RESULT, set_aside
from ablate.train.checkpoints import load_newest_checkpoint, prune_checkpoints, save_checkpoint
from ablate.train.loop import Metrics, train
from ablate.train.trainer import Trainer
from ablate_base.errors import DamagedError
from ablate_base.files import append_line, atomically, remove, write_record

log = logging.getLogger(__name__)

_PROGRESS_SECONDS = 5


def train_model(stage: Training, place: Workplace) -> None:
    if place.world.on_first(lambda: _recovered(stage, place)):
        return
    folder, world, settings = place.root.stage(stage.id), place.world, stage.settings
    trainer = _resumed_trainer(stage, place)
    stores = stage.data.stores(place.root)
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
    ending = train(
        trainer, mixture, stage.stop_step, folder / CHECKPOINTS, record, label, place.should_stop
    )
    digest = None
    if ending.divergence:
        log.warning("%s diverged at step %d: %s", label, ending.steps, ending.divergence)
    else:
        if stage.can_continue:
            save_checkpoint(trainer, folder / CHECKPOINTS)
        weights = trainer.weights()
        digest = world.on_first(lambda: _save_model(stage, stage.trained_model, weights, place))
    if world.is_first:
        result = {
            "state": "diverged" if ending.divergence else "done",
            "reason": ending.divergence,
            **{key: value for key, value in asdict(ending).items() if key != "divergence"},
            "weights": digest,
            "kernel": trainer.kernel.name,
            "device": device_name(trainer.device),
            "dtype": str(trainer.dtype).removeprefix("torch."),
            "processes": world.size,
            "data": [asdict(part) for part in stage.summary(place.root)],
        }
        write_record(folder / RESULT, result)
        if stage.can_continue and not ending.divergence:
            prune_checkpoints(folder / CHECKPOINTS, keep=1)
        else:
            remove(folder / CHECKPOINTS)


def _recovered(stage: ModelStage, place: Workplace) -> bool:
    """A whole model that lacks only its record needs no training."""
    if not (weights := stage.folder(place.root) / WEIGHTS_FILE).exists():
        return False
    try:
        stage.check_stored(place.root)
    except DamagedError:
        set_aside(weights.parent)
        return False
    write_record(
        place.root.product(stage.id), {"state": "done", "weights": content_digest(weights)}
    )
    return True


def _resumed_trainer(stage: Training, place: Workplace) -> Trainer:
    """From its own checkpoint, or else from the latest earlier stop of the same trajectory."""
    folder, model, world = place.root.stage(stage.id), stage.trained_model, place.world
    if stage.parent:
        weights = weights_of(stage.parent, place.root, compares=world.is_first)
    else:
        assert stage.draw is not None
        weights = initial_weights(stage.draw.stream, stage.draw.std)
    device = resolve_device(place.runtime.device)
    dtype = compute_dtype(stage.precision, device)
    trainer = Trainer(model, weights, stage.settings, place.runtime, device, dtype, world)
    if parent := stage.parent:
        world.gather(None)
        world.on_first(lambda: verify_weights(parent, place.root))
    for origin in [folder, *world.on_first(lambda: _earlier_stops(stage, folder))]:
        if load_newest_checkpoint(trainer, origin / CHECKPOINTS):
            if world.is_first:
                log.info("%s, %s: resuming at step %d", place.label, stage.name, trainer.steps_done)
                if origin != folder:
                    shutil.copyfile(origin / METRICS, folder / METRICS)
            break
    return trainer


def _earlier_stops(stage: Training, folder: Path) -> list[Path]:
    results = folder.parent.glob(f"{stage.kind}-{stage.course[0]}-*/{RESULT}")
    stops = {int(path.parent.name.rpartition("-")[2]): path.parent for path in results}
    return [stops[step] for step in sorted(stops, reverse=True) if step < stage.stop_step]


def convert(stage: Conversion, place: Workplace) -> None:
    before, after = stage.parent.architecture, stage.architecture
    old = weights_of(stage.parent, place.root)
    fresh = initial_weights(stage.draw.stream, stage.draw.std)
    model = build_model(after, converted_weights(old, before, after, stage.method, fresh))
    weights = {name: weight.clone() for name, weight in model.state_dict().items()}
    verify_weights(stage.parent, place.root)
    digest = _save_model(stage, after.effective(), weights, place)
    write_record(place.root.stage(stage.id) / RESULT, {"state": "done", "weights": digest})


def _save_model(
    stage: ModelStage, model: ModelConfig, weights: Mapping[str, Tensor], place: Workplace
) -> str:
    """Weights, architecture, tokenizer and lineage, in one folder. Returns the weights' digest."""
    target = stage.folder(place.root)
    remove(target)
    add_bos = bool(stored_tokenizer(stage.vocabulary, place.root).prefix)
    with atomically(target) as scratch:
        shutil.copytree(place.root.tokenizer(stage.vocabulary.key), scratch)
        save_weights(model, weights, scratch)
        write_record(scratch / LINEAGE_FILE, stage.lineage_record(add_bos))
    return content_digest(target / WEIGHTS_FILE)
