"""lm-eval's tasks by name: short-context controls, and its long-context tasks at our lengths."""

import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from ablate_base.benchmarks import HarnessScore, lm_eval_scores
from ablate_base.errors import first_line, suggestion
from ablate_base.spelling import format_length
from evals.errors import TaskError
from evals.protocols import LanguageModel, Tokenizer


@dataclass(frozen=True)
class HarnessTask:
    """A task, a tag or a group."""

    name: str
    folder: str | None
    """Of the user's own task files."""
    tokenizer: Tokenizer

    def lengths(self, asked: Sequence[int]) -> Sequence[int | None]:
        """Only RULER and BABILong are made to measure."""
        return asked if self._family() else [None]

    def check(self, asked: Sequence[int]) -> None:
        """Loading a task also fetches its data, so that jobs find it in the cache."""
        lengths = self.lengths(asked)
        for length in lengths if self._family() == "babilong" else lengths[:1]:
            with self._manager(length) as manager:
                try:
                    manager.load([self.name])
                except Exception as error:  # Each task loads its data in its own way.
                    raise TaskError(
                        f"cannot load the lm-eval task {self.name} ({first_line(error)}); mend "
                        "that, fetch its data with `ablate data`, or drop it from eval.lm_eval"
                    ) from error

    def scores(
        self, model: LanguageModel, length: int | None, window: int, longest: int, limit: int | None
    ) -> list[HarnessScore]:
        """A group gives its tasks and itself. `window` is for rolling losses."""
        from lm_eval import simple_evaluate

        from evals.harness.model import HarnessModel

        # A task that is made to measure has its own margins, and its prompts may pass its length.
        adapter = HarnessModel(model, self.tokenizer, window, 2 * length if length else longest)
        with self._manager(length) as manager:
            output = simple_evaluate(
                adapter, tasks=[self.name], limit=limit, task_manager=manager, bootstrap_iters=0
            )
        return [
            score._replace(length=score.length or length)
            for task, values in output["results"].items()
            for score in lm_eval_scores(task, values, output["samples"].get(task, ()))
        ]

    @contextmanager
    def _manager(self, length: int | None) -> Iterator[Any]:
        # Some tasks print as they load, which would spoil `--json`.
        with redirect_stdout(sys.stderr), tempfile.TemporaryDirectory() as scratch:
            if length is None:
                yield _index(self.name, self.folder)
                return
            self.tokenizer.save_for_transformers(Path(scratch))
            sizes = format_length(length) if self._family() == "babilong" else [length]
            is_stock = self.name not in _new_manager(self.folder, False).all_tasks
            yield _new_manager(self.folder, is_stock, tokenizer=scratch, max_seq_lengths=sizes)

    def _family(self) -> str | None:
        index = _index(self.name, self.folder).task_index
        entries = [e for e in index.values() if e.name == self.name or self.name in e.tags]
        for entry in (entry for entry in entries if entry.yaml_path):
            metrics = [str(each.get("metric")) for each in (entry.cfg or {}).get("metric_list", ())]
            if (folder := entry.yaml_path.parent.name) in ("ruler", "babilong"):
                return folder
            if any(metric.isdigit() for metric in metrics):
                return "ruler"
        return None


def _new_manager(path: str | None, with_stock: bool, **metadata: Any) -> Any:
    from lm_eval.tasks import TaskManager

    return TaskManager(include_path=path, include_defaults=with_stock, metadata=metadata)


_stock_manager = cache(_new_manager)


def _index(name: str, path: str | None) -> Any:
    """Stock tasks take seconds to index, so it is done once. A user's own may have been edited."""
    for index, with_stock in ((_new_manager, False), (_stock_manager, True)):
        if name in (manager := index(path, with_stock)).all_tasks:
            return manager
    hint = suggestion(name, manager.all_tasks, "`lm_eval ls tasks` lists them")
    raise TaskError(f"lm-eval has no task {name}; {hint}")
