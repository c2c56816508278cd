"""What must hold before any compute, beyond each cell's own settings."""

from collections.abc import Collection, Mapping
from itertools import islice

from ablate.study.inputs.corpora import require_room
from ablate.study.plan.plan import Plan
from ablate.study.plan.resources import Resources
from ablate.study.plan.stages.evaluation import Evaluation
from ablate.study.plan.stages.weights import ModelStage, Training
from ablate.train.config import Runtime
from ablate_base.errors import UsageError, require
from evals.kinds import kind_of


def require_data(plan: Plan) -> None:
    if missing := plan.missing():
        raise UsageError("data is missing: " + "; ".join(missing))


def require_devices(plan: Plan, resources: Mapping[str, Resources]) -> None:
    """Only for jobs on this machine. Elsewhere each job checks before its first step."""
    if most := max(each.gpus for each in resources.values()):
        _require_enough_gpus(plan, most)
    models = {each.id: each for each in plan.stages_like(ModelStage)}
    models |= {each.id: each.parent for each in plan.stages_like(Evaluation)}
    for key, stage in models.items():
        runtime = resources[key].runtime
        if runtime.kernel != "auto" or runtime.device == "cuda":
            _require_kernel(stage, runtime)


def _require_enough_gpus(plan: Plan, most: int) -> None:
    """Counting them takes none of their memory, as trying a kernel would."""
    import torch

    if gpus := torch.cuda.device_count():
        require(
            most <= gpus,
            f"runtime.processes is {most}, but this machine has {gpus} GPUs; lower it, or add "
            "hydra/launcher=submitit_slurm",
        )
        require(
            all(stage.precision != "fp32" for stage in plan.stages_like(Training)),
            "precision=fp32 has no GPU kernel; use precision=bf16 or runtime.device=cpu",
        )


def _require_kernel(stage: ModelStage, runtime: Runtime) -> None:
    from ablate.model.attention.select import select_kernel
    from ablate.model.devices import compute_dtype, resolve_device

    if stage.model:
        device = resolve_device(runtime.device)
        dtype = compute_dtype(stage.precision, device)
        select_kernel(runtime.kernel, device, dtype, stage.model.key_dim, runtime.deterministic)


def fetch_helpers(plan: Plan, left: Collection[str]) -> None:
    """Tokenizers, evaluators and lm-eval's data, here, since a job may not reach the hub."""
    from ablate.study.execute.workplace import stored_tokenizer
    from ablate.study.inputs.outside import open_outside
    from ablate.study.settings.config import Start
    from evals.harness.controls import HarnessTask

    evaluations = [each for each in plan.stages_like(Evaluation) if each.id in left]
    sizes: dict[str, int] = {}
    for model in [*plan.stages_like(ModelStage), *(each.parent for each in evaluations)]:
        if (key := model.vocabulary.key) not in sizes:
            sizes[key] = stored_tokenizer(model.vocabulary, plan.root).reach
        require_room(sizes[key], model.model)
    controls = {(c, each.lengths): each for each in evaluations for c in each.controls}
    for (control, lengths), stage in controls.items():
        tokenizer = stored_tokenizer(stage.parent.vocabulary, plan.root)
        HarnessTask(control.name, control.folder, tokenizer).check(lengths)
    unbuilt = (exam.items for each in evaluations for exam in each.exams if exam.items.id in left)
    for rule in filter(None, {items.questions.key_tokens for items in unbuilt}):
        open_outside(Start(rule.evaluator), download=True)


def require_templates(plan: Plan, left: Collection[str]) -> None:
    from ablate.study.execute.workplace import stored_tokenizer

    for stage in (each for each in plan.stages_like(Evaluation) if each.id in left):
        vocabulary = stage.parent.vocabulary
        require(
            not stage.uses_chat or stored_tokenizer(vocabulary, plan.root).chat_template,
            f"{vocabulary.config.name} has no chat template; drop eval.chat, or that model",
        )


def try_tasks(plan: Plan, left: Collection[str]) -> None:
    """Each grader on its items. Of items that a Slurm job will build, the first is built here."""
    from ablate.study.execute.items import built_items

    evaluations = (each for each in plan.stages_like(Evaluation) if each.id in left)
    exams = {(e.items.id, e.protocol): (e.items, s.grading) for s in evaluations for e in s.exams}
    for stage, grading in exams.values():
        task, items = stage.questions.task, []
        if plan.root.has_result(stage.id):
            items = stage.open(plan.root) if grading.graders.handles(task) else []
        elif not stage.questions.key_tokens and kind_of(task).is_self_contained:
            items = list(islice(built_items(stage, plan.root, Runtime()), 1))
        grading.graders.check(task, items)
