"""Run what a study lacks, until each stage is done or has had its chance."""

import logging
import time
from collections import Counter
from contextlib import ExitStack

from ablate.study.execute.prepare import DataRoot, Preparer
from ablate.study.launch import checks, slurm
from ablate.study.launch.job import launchable, plan_jobs
from ablate.study.launch.launcher import Launch
from ablate.study.plan.confounds import confounds
from ablate.study.plan.stages import Stage
from ablate.study.plan.study import Study
from ablate.study.store.locks import locked, require_shared_locks
from ablate.study.store.root import BUSY, LOCK, SETTLED, STUDY, Status
from ablate.study.tracking.mirror import mirror_of, sync_stale
from ablate_base.errors import require
from ablate_base.files import write_record

log = logging.getLogger(__name__)

_POLL_SECONDS = (1.0, 30.0)


def outstanding(study: Study) -> list[Stage]:
    statuses = study.root.statuses(study.parents)
    return [stage for key, stage in study.stages.items() if statuses[key].state not in SETTLED]


def prepare_data(study: Study, stages: list[Stage]) -> None:
    """Tokenise and build items for these stages."""
    checks.require_data(study)
    runtime = study.runs[0].config.runtime
    Preparer(DataRoot(study.inputs.data_root), study.root.path / "pins", runtime).prepare(stages)


def run_study(study: Study, detach: bool = False) -> dict[str, Status]:
    driver = _Driver(study)
    require(driver.is_on_slurm or not detach, "--detach needs hydra/launcher=submitit_slurm")
    if driver.is_on_slurm:
        require_shared_locks(study.root.path)
    if stages := outstanding(study):
        if not driver.is_on_slurm:
            checks.require_devices(study, driver.runtime)
        for flaw in confounds(study):
            log.warning("%s", flaw)
    prepare_data(study, stages)
    write_record(study.root.path / STUDY, study.record())
    if detach:
        driver.launch_what_is_ready()
    else:
        while driver.launch_what_is_ready() | driver.wait():
            pass
        sync_stale(mirror_of(study, run) for run in (*study.runs, *study.earlier_runs))
    return driver.statuses()


class _Driver:
    def __init__(self, study: Study) -> None:
        self._study = study
        self.runtime = checks.job_runtime(study)
        self.is_on_slurm = slurm.is_slurm(study.composer.compose().hydra.launcher)
        self._launched: list[list[str]] = []
        self._last_ready: list[str] = []

    def statuses(self) -> dict[str, Status]:
        return self._study.root.statuses(self._study.parents)

    def launch_what_is_ready(self) -> bool:
        study = self._study
        with ExitStack() as attendance:
            # Two launches of one study take turns here, so the second sees the first's jobs.
            with locked(study.root.path / LOCK):
                statuses = self.statuses()
                ready = launchable(study, statuses, self._given_up(statuses))
                if not ready or ready == self._last_ready:
                    return False
                launch = Launch(study, plan_jobs(study, ready, self.runtime))
                self._last_ready = ready
                self._launched += [[stage.id for stage in job.stages] for job in launch.jobs]
                log.info(
                    "Launching %d of %d stages, in %d jobs",
                    len(ready),
                    len(statuses),
                    len(launch.jobs),
                )
                attendance.enter_context(locked(launch.folder / LOCK))
                launch.announce()
                if self.is_on_slurm:
                    launch.submit()
            if not self.is_on_slurm:
                launch.run_here()
        return True

    def _given_up(self, statuses: dict[str, Status]) -> set[str]:
        """What failed in this call. A dead job may have been cancelled, so all of it is left."""
        keys = set()
        for job in self._launched:
            is_dead = any(statuses[key].state == "dead" for key in job)
            keys |= {key for key in job if is_dead or statuses[key].state == "failed"}
        return keys

    def wait(self) -> bool:
        """Follow the stages that are in other processes' hands. False if there were none."""
        before, (pause, longest_pause) = self.statuses(), _POLL_SECONDS
        shown = None
        while any(status.state in BUSY for status in before.values()):
            counts = Counter(status.state for status in before.values())
            if counts != shown:
                log.info(
                    "Stages: %s", ", ".join(f"{n} {state}" for state, n in sorted(counts.items()))
                )
            time.sleep(pause)
            shown, pause, now = counts, min(1.1 * pause, longest_pause), self.statuses()
            for key, status in now.items():
                if status.state in ("failed", "dead") and status != before[key]:
                    log.error(
                        "%s %s: %s (log: %s)", key, status.state.upper(), status.reason, status.log
                    )
            before = now
        return shown is not None
