"""Mirror runs to wandb. The files are the record, so a failure here costs only the mirror."""

import json
import logging
import os
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, dataclass
from functools import cache
from pathlib import Path
from typing import Any, Self

from ablate.files import FORMAT_VERSION, read_lines, read_record, remove, write_record
from ablate.study.config import Wandb
from ablate.study.keys import key_of
from ablate.study.locks import locked
from ablate.study.root import METRICS, RESULT, RunRoot
from ablate.study.run import Run, run_record
from ablate.study.study import Study

log = logging.getLogger(__name__)

_TIMEOUT_SECONDS = 60
# After one failure a process stops trying, so that an outage costs one timeout, not one a run.
_failures: list[Exception] = []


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
        done = [key for key in stages if (self.root.stage(key) / RESULT).exists()]
        return key_of(
            done,
            self.design["version"],
            _mode(self.settings.mode),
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


@cache
def _mode(setting: str) -> str:
    mode = setting if setting != "auto" else os.environ.get("WANDB_MODE", "").lower() or "auto"
    if mode in ("none", "disabled"):
        return "disabled"
    os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
    if mode in ("offline", "dryrun"):
        return "offline"
    os.environ.setdefault("WANDB_SILENT", "true")
    try:
        import wandb

        if wandb.login(prompt=False, verify=False):
            return "online"
    except Exception as error:  # A malformed key, among others.
        log.warning("wandb stays offline: %s", error)
    if mode != "auto":
        log.warning("wandb stays offline, since you are not logged in; run `wandb login`")
    return "offline"


def is_enabled(settings: Wandb) -> bool:
    return not _failures and _mode(settings.mode) != "disabled"


@contextmanager
def forgiving() -> Iterator[None]:
    try:
        yield
    except Exception as error:  # Whatever it is, the study goes on.
        if not _failures:
            log.warning("wandb failed (%r); the next `ablate run` sends what is missing", error)
        _failures.append(error)


def open_run(root: RunRoot, settings: Wandb, run_id: str, **options: Any) -> Any:
    mode: Any = _mode(settings.mode)
    import wandb

    # Offline runs cannot resume, so one whole run takes the place of any earlier part.
    for earlier in (root.path / "wandb").glob(f"offline-run-*-{run_id}"):
        remove(earlier)
    return wandb.init(
        project=settings.project,
        entity=settings.entity,
        tags=settings.tags or None,
        id=run_id,
        dir=root.path,
        mode=mode,
        resume="allow" if mode == "online" else None,
        reinit="create_new",
        settings=wandb.Settings(
            silent=True,
            console="off",
            disable_git=True,
            x_disable_meta=True,
            x_save_requirements=False,
            init_timeout=_TIMEOUT_SECONDS,
            finish_timeout=_TIMEOUT_SECONDS,
        ),
        **options,
    )


class LiveMirror:
    """Sends each step once: those on disk when it opens, then those that it is given."""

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
            self._catch_up(key)

    def log_step(self, stage_id: str, metrics: dict[str, Any]) -> None:
        if stage_id in self._sent and not _failures:
            with forgiving():
                if metrics["step"] > self._sent[stage_id] + 1:
                    self._catch_up(stage_id)
                self._send(stage_id, metrics)

    def _catch_up(self, stage_id: str) -> None:
        rows = {row["step"]: row for row in read_lines(self._mirror.root.stage(stage_id) / METRICS)}
        for step in sorted(rows):
            self._send(stage_id, rows[step])

    def _send(self, stage_id: str, metrics: dict[str, Any]) -> None:
        if metrics["step"] > self._sent[stage_id]:
            self._run.log(
                {f"{self._names[stage_id]}/{key}": value for key, value in metrics.items()}
            )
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
    has_diverged = any(result.get("state") == "diverged" for result in results.values())
    is_done = all(results[stage["eval"]] for stage in stages)
    summary["state"] = "diverged" if has_diverged else "done" if is_done else "unfinished"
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
    state = key_of([table.to_csv() for table in tables.values()], _mode(settings.mode), settings)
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
