"""Mirror runs to wandb. The files are the record, so a failure here costs only the mirror."""

import json
import math
import time
from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Self

from ablate.study.plan.run import Run, run_record
from ablate.study.plan.study import Study
from ablate.study.settings.config import Wandb
from ablate.study.store.keys import key_of
from ablate.study.store.locks import locked
from ablate.study.store.root import METRICS, RESULT, RunRoot
from ablate.study.tracking.client import forgiving, is_enabled, mode_of, open_run
from ablate_base.files import FORMAT_VERSION, read_lines, read_record, write_record
from ablate_base.runs import run_state


@dataclass(frozen=True)
class Mirror:
    """One cell at one seed, as a wandb run."""

    study: str
    root: RunRoot
    settings: Wandb
    record: dict[str, Any]
    config: dict[str, Any]
    design: dict[str, Any]
    """The study's version and levels, which a report from wandb needs."""

    @property
    def id(self) -> str:
        return key_of(self.study, self.record["label"], self.record["stages"][-1]["weights"])

    @property
    def marker(self) -> Path:
        return self.root.path / "wandb" / "mirrored" / f"{self.id}.json"

    def state(self) -> str:
        """Changes when there is something new to send, or a new place to send it."""
        stages = [stage[part] for stage in self.record["stages"] for part in ("weights", "eval")]
        done = [key for key in stages if self.root.has_result(key)]
        return key_of(
            done,
            self.design["version"],
            mode_of(self.settings.mode),
            self.settings.project,
            self.settings.entity,
        )


def mirror_of(study: Study, run: Run) -> Mirror:
    settings = json.loads(json.dumps(asdict(run.config)))
    for private in ("root", "data_root", "wandb"):
        del settings[private]
    settings["eval"]["judge"] = run.config.eval.judge and run.config.eval.judge.model
    config = settings | {"factors": run.cell.factors, "parameters": run.parameters}
    return Mirror(
        study.name,
        study.root,
        run.config.wandb,
        run_record(run),
        config,
        {"version": study.version, "levels": study.levels},
    )


class LiveMirror:
    """Sends the steps that it is given, after those on disk that wandb lacks."""

    def __init__(self, mirror: Mirror) -> None:
        self._mirror, self._stack = mirror, ExitStack()
        self._names = {stage["weights"]: stage["name"] for stage in mirror.record["stages"]}
        self._sent: dict[str, int] = {}
        self._run: Any = None

    def __enter__(self) -> Self:
        mirror = self._mirror
        with forgiving():
            if is_enabled(mirror.settings) and self._stack.enter_context(
                locked(mirror.marker.with_suffix(".lock"), 0)
            ):
                self._open()
        return self

    def _open(self) -> None:
        mirror = self._mirror
        self._run = open_run(
            mirror.root,
            mirror.settings,
            mirror.id,
            group=mirror.study,
            name=mirror.record["label"],
            job_type="cell",
        )
        self._run.config.update(mirror.config, allow_val_change=True)
        for key, name in self._names.items():
            self._run.define_metric(f"{name}/*", step_metric=f"{name}/step")
            self._sent[key] = self._run.summary.get(f"{name}/step", 0)
            if mirror.root.has_result(key):
                self._catch_up(key)

    def log_step(self, stage_id: str, metrics: dict[str, Any]) -> None:
        """A step that is replayed after a kill is sent again, since on a GPU its values differ."""
        if stage_id in self._sent and is_enabled(self._mirror.settings):
            with forgiving():
                if metrics["step"] > self._sent[stage_id] + 1:
                    self._catch_up(stage_id, before=metrics["step"])
                self._send(stage_id, metrics)

    def _catch_up(self, stage_id: str, before: float = math.inf) -> None:
        rows = {row["step"]: row for row in read_lines(self._mirror.root.stage(stage_id) / METRICS)}
        for step in sorted(rows):
            if self._sent[stage_id] < step < before:
                self._send(stage_id, rows[step])

    def _send(self, stage_id: str, metrics: dict[str, Any]) -> None:
        self._run.log({f"{self._names[stage_id]}/{key}": value for key, value in metrics.items()})
        self._sent[stage_id] = metrics["step"]

    def __exit__(self, kind: object, *_: object) -> None:
        with self._stack, forgiving():
            if self._run:
                state, summary = self._mirror.state(), _summary(self._mirror)
                for key in self._sent:
                    self._catch_up(key)
                self._run.summary.update(summary)
                self._run.finish(exit_code=int(summary["state"] == "unfinished"))
                write_record(self._mirror.marker, {"state": state})


def _summary(mirror: Mirror) -> dict[str, Any]:
    """Scores by name, and the whole record as JSON, from which `ablate report` works."""
    root, stages = mirror.root, mirror.record["stages"]
    results = {
        stage[part]: root.read(stage[part], RESULT)
        for stage in stages
        for part in ("weights", "eval")
    }
    summary: dict[str, Any] = {
        "/".join(
            str(part) for part in (stage["name"], row["task"], row["length"], row["metric"]) if part
        ): row["value"]
        for stage in stages
        for row in results[stage["eval"]].get("scores", [])
    }
    summary["state"] = run_state(mirror.record, results.__getitem__)[0]
    kept = {
        key: {part: result[part] for part in ("state", "reason", "scores") if part in result}
        for key, result in results.items()
    }
    summary["record"] = json.dumps(
        {
            "format": FORMAT_VERSION,
            "time": time.time(),
            **mirror.design,
            "run": mirror.record,
            "results": kept,
        }
    )
    return summary


def _was_sent(marker: Path, state: str) -> bool:
    return marker.exists() and read_record(marker)["state"] == state


def sync_stale(mirrors: Iterable[Mirror]) -> None:
    for mirror in mirrors:
        if not is_enabled(mirror.settings):
            return
        if not _was_sent(mirror.marker, mirror.state()):
            with LiveMirror(mirror):
                pass


def send_tables(study: str, root: RunRoot, settings: Wandb, tables: dict[str, Any]) -> None:
    """`tables` are DataFrames. They go to a run of their own, in the study's group."""
    if not is_enabled(settings):
        return
    marker = root.path / "wandb" / "mirrored" / "tables.json"
    state = key_of([table.to_csv() for table in tables.values()], mode_of(settings.mode), settings)
    if _was_sent(marker, state):
        return
    with forgiving():
        import wandb

        with open_run(
            root,
            settings,
            key_of(study, "report"),
            group=study,
            name=f"{study} report",
            job_type="report",
        ) as run:
            run.log({name: wandb.Table(dataframe=table) for name, table in tables.items()})
        write_record(marker, {"state": state})
