"""The tasks of a user's own HELMET checkout, whose code builds and scores them."""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any

import yaml

from ablate_base.benchmarks import helmet_cluster, helmet_listing
from ablate_base.errors import suggestion
from ablate_base.spelling import Spelled, parse_list
from evals.assets import Row, read_jsonl
from evals.errors import TaskError
from evals.sources.base import Request, Stored
from evals.sources.helmet_bridge import SCRIPT
from evals.sources.helmet_files import recorded_depth
from evals.task import Record, Task

# A config lists these for each of its tasks, with commas between.
_PER_TASK = ("datasets", "test_files", "demo_files", "input_max_length", "generation_max_length")
_NOT_GREEDY = ("do_sample", "generation_min_length", "thinking")
_OF_THE_MODEL = ("model_name_or_path", "output_dir", "rope_theta", "debug", "count_tokens")


@dataclass(frozen=True)
class Checkout:
    checkout: str
    """Its folder. Naming it is the consent to run its code."""
    configs: Annotated[tuple[str, ...], Spelled(parse_list)]
    """Names in its `configs` folder, such as recall_short, or paths from the checkout."""
    python: str | None = None
    """An interpreter with HELMET's requirements. By default this one."""

    @cached_property
    def commit(self) -> str:
        with suppress(OSError, subprocess.CalledProcessError):
            command = ["git", f"--git-dir={self.checkout}/.git", "rev-parse", "HEAD"]
            return subprocess.check_output(command, text=True, stderr=subprocess.DEVNULL)[:7]
        return "unversioned"

    def tasks(self, samples: int | None, is_chat: bool) -> Iterator[tuple[Task, int]]:
        """Each with its length."""
        if not Path(self.checkout, "eval.py").is_file():
            raise TaskError(f"eval.helmet.checkout: {self.checkout} has no eval.py; clone HELMET")
        for arguments in (each for name in self.configs for each in self._entries(name)):
            arguments["use_chat_template"] = is_chat and bool(arguments.get("use_chat_template"))
            arguments["max_test_samples"] = samples or arguments.get("max_test_samples")
            name, category, metrics = helmet_listing(arguments["datasets"])
            task = HelmetTask(
                name,
                "helmet.checkout",
                "helmet",
                metrics,
                category,
                {"arguments": arguments, "commit": self.commit},
                samples=arguments["max_test_samples"] or Task.samples,
                new_tokens=int(arguments["generation_max_length"]),
                stop=("\n", "\n\n") if arguments.get("stop_newline") else (),
                likelihood=category in ("recall", "rag", "icl") and not name.endswith("_mv"),
                verbatim=True,
                chat=arguments["use_chat_template"],
                checkout=self,
            )
            yield task, int(arguments["input_max_length"])

    def _entries(self, name: str) -> Iterator[dict[str, Any]]:
        known = {path.stem: path for path in Path(self.checkout, "configs").glob("*.yaml")}
        path = known.get(name.removesuffix(".yaml")) or Path(self.checkout, name)
        if not path.is_file():
            raise TaskError(f"HELMET has no config {name}; {suggestion(name, sorted(known))}")
        try:
            config = yaml.safe_load(path.read_bytes())
            columns = [str(config[key] or "").split(",") for key in _PER_TASK]
            count = len(columns[0])
            rows = list(zip(*(c * count if len(c) == 1 else c for c in columns), strict=True))
        except (yaml.YAMLError, KeyError, TypeError, ValueError):
            raise TaskError(f"{path} must list {', '.join(_PER_TASK)} for each task") from None
        if setting := next(filter(config.get, _NOT_GREEDY), None):
            raise TaskError(f"{path} sets {setting}, but our engine is plain greedy; drop it")
        shared = {key: value for key, value in config.items() if key not in _OF_THE_MODEL}
        return (shared | dict(zip(_PER_TASK, row, strict=True)) for row in rows)

    def run(self, task: Task, scratch: Path, **job: Any) -> Iterator[Row]:
        (scratch / "job.json").write_text(json.dumps(job | task.options))
        command = [self.python or sys.executable, "-B", SCRIPT, str(scratch / "job.json")]
        # HELMET orders some items by hash.
        environment = os.environ | {"PYTHONHASHSEED": "0"}
        try:
            subprocess.run(
                command,
                cwd=self.checkout,
                env=environment,
                check=True,
                capture_output=True,
                stdin=subprocess.DEVNULL,
                errors="replace",
            )
        except (OSError, subprocess.CalledProcessError) as error:
            said = (getattr(error, "stderr", "").strip() or str(error)).splitlines()[-1]
            raise TaskError(
                f"HELMET's code failed on {task.name} ({said}); check its data folder, or name an "
                "interpreter with its requirements in eval.helmet.python"
            ) from error
        return (row for _, row in read_jsonl(scratch / "items.jsonl"))


@dataclass(frozen=True, kw_only=True)
class HelmetTask(Task):
    checkout: Checkout

    @property
    def files(self) -> list[Path]:
        """Its code too, since a commit says nothing of later edits."""
        folder, arguments = Path(self.checkout.checkout), self.options["arguments"]
        data = filter(None, (arguments["test_files"], arguments["demo_files"]))
        return [*sorted(folder.glob("*.py")), *(folder / name for name in data)]


def _records(request: Request) -> Iterator[Record]:
    task = request.task
    assert isinstance(task, HelmetTask)
    assert request.tokenizer is not None
    with tempfile.TemporaryDirectory() as scratch:
        request.tokenizer.save_for_transformers(folder := Path(scratch, "tokenizer"))
        job = {"tokenizer": str(folder), "chat_template": request.tokenizer.chat_template}
        for index, row in enumerate(task.checkout.run(task, Path(scratch), **job)):
            depth = recorded_depth(row, row["ctxs"]) if "ctxs" in row else None
            yield Record([], row, row.get("answer"), helmet_cluster(row, index), depth=depth)


RECORDS = Stored(_records)
