"""Write our tasks as a folder that lm-eval's own command line runs, on any of its back ends."""

import json
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import yaml

from evals.assets import read_jsonl
from evals.errors import TaskError
from evals.items import build_items
from evals.metrics import METRICS, as_points, score_reply
from evals.prompts import Prompter
from evals.runner import cut_at_stop
from evals.scoring import LIKELIHOOD

GROUP = "longablate"
_LOADER = """from functools import partial
from pathlib import Path

from evals.harness import tasks

documents = partial(tasks.documents, Path(__file__).parent)
"""


def write_tasks(prompters: Iterable[tuple[Prompter, Path]], folder: Path) -> list[str]:
    """Each prompter comes with its data folder. Returns the names of the lm-eval tasks."""
    folder.mkdir()
    (folder / "loader.py").write_text(_LOADER)
    return [name for prompter, data in prompters for name in _write_task(prompter, data, folder)]


def _write_task(prompter: Prompter, data: Path, folder: Path) -> Iterable[str]:
    task = prompter.task
    if task.kind == "perplexity" or prompter.is_chat:
        raise TaskError(
            f"{task.name} cannot run in lm-eval with perplexity or eval.chat; use `ablate eval`"
        )
    name = re.sub(r"\W", "_", f"{GROUP}_{task.name}_{prompter.length}")
    with (folder / f"{name}.jsonl").open("x", encoding="utf-8") as file:
        for item, text in build_items(prompter, data):
            grading = json.dumps({"kind": task.kind, "stop": task.stop, "answers": item.answers})
            row = {"prompt": text, "gold": prompter.tokenizer.decode(item.gold), "grading": grading}
            file.write(json.dumps(row) + "\n")
    # Stop strings apply when scoring, since lm-eval would stop at a newline before the answer.
    generation = {"until": [], "max_gen_toks": task.new_tokens, "do_sample": False}
    variants = {
        name: (
            "score_generation",
            METRICS[task.kind],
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
    return as_points(score_reply(grading["kind"], reply, grading["answers"]))


def score_likelihood(_: dict[str, str], results: list[tuple[float, bool]]) -> dict[str, float]:
    return {LIKELIHOOD: results[0][0]}
