"""Load stored or outside weights, as copies that no later write can reach."""

import logging
from pathlib import Path

import torch

from ablate.infer.engine import Engine
from ablate.infer.fallback import TransformersEngine
from ablate.model.adoption import DisagreementError, adopted
from ablate.model.config import ModelConfig
from ablate.model.devices import compute_dtype, resolve_device
from ablate.model.folders import is_ours, pruned, weight_files
from ablate.model.initialisation import Weights, build_model
from ablate.model.pretrained import load_model
from ablate.model.weights import given_weights, stored_weights
from ablate.study.inputs.outside import OutsideModel
from ablate.study.plan.stages.weights import Given, ModelStage
from ablate.study.store.root import RunRoot
from ablate.train.config import Runtime
from ablate_base.errors import require

log = logging.getLogger(__name__)


def weights_of(stage: ModelStage, root: RunRoot, compares: bool = True) -> Weights:
    """These still read the files. Call `verify_weights` once they are copied."""
    if isinstance(stage, Given):
        return outside_weights(stage.outside, compares)
    require(weight_files(folder := stage.folder(root)), pruned(folder))
    return stored_weights(folder)


def outside_weights(outside: OutsideModel, compares: bool = True) -> Weights:
    outside.verify()  # For a clear message where loading would trip over a change.
    if is_ours(outside.folder):
        return stored_weights(outside.folder)
    return given_weights(adopted(outside.folder, outside.files, compares).state_dict())


def own_engine(
    weights: Weights, model: ModelConfig, precision: str, runtime: Runtime, cache_bits: int = 16
) -> Engine:
    device = resolve_device(runtime.device)
    dtype = compute_dtype(precision, device)
    decoder = build_model(model, lambda *which: weights(*which).to(device, dtype, copy=True))
    bits = cache_bits if cache_bits < 16 else None
    return Engine(decoder, device, dtype, runtime.kernel, bits, compile=runtime.compile)


def outside_engine(
    outside: OutsideModel,
    model: ModelConfig | None,
    precision: str,
    runtime: Runtime,
    cache_bits: int = 16,
) -> Engine | TransformersEngine:
    engine: Engine | TransformersEngine | None = None
    try:
        if model:
            engine = own_engine(outside_weights(outside), model, precision, runtime, cache_bits)
    except DisagreementError as error:
        if cache_bits < 16 or (model and model.effective() != outside.architecture):
            raise
        log.warning("transformers runs this model, since %s", error)
    if not engine:
        outside.verify()
        device = resolve_device(runtime.device)
        engine = TransformersEngine(_loaded(outside, compute_dtype(precision, device)), device)
    outside.verify()
    return engine


def _loaded(outside: OutsideModel, dtype: torch.dtype) -> object:
    base = outside.base or outside
    start, adapter = base.start, outside.folder if outside.base else None
    if start.trust_code and not base.is_local:  # Only the hub knows all the files of its code.
        return load_model(Path(str(start.model)), dtype, base.folder.name, True, adapter)
    return load_model(base.folder, dtype, None, start.trust_code, adapter)
