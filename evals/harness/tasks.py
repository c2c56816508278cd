"""Write our tasks as a folder that lm-eval's own command line runs, on any of its back ends."""

import json
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import yaml

from evals.assets import read_jsonl
from evals.errors import TaskError
from evals.items import Item, reached_length
from evals.kinds import kind_of
from evals.kinds.base import LIKELIHOOD, Order
from evals.kinds.replies import Replies
from evals.stopping import cut_at_stop
from evals.task import Task

GROUP = "longablate"
_LOADER = """from functools import partial
from pathlib import Path

from evals.harness import tasks

documents = partial(tasks.documents, Path(__file__).parent)
"""


def write_tasks(orders: Iterable[Order], folder: Path) -> list[str]:
    """Returns the names of the lm-eval tasks."""
    folder.mkdir()
    (folder / "loader.py").write_text(_LOADER)
    return [name for order in orders for name in _write_task(order, folder)]


def _write_task(order: Order, folder: Path) -> Iterable[str]:
    prompter = order.prompter
    task, kind = prompter.task, kind_of(prompter.task)
    if not isinstance(kind, Replies) or prompter.is_chat:
        raise TaskError(
            f"{task.name} cannot run in lm-eval, which takes only written replies without "
            "eval.chat; use `ablate eval`"
        )
    if not (built := list(kind.build(order))):
        return []
    items = [item for item, _ in built]
    length = reached_length(items, prompter.length) if task.source == "file" else prompter.length
    name = re.sub(r"\W", "_", f"{GROUP}_{task.name}_{length}")
    rules = {"kind": task.kind, "stop": task.stop, "whole_words": task.whole_words}
    with (folder / f"{name}.jsonl").open("x", encoding="utf-8") as file:
        for item, text in built:
            grading = json.dumps(rules | {"answers": item.answers, "facts": item.grading})
            row = {"prompt": text, "gold": prompter.tokenizer.decode(item.gold), "grading": grading}
            file.write(json.dumps(row) + "\n")
    new_tokens = max(item.new_tokens or task.new_tokens for item in items)
    # Stop strings apply when scoring, since lm-eval would stop at a newline before the answer.
    generation = {"until": [], "max_gen_toks": new_tokens, "do_sample": False}
    variants = {
        name: (
            "score_generation",
            kind.metrics,
            {"output_type": "generate_until", "generation_kwargs": generation},
        )
    }
    if task.likelihood:
        variants[f"{name}_likelihood"] = (
            "score_likelihood",
            (LIKELIHOOD,),
            {"output_type": "loglikelihood"},
        )
    for variant, (scorer, metrics, options) in variants.items():
        config = {
            "task": variant,
            "tag": GROUP,
            "dataset_kwargs": {"items": f"{name}.jsonl", "items_length": prompter.length},
            "test_split": "test",
            "doc_to_text": "prompt",
            "doc_to_target": "gold",
            "target_delimiter": "",
            "num_fewshot": 0,
            "metric_list": [
                {"metric": m, "aggregation": "mean", "higher_is_better": True} for m in metrics
            ],
        }
        functions = "custom_dataset: !function loader.documents\n"
        functions += f"process_results: !function {__name__}.{scorer}\n"
        (folder / f"{variant}.yaml").write_text(yaml.safe_dump(config | options) + functions)
    return variants


def documents(folder: Path, items: str, items_length: int, **model_args: Any) -> Any:
    from datasets import Dataset, DatasetDict

    limit = model_args.get("max_length") or model_args.get("max_model_len") or 0
    if int(limit) < items_length:
        raise TaskError(
            f"lm-eval would cut the prompts in silence; add max_length={items_length} to "
            "--model_args"
        )
    return DatasetDict(test=Dataset.from_list([row for _, row in read_jsonl(folder / items)]))


def score_generation(document: dict[str, str], results: list[str]) -> dict[str, float]:
    grading = json.loads(document["grading"])
    reply = cut_at_stop(results[0], grading["stop"])
    task = Task("", "", grading["kind"], likelihood=False, whole_words=grading.get("whole_words"))
    item = Item("", (), answers=grading["answers"], grading=grading.get("facts", {}))
    [scores] = kind_of(task).score(task, [item], [{"text": reply}])
    return {metric: scores[metric].value for metric in kind_of(task).metrics}


def score_likelihood(_: dict[str, str], results: list[tuple[float, bool]]) -> dict[str, float]:
    return {LIKELIHOOD: results[0][0]}
