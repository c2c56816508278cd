"""Flaws of a study that are cheap to fix before it runs."""

from collections import defaultdict
from collections.abc import Iterator

from ablate.data.summary import concerns
from ablate.model.folders import is_ours, weight_files
from ablate.study.plan.plan import Plan
from ablate.study.plan.stages.weights import ModelStage, Training
from ablate.study.store.root import MODEL
from ablate_base.runs import size_mismatch
from ablate_base.spelling import format_length


def flaws(plan: Plan) -> list[str]:
    checks = (_seeds, _twins, _windows, _sizes, _scoring, _chat, _pruned)
    return list(dict.fromkeys(line for check in checks for line in check(plan)))


def data_concerns(plan: Plan) -> list[str]:
    """Of the sources that are tokenised."""
    return [
        f"{use.name}: {concern}"
        for use in plan.data_uses
        for concern in concerns(use.summary(plan.root), use.settings.length, use.kind == "extend")
    ]


def _seeds(plan: Plan) -> Iterator[str]:
    if not any(plan.stages_like(ModelStage)):
        return
    seeds = len({run.config.seed for run in plan.runs})
    cells = len({run.cell.label for run in plan.runs})
    if cells > 1 and seeds == 1:
        yield "With one seed, noise is unknown and no effect can be called real; add seed=0,1,2."
    elif cells > 1 and (degrees := (cells - 1) * (seeds - 1)) < 6:
        yield (
            f"{seeds} seeds leave {degrees} degrees of freedom for the noise, so intervals will "
            "be wide."
        )
    if cells > 1 and not all(run.config.init.paired for run in plan.runs):
        yield "init.paired is off, so cells differ in their initial values as well."


def _twins(plan: Plan) -> Iterator[str]:
    cells: dict[str, dict[str, None]] = defaultdict(dict)
    for run in plan.runs:
        cells[run.evaluations[-1].id][run.cell.label] = None
    for first, second, *_ in [labels for labels in cells.values() if len(labels) > 1][:1]:
        yield (
            f"Some cells are the same experiment, such as {first} and {second}; a level changes "
            "nothing there."
        )


def _windows(plan: Plan) -> Iterator[str]:
    for evaluation in (evaluation for run in plan.runs for evaluation in run.evaluations):
        stage = evaluation.parent
        if isinstance(stage, Training) and "S" in stage.architecture.window_pattern:
            window, length = stage.architecture.window, stage.settings.length
            if window >= length:
                yield (
                    f"A window of {format_length(window)} is inert in {stage.name} at "
                    f"{format_length(length)}: it hides nothing there, so the model does not "
                    "learn to live with it."
                )


def _sizes(plan: Plan) -> Iterator[str]:
    if mismatch := size_mismatch([run.parameters for run in plan.runs if run.parameters]):
        yield mismatch


def _scoring(plan: Plan) -> Iterator[str]:
    protocols = defaultdict(set)
    for last in (run.evaluations[-1] for run in plan.runs):
        trained = last.parent.trained_length
        for exam in last.exams:
            asked = exam.items.questions
            protocols[asked.task.name, asked.length].add(last.protocol(exam))
            if trained and asked.length > trained:
                yield (
                    f"Some cells end at {format_length(trained)}, but are scored at "
                    f"{format_length(asked.length)}."
                )
    if any(len(each) > 1 for each in protocols.values()):
        yield "Cells are scored under different protocols, and a report never compares those."


def _chat(plan: Plan) -> Iterator[str]:
    for last in (run.evaluations[-1] for run in plan.runs if run.config.eval.chat):
        if not last.uses_chat:
            yield "eval.chat changes nothing, since no task has `chat: true`."


def _pruned(plan: Plan) -> Iterator[str]:
    root = plan.root
    needed = {need for key in plan.graph if not root.has_result(key) for need in plan.graph[key]}
    folders = (root.stage(need) / MODEL for need in needed)
    if count := sum(is_ours(folder) and not weight_files(folder) for folder in folders):
        yield (
            f"New work follows from {count} stages whose weights were pruned, and fails unless "
            "its outputs are stored; delete those stages' folders to train them again."
        )
