"""Flaws of a study that are cheap to fix before it runs."""

from collections import defaultdict
from collections.abc import Iterator

from ablate.model.folders import is_ours, weight_files
from ablate.study.plan.stages import Training, Weights
from ablate.study.plan.study import Study
from ablate.study.store.root import MODEL
from ablate_base.runs import size_mismatch
from ablate_base.spelling import format_length
from evals.sources.own_file import has_unused_rows


def confounds(study: Study) -> list[str]:
    checks = (_seeds, _twins, _windows, _warmups, _sizes, _scoring, _unused_rows, _pruned)
    return list(dict.fromkeys(line for check in checks for line in check(study)))


def _seeds(study: Study) -> Iterator[str]:
    if not any(isinstance(stage, Weights) for stage in study.stages.values()):
        return
    seeds = len({run.config.seed for run in study.runs})
    cells = len({run.cell.label for run in study.runs})
    if cells > 1 and seeds == 1:
        yield "With one seed, noise is unknown and no effect can be called real; add seed=0,1,2."
    elif cells > 1 and (degrees := (cells - 1) * (seeds - 1)) < 6:
        yield (
            f"{seeds} seeds leave {degrees} degrees of freedom for the noise, so intervals will "
            "be wide."
        )
    if cells > 1 and not all(run.config.init.paired for run in study.runs):
        yield "init.paired is off, so cells differ in their initial values as well."


def _twins(study: Study) -> Iterator[str]:
    cells: dict[str, dict[str, None]] = defaultdict(dict)
    for run in study.runs:
        cells[run.evaluations[-1].id][run.cell.label] = None
    for first, second, *_ in [labels for labels in cells.values() if len(labels) > 1][:1]:
        yield (
            f"Some cells are the same experiment, such as {first} and {second}; a level changes "
            "nothing there."
        )


def _windows(study: Study) -> Iterator[str]:
    for evaluation in (evaluation for run in study.runs for evaluation in run.evaluations):
        stage = evaluation.parent
        if isinstance(stage, Training) and "S" in stage.architecture.window_pattern:
            window, length = stage.architecture.window, stage.settings.length
            if window >= length:
                yield (
                    f"A window of {format_length(window)} is inert in {stage.name} at "
                    f"{format_length(length)}: it hides nothing there, so the model does not "
                    "learn to live with it."
                )


def _warmups(study: Study) -> Iterator[str]:
    for stage in study.stages.values():
        if isinstance(stage, Training) and stage.settings.warmup_steps >= stage.settings.steps:
            yield (
                f"{stage.name} ends after {stage.settings.steps} steps, within its warm-up of "
                f"{stage.settings.warmup_steps}; lower {stage.kind}.warmup_steps."
            )


def _sizes(study: Study) -> Iterator[str]:
    if mismatch := size_mismatch([run.parameters for run in study.runs if run.parameters]):
        yield mismatch


def _scoring(study: Study) -> Iterator[str]:
    protocols = defaultdict(set)
    for last in (run.evaluations[-1] for run in study.runs):
        trained = last.parent.trained_length
        for item_set in last.item_sets:
            protocols[item_set.task.name, item_set.length].add(item_set.protocol)
            if trained and item_set.length > trained:
                yield (
                    f"Some cells end at {format_length(trained)}, but are scored at "
                    f"{format_length(item_set.length)}."
                )
    if any(len(each) > 1 for each in protocols.values()):
        yield "Cells are scored under different protocols, and a report never compares those."


def _unused_rows(study: Study) -> Iterator[str]:
    tasks = (each.task for run in study.runs for each in run.evaluations[-1].item_sets)
    for task in {(task.name, task.file, task.samples): task for task in tasks}.values():
        if has_unused_rows(task):
            yield (
                f"{task.name} scores only the first {task.samples} rows of its file; shuffle "
                "them, or raise its `samples`."
            )


def _pruned(study: Study) -> Iterator[str]:
    root = study.root
    needed = {parent for key, parent in study.parents.items() if not root.has_result(key)}
    folders = (root.stage(parent) / MODEL for parent in filter(None, needed))
    if count := sum(is_ours(folder) and not weight_files(folder) for folder in folders):
        yield (
            f"New work follows from {count} stages whose weights were pruned, and fails unless "
            "its outputs are stored; delete those stages' folders to train them again."
        )
