"""One process of a job: claim each stage, run it, and record a failure where `status` finds it."""

import logging
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from torch.distributed import DistError

from ablate.study.execute.evaluation import run_evaluation
from ablate.study.execute.prepare import DataRoot
from ablate.study.execute.training import run_conversion, run_training
from ablate.study.execute.workplace import Workplace
from ablate.study.launch.job import Job
from ablate.study.plan.stages import Conversion, Evaluation, Given, Stage, Training
from ablate.study.store.locks import locked
from ablate.study.store.root import ATTEMPT, LOCK, RESULT
from ablate.study.tracking.mirror import LiveMirror
from ablate.train.world import World
from ablate_base.errors import UsageError
from ablate_base.files import remove_partial, write_record
from evals import TaskError

log = logging.getLogger(__name__)

_RUNNERS: dict[type, Any] = {
    Training: run_training,
    Conversion: run_conversion,
    Evaluation: run_evaluation,
}
_CLAIM_SECONDS = 2


class Worker:
    def __init__(self, job: Job, world: World, launch: Path, log_file: Path) -> None:
        self._job, self._world = job, world
        log_name = (
            log_file.relative_to(job.root.path)
            if log_file.is_relative_to(job.root.path)
            else log_file
        )
        self._attempt = {"launch": launch.name, "log": str(log_name)}
        self._mirrors: list[LiveMirror] = []

    def run(self) -> None:
        with ExitStack() as stack:
            if self._world.is_first:
                self._mirrors = [stack.enter_context(LiveMirror(m)) for m in self._job.mirrors]
            for stage in self._job.stages:
                with ExitStack() as claim:
                    if self._world.on_first(lambda: self._claim(stage, claim)):  # noqa: B023
                        self._run_stage(stage)

    def _claim(self, stage: Stage, claim: ExitStack) -> bool:
        """False if the stage is done, another job has it, or its parent has no weights."""
        root, parent = self._job.root, stage.parent
        if (
            parent
            and not isinstance(parent, Given)
            and root.read(parent.id, RESULT).get("state") != "done"
        ):
            return False
        folder = root.stage(stage.id)
        if not claim.enter_context(locked(folder / LOCK, _CLAIM_SECONDS)) or root.has_result(
            stage.id
        ):
            return False
        remove_partial(folder)
        write_record(folder / ATTEMPT, self._attempt)
        return True

    def _run_stage(self, stage: Stage) -> None:
        job, label = self._job, self._job.labels[stage.id]

        def on_step(metrics: dict[str, Any]) -> None:
            for mirror in self._mirrors:
                mirror.log_step(stage.id, metrics)

        place = Workplace(
            job.root, DataRoot(job.data_root), job.runtime, self._world, label, on_step
        )
        try:
            _RUNNERS[type(stage)](stage, place)
            self._world.gather(None)
        except Exception as error:
            if not _is_echo_of_a_peer(error):
                self._record_failure(stage, error)
            if self._world.size > 1:  # The ranks are out of step, so none can go on.
                raise

    def _record_failure(self, stage: Stage, error: Exception) -> None:
        is_explained = isinstance(error, UsageError | TaskError | OSError)
        reason = str(error) if is_explained else f"{type(error).__name__}: {error}"
        if "out of memory" in reason.lower():
            reason = (
                "out of memory; lower runtime.micro_batch_tokens, or raise "
                "runtime.activation_checkpointing or runtime.processes"
            )
        reason = reason.partition("\n")[0]
        if self._world.size > 1:
            reason = f"rank {self._world.rank}: {reason}"
        label = self._job.labels[stage.id]
        log.error("%s, %s FAILED: %s", label, stage.kind, reason, exc_info=not is_explained)
        try:
            write_record(
                self._job.root.stage(stage.id) / ATTEMPT, self._attempt | {"error": reason}
            )
        except OSError as second:
            log.error("The failure could not be recorded: %s", second)


def _is_echo_of_a_peer(error: Exception) -> bool:
    """Another rank has gone, and its own record says why."""
    return isinstance(error, DistError) or "gloo/transport" in str(error)
