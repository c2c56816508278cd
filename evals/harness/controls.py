"""Stock lm-eval tasks, as short-context controls."""

import math
from functools import cache
from typing import Any

from ablate_base.errors import suggestion
from evals.errors import TaskError
from evals.protocols import LanguageModel, Tokenizer

# lm-eval gives these from 0 to 1, where our tables run to 100.
_SHARES = {"acc", "acc_norm", "acc_mutual_info", "acc_bytes", "exact_match", "pass@1"}


def _manager(path: str | None, with_stock: bool) -> Any:
    from lm_eval.tasks import TaskManager

    return TaskManager(include_path=path, include_defaults=with_stock)


_stock_manager = cache(_manager)


def _manager_of(name: str, path: str | None) -> Any:
    """Stock tasks take seconds to index, so it is done once. A user's own may have been edited."""
    for index, with_stock in ((_manager, False), (_stock_manager, True)):
        if name in (manager := index(path, with_stock)).all_tasks:
            return manager
    hint = suggestion(name, manager.all_tasks, "`lm_eval ls tasks` lists them")
    raise TaskError(f"lm-eval has no task {name}; {hint}")


def check_controls(names: list[str], path: str | None) -> None:
    """Loading a task also fetches its data, so that jobs find it in the cache."""
    for name in names:
        manager = _manager_of(name, path)
        try:
            manager.load([name])
        except Exception as error:  # Each task loads its data in its own way.
            raise TaskError(
                f"cannot load the lm-eval task {name} ({str(error).partition(chr(10))[0]}); run "
                "`ablate data` where the hub is reachable, or drop it from eval.lm_eval"
            ) from error


def run_control(
    name: str,
    model: LanguageModel,
    tokenizer: Tokenizer,
    max_length: int,
    limit: int | None,
    path: str | None,
) -> dict[str, dict[str, float]]:
    """Each task's metrics. A group gives its tasks and itself."""
    from lm_eval import simple_evaluate

    from evals.harness.model import HarnessModel

    output = simple_evaluate(
        HarnessModel(model, tokenizer, max_length),
        tasks=[name],
        limit=limit,
        task_manager=_manager_of(name, path),
        bootstrap_iters=0,
        log_samples=False,
    )
    return {task: _metrics(values) for task, values in output["results"].items()}


def _metrics(values: dict[str, Any]) -> dict[str, float]:
    metrics = {}
    for key, value in values.items():
        metric, _, variant = key.partition(",")
        if (
            variant
            and not metric.endswith("_stderr")
            and isinstance(value, int | float)
            and math.isfinite(value)
        ):
            metrics[key.removesuffix(",none")] = float(value) * (100 if metric in _SHARES else 1)
    return metrics
