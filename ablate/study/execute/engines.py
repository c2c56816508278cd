"""Load stored or outside weights for inference, as copies that no later write can reach."""

from pathlib import Path

from ablate.infer.engine import Engine
from ablate.infer.fallback import TransformersEngine
from ablate.model.config import ModelConfig
from ablate.model.devices import compute_dtype, resolve_device
from ablate.model.initialisation import build_model
from ablate.model.weights import stored_weights
from ablate.study.inputs.outside import OutsideModel
from ablate.train.config import Runtime


def stored_engine(
    folder: Path, model: ModelConfig, precision: str, runtime: Runtime, cache_bits: int = 16
) -> Engine:
    device = resolve_device(runtime.device)
    dtype = compute_dtype(precision, device)
    read = stored_weights(folder, model)
    decoder = build_model(model, lambda *which: read(*which).to(device, dtype, copy=True))
    return Engine(decoder, device, dtype, runtime.kernel, cache_bits if cache_bits < 16 else None)


def outside_engine(
    outside: OutsideModel,
    model: ModelConfig | None,
    precision: str,
    runtime: Runtime,
    cache_bits: int = 16,
) -> Engine | TransformersEngine:
    outside.verify()  # Before too, for a clear message where loading would trip over a change.
    if model:
        engine = stored_engine(outside.folder, model, precision, runtime, cache_bits)
    else:
        engine = _through_transformers(outside, precision, runtime)  # type: ignore[assignment]
    outside.verify()
    return engine


def _through_transformers(
    outside: OutsideModel, precision: str, runtime: Runtime
) -> TransformersEngine:
    # Its own code may lie in files that only the hub knows of. A snapshot is named by its commit.
    start, folder = outside.start, outside.folder
    name, revision = (str(folder), None) if outside.is_local else (str(start.model), folder.name)
    device = resolve_device(runtime.device)
    dtype = compute_dtype(precision, device)
    return TransformersEngine.load(name, revision, start.trust_code, device, dtype)
