"""Commands on large inputs. These have no peer, so the ratio is the time allowed over the time."""

import statistics
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from ablate.data.tokenizer import Tokenizer
from ablate.study.plan.plan import Plan
from ablate.study.plan.planner import make_plan
from ablate.study.plan.stages.evaluation import Evaluation
from ablate.study.settings.composer import Composer
from ablate.study.settings.studyfile import read_study
from ablate.study.store.root import METRICS, RESULT
from ablate.study.store.studies import save_study
from ablate_base.files import write_record
from benchmarks.evaluation import MODEL
from benchmarks.measure import Options, Row, command_seconds, ratio_row, timed
from evals.catalog import resolve_tasks
from evals.kinds import kind_of
from evals.kinds.base import Order
from evals.prompts import Prompter

_SUITE = ("eval=recall", "eval.samples=100", "eval.lengths=[8k,32k,64k]", "extend.via=[]")
_METRICS = ("substring_exact_match", "answer_log_likelihood", "f1")


def commands(options: Options) -> Iterator[Row]:
    def row(case: str, allowed: float, *arguments: object) -> Row:
        seconds = [command_seconds("ablate", *arguments) for _ in range(options.repeats)]
        return {"case": case} | ratio_row(statistics.median(seconds), allowed, "s")

    yield row("help", 0.5, "--help")
    tokenizer = Tokenizer.load(MODEL)
    yield from _building(tokenizer)
    for runs, scale in ((200, 1), (2000, 10)):
        with tempfile.TemporaryDirectory() as root:
            overrides = [*_SUITE, f"seed=range({runs // 8})", f"root={root}"]
            yield row(f"plan_{runs}_runs", 3 * scale, "plan", "kv_window_qknorm", *overrides)
            _invent_results(make_plan(Composer(read_study("kv_window_qknorm"), overrides)))
            yield row(f"status_{runs}_runs", 3 * scale, "status", root)
            yield row(f"report_{runs}_runs", 30 * scale, "report", root)


def _invent_results(plan: Plan) -> None:
    """5,400 item rows and 2,000 steps a run."""
    random = np.random.default_rng(0)
    save_study(plan.root.path, plan.record())
    curve = "\n".join(
        f'{{"step": {step}, "tokens": {step}, "loss": {9 / step}}}' for step in range(1, 1001)
    )
    for stage in {stage.id: stage for run in plan.runs for stage in run.stages}.values():
        folder = plan.root.stage(stage.id)
        if not isinstance(stage, Evaluation):
            write_record(folder / RESULT, {"state": "done"})
            (folder / METRICS).write_text(curve)
            continue
        places = [
            (s.task.name, s.length, m, i)
            for s in (exam.items.questions for exam in stage.exams)
            for m in _METRICS
            for i in range(100)
        ]
        items = pd.DataFrame(places, columns=["task", "length", "metric", "item"])
        items = items.assign(
            cluster=(items["item"] // 5).astype(str),
            depth=items["item"] % 6 / 5,
            weight=1.0,
            value=random.uniform(0, 100, len(items)),
        )
        scores = items.groupby(["task", "length", "metric"], as_index=False)["value"].mean()
        scores = scores.assign(
            category="recall",
            protocol="p",
            headline=scores["metric"] == _METRICS[0],
            kv_cache_bytes=stage.parent.architecture.kv_heads,
        )
        write_record(folder / RESULT, {"state": "done", "scores": scores.to_dict("records")})
        items.to_parquet(folder / "items.parquet")


def _building(tokenizer: Tokenizer) -> list[Row]:
    tasks = resolve_tasks(
        ["synthetic_json_kv", "synthetic_multikey", "synthetic_multivalue", "synthetic_rag"],
        {},
        100,
    )
    seconds = {
        task.name: timed(
            lambda task=task: list(
                kind_of(task).build(Order(Prompter(task, tokenizer, 65_536), Path()))
            )
        )[0]
        for task in tasks
    }
    return [
        {"case": f"100_items_at_64k_{name}"} | ratio_row(each, 10, "s")
        for name, each in seconds.items()
    ]
