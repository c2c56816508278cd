"""Send runs and tables to wandb. The files are the record, so a failure costs only the mirror."""

import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, Self

from ablate.study.plan.plan import Plan
from ablate.study.plan.stages.base import Stage
from ablate.study.store.keys import key_of
from ablate.study.store.locks import locked
from ablate.study.store.root import METRICS
from ablate.study.tracking.client import forgiving, is_enabled, mode_of, open_run
from ablate.study.tracking.mirror import Mirror
from ablate_base.errors import DamagedError
from ablate_base.files import Json, read_lines, read_record, write_record


@contextmanager
def mirroring(mirrors: list[Mirror], stage: Stage) -> Iterator[Callable[[Json], None]]:
    """Around a stage. Its steps go out as they come, and a run that it ends is sent whole."""
    has_steps = stage.course[1] > 0
    with ExitStack() as stack:
        live = [
            stack.enter_context(LiveMirror(mirror, expects_more=True))
            for mirror in mirrors
            if has_steps and mode_of(mirror.settings.mode) == "online"
        ]

        def on_step(metrics: Json) -> None:
            for each in live:
                each.log_step(stage.id, metrics)

        yield on_step
    with forgiving():
        sync_stale(mirror for mirror in mirrors if mirror.has_ended())


class LiveMirror:
    """Sends the steps that it is given, after those on disk that wandb lacks."""

    def __init__(self, mirror: Mirror, expects_more: bool = False) -> None:
        self._mirror, self._expects_more, self._stack = mirror, expects_more, ExitStack()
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
                state, summary = self._mirror.state(), self._mirror.summary()
                for key in self._sent:
                    self._catch_up(key)
                self._run.summary.update(summary)
                is_on_course = self._expects_more and kind is None
                self._run.finish(
                    exit_code=int(summary["state"] == "unfinished" and not is_on_course)
                )
                write_record(self._mirror.marker, {"state": state})


def _was_sent(marker: Path, state: str) -> bool:
    with suppress(DamagedError, FileNotFoundError):
        return read_record(marker)["state"] == state
    return False


def sync_stale(mirrors: Iterable[Mirror]) -> None:
    for mirror in mirrors:
        if not is_enabled(mirror.settings):
            return
        if not _was_sent(mirror.marker, mirror.state()):
            with LiveMirror(mirror):
                pass


def send_tables(plan: Plan, tables: dict[str, Any]) -> None:
    """`tables` are DataFrames. They go to a run of their own, in the study's group."""
    study, root, settings = plan.name, plan.root, plan.runs[0].config.wandb
    if not is_enabled(settings):
        return
    run_id = key_of(study, "report", plan.training_version)
    marker = root.path / "wandb" / "mirrored" / f"{run_id}.json"
    state = key_of([table.to_csv() for table in tables.values()], mode_of(settings.mode), settings)
    if _was_sent(marker, state):
        return
    with forgiving():
        import wandb

        with open_run(
            root,
            settings,
            run_id,
            group=study,
            name=f"{study} report",
            job_type="report",
        ) as run:
            run.log({name: wandb.Table(dataframe=table) for name, table in tables.items()})
        write_record(marker, {"state": state})
