"""What must hold before any compute, beyond each cell's own settings."""

from ablate.data.store import token_dtype
from ablate.study.execute.prepare import DataRoot
from ablate.study.launch import slurm
from ablate.study.plan.stages import Given, Training, Weights
from ablate.study.plan.study import Study
from ablate.train.config import Runtime
from ablate.train.layout import plan_layout
from ablate_base.errors import UsageError, require
from ablate_base.spelling import format_bytes, format_count


def job_runtime(study: Study) -> Runtime:
    """The runtime as jobs will have it, checked against every stage's shape."""
    runtime, launcher = study.runs[0].config.runtime, study.composer.compose().hydra.launcher
    if slurm.is_slurm(launcher):
        runtime = slurm.slurm_runtime(launcher, runtime)
    for stage in study.stages.values():
        if isinstance(stage, Training):
            plan_layout(stage.architecture, stage.settings, runtime, runtime.processes)
    return runtime


def missing_data(study: Study) -> list[str]:
    assets = [str(asset.path(data)) for asset, data in study.inputs.missing_assets]
    more = f" and {len(assets) - 1} more benchmark files" if len(assets) > 1 else ""
    fetch = [
        f"{path}{more}; `ablate data` with the same arguments fetches them" for path in assets[:1]
    ]
    return [*study.inputs.missing, *fetch]


def require_data(study: Study) -> None:
    if missing := missing_data(study):
        raise UsageError("data is missing: " + "; ".join(missing))


def require_devices(study: Study, runtime: Runtime) -> None:
    """Only for jobs on this machine. Elsewhere each job checks before its first step."""
    if runtime.device != "cpu":
        _require_enough_gpus(study, runtime)
    if runtime.kernel != "auto" or runtime.device == "cuda":
        _require_kernels(study, runtime)


def _require_enough_gpus(study: Study, runtime: Runtime) -> None:
    """Counting them takes none of their memory, as trying a kernel would."""
    import torch

    if gpus := torch.cuda.device_count():
        require(
            runtime.processes <= gpus,
            f"runtime.processes is {runtime.processes}, but this machine has {gpus} GPUs; lower "
            "it, or add hydra/launcher=submitit_slurm",
        )
        require(
            not any(
                isinstance(s, Training) and s.precision == "fp32" for s in study.stages.values()
            ),
            "precision=fp32 has no GPU kernel; use precision=bf16 or runtime.device=cpu",
        )


def _require_kernels(study: Study, runtime: Runtime) -> None:
    from ablate.model.attention.select import select_kernel
    from ablate.model.devices import compute_dtype, resolve_device

    device = resolve_device(runtime.device)
    for stage in study.stages.values():
        weights = stage if isinstance(stage, Weights) else stage.parent
        if weights and weights.model:
            select_kernel(
                runtime.kernel,
                device,
                compute_dtype(stage.precision, device),
                weights.model.key_dim,
                runtime.deterministic,
            )


def unprepared(study: Study) -> list[str]:
    """What the first run will download or tokenise."""
    data, lines = DataRoot(study.inputs.data_root), []
    for stage in (evaluation.parent for run in study.runs for evaluation in run.evaluations):
        if isinstance(stage, Given) and not stage.outside.weights:
            lines.append(f"the weights of {stage.outside.start.model}")
        for corpus in stage.data.corpora.values() if isinstance(stage, Training) else ():
            if not data.store_folder(corpus).exists():
                hub, size = corpus.source.hub, ""
                if tokens := corpus.source.max_tokens:
                    disk = tokens * token_dtype(stage.architecture.vocab_size).itemsize
                    size = f", up to {format_count(tokens)} tokens and {format_bytes(disk)} of disk"
                lines.append(f"the source {corpus.name}{f' ({hub.name})' if hub else ''}{size}")
    return list(dict.fromkeys(lines))
