"""What each stage costs. FLOPs are upper bounds: they take a row to hold one document."""

from collections import defaultdict
from dataclasses import dataclass
from functools import cache

from ablate.model.accounting import forward_flops, parameter_count, training_flops
from ablate.model.config import ModelConfig
from ablate.study.plan.stages import Evaluation, Stage, Training, Weights
from ablate.study.plan.study import Study
from ablate.train.config import Runtime
from ablate.train.memory import training_memory

_WEIGHT_BYTES, _CHECKPOINT_BYTES = 4, 12


@dataclass(frozen=True)
class Price:
    flops: int = 0
    peak_memory_bytes: int | None = None
    """Of one process, in training."""
    disk_bytes: int = 0
    """What stays once the stage is done."""
    checkpoint_bytes: int = 0
    """What it needs as well while it runs."""


def price_stages(study: Study, runtime: Runtime) -> dict[str, Price]:
    stops = defaultdict(list)
    for stage in study.stages.values():
        if isinstance(stage, Training):
            stops[stage.trajectory].append(stage.stop_step)
    return {key: _price(stage, runtime, stops) for key, stage in study.stages.items()}


def _price(stage: Stage, runtime: Runtime, stops: dict[str, list[int]]) -> Price:
    if isinstance(stage, Evaluation):
        return Price(_evaluation_flops(stage))
    assert isinstance(stage, Weights)
    parameters = parameter_count(stage.architecture)
    if not isinstance(stage, Training):
        return Price(disk_bytes=_WEIGHT_BYTES * parameters)
    model, settings = stage.trained_model, stage.settings
    start = max((stop for stop in stops[stage.trajectory] if stop < stage.stop_step), default=0)
    rows = (stage.stop_step - start) * settings.rows_per_step
    return Price(
        rows * training_flops(model, [settings.length]),
        sum(training_memory(model, settings, runtime, stage.precision)),
        (_WEIGHT_BYTES + _CHECKPOINT_BYTES * stage.can_continue) * parameters,
        _CHECKPOINT_BYTES * (runtime.keep_checkpoints + 1) * parameters,
    )


def _evaluation_flops(stage: Evaluation) -> int:
    if not (model := stage.parent.model):
        return 0
    flops = sum(each.task.samples * _prefill_flops(model, each.length) for each in stage.item_sets)
    if check := stage.validation:
        flops += check.tokens * forward_flops(model, [check.length]) // check.length
    return flops


@cache
def _prefill_flops(model: ModelConfig, length: int) -> int:
    return forward_flops(model, [length], 1)
