"""What a plan's runs have stored: their analysis, their models and their items."""

from collections.abc import Iterator
from functools import cache
from typing import TYPE_CHECKING, Any

from ablate.study.plan.plan import Plan
from ablate.study.plan.run import Run
from ablate.study.plan.stages.evaluation import Evaluation
from ablate.study.plan.stages.items import Items
from ablate.study.plan.stages.weights import Training
from ablate.study.settings.sweep import level_label
from ablate.study.store.root import ITEM_SCORES, REPLIES
from ablate.study.tracking.live import send_tables
from ablate_base.errors import UsageError, require, suggestion
from ablate_base.files import read_lines
from ablate_base.spelling import parse_length

if TYPE_CHECKING:
    import pandas as pd

    from ablate.model.decoder import Decoder
    from analysis import Analysis

_INITIAL = "initial"


def analysis_of(plan: Plan, **choices: Any) -> "Analysis":
    """Of this plan, whatever other commands have run in its root meanwhile."""
    from analysis import Analysis
    from analysis.sources.root import read_root

    return Analysis(read_root(plan.root.path, plan.record()), **choices)


def published(plan: Plan) -> "Analysis":
    """The analysis, once its tables have gone to wandb."""
    analysis = analysis_of(plan)
    tables = {"cells": analysis.overview, "effects": analysis.effects}
    send_tables(plan, tables | {"conditional": analysis.conditional})
    return analysis


def model_of(plan: Plan, stage: str | None, levels: dict[str, Any]) -> "Decoder":
    import torch

    from ablate.model.initialisation import build_model, initial_weights
    from ablate.study.execute.engines import weights_of
    from ablate.study.execute.workplace import verify_weights

    run, *others = _runs_at(plan, levels)
    require(not others, f"{len(others) + 1} runs have those levels; name one, such as {run.label}")
    if stage == _INITIAL:
        first = run.evaluations[0].parent
        if not (isinstance(first, Training) and first.draw):
            raise UsageError("this run starts from a checkpoint; ask for stage='pretrain'")
        return build_model(first.architecture, initial_weights(first.draw.stream, first.draw.std))
    weights = _evaluation_after(run, stage).parent
    require(weights.model, "our decoder does not express this model; load it with transformers")
    if weights.as_need:
        state = plan.root.result(weights.id).get("state")
        require(state != "diverged", f"{run.label} diverged in {weights.name}, and left no weights")
        require(state, f"{run.label} has not finished {weights.name}; call run() first")
        weights.check_stored(plan.root)
    read = weights_of(weights, plan.root)
    model = build_model(weights.architecture, lambda *key: read(*key).to(torch.float32, copy=True))
    verify_weights(weights, plan.root)
    return model


def items_of(
    plan: Plan,
    stage: str | None,
    task: str | None,
    length: int | str | None,
    levels: dict[str, Any],
) -> "pd.DataFrame":
    import pandas as pd

    tables = list(
        _item_tables(plan, _runs_at(plan, levels), stage, task, length and parse_length(length))
    )
    require(
        tables, "no such items have been scored; call run() first, or name another task or length"
    )
    return pd.concat(tables, ignore_index=True)


def _item_tables(
    plan: Plan, runs: list[Run], stage: str | None, task: str | None, length: object
) -> Iterator["pd.DataFrame"]:
    import pandas as pd

    from ablate.study.execute.items import built_items
    from ablate.study.execute.workplace import stored_tokenizer

    root, runtime = plan.root, runs[0].config.runtime

    @cache  # Runs share their prompts, so each long text is held once.
    def asked(source: Items) -> tuple[pd.DataFrame, pd.DataFrame, int]:
        is_stored = root.has_result(source.id)
        items = source.open(root) if is_stored else list(built_items(source, root, runtime))
        decode = stored_tokenizer(source.questions.vocabulary, root).decode
        rows = [
            (n, decode(i.prompt), i.answers, i.depth, len(i.prompt)) for n, i in enumerate(items)
        ]
        table = pd.DataFrame(rows, columns=["item", "prompt", "answers", "depth", "prompt_tokens"])
        return table, pd.DataFrame([item.fields for item in items]), source.scored_length(items)

    for run in runs:
        evaluation = _evaluation_after(run, stage)
        if not root.has_result(evaluation.id):
            continue
        evaluation.check_stored(root)
        scores = pd.read_parquet(root.stage(evaluation.id) / ITEM_SCORES)
        replies = read_lines(root.stage(evaluation.id) / REPLIES)
        texts = {(row["task"], row["length"], row["item"]): row["text"] for row in replies}
        for items in (exam.items for exam in evaluation.exams):
            if task not in (None, name := items.questions.task.name):
                continue
            table, fields, tokens = asked(items)
            if length in (None, tokens) and len(table):
                table = table.copy(deep=False)
                table.insert(2, "reply", [texts.get((name, tokens, n)) for n in table["item"]])
                place = {"seed": run.config.seed, "stage": evaluation.parent.name}
                place = run.cell.factors | place | {"task": name, "length": tokens}
                own = scores[(scores["task"] == name) & (scores["length"] == tokens)]
                values = own.pivot(index="item", columns="metric", values="value")
                table = pd.DataFrame(place, table.index).join(table).join(values, on="item")
                yield table.join(fields.rename(columns={name: f"{name}_field" for name in table}))


def _runs_at(plan: Plan, levels: dict[str, Any]) -> list[Run]:
    runs = plan.runs
    for name, value in levels.items():
        known = [*runs[0].cell.factors, "seed"]
        found = [each for each in known if each == name]
        found = found or [each for each in known if each.endswith(f".{name}")]
        require(len(found) == 1, f"{name} is not one factor; {suggestion(name, found or known)}")
        [factor] = found
        have = {run: str((run.cell.factors | {"seed": run.config.seed})[factor]) for run in runs}
        wanted = str(level_label(factor, value) if factor in runs[0].cell.settings else value)
        runs = [run for run in runs if have[run] == wanted]
        choices = ", ".join(dict.fromkeys(have.values()))
        require(runs, f"no run has {factor}={value}; choose from {choices}")
    return runs


def _evaluation_after(run: Run, stage: str | None) -> Evaluation:
    by_name = {evaluation.parent.name: evaluation for evaluation in run.evaluations}
    require(
        stage is None or stage in by_name,
        f"{run.label} has no stage {stage}; {suggestion(stage, by_name)}",
    )
    return by_name[stage] if stage else run.evaluations[-1]
