"""Run what a plan lacks, until each stage is done or has had its chance."""

import logging
import os
import time
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from graphlib import TopologicalSorter

from ablate.study.identity.editions import save_editions
from ablate.study.launch import checks, slurm
from ablate.study.launch.cancelling import last_cancellation
from ablate.study.launch.job import Job, jobs_for, waits_of
from ablate.study.launch.local import run_here
from ablate.study.plan.flaws import data_concerns, flaws
from ablate.study.plan.plan import Plan
from ablate.study.plan.resources import resources_of
from ablate.study.plan.stages.base import Stage
from ablate.study.plan.work import Work, changes_since_last_run, work_of
from ablate.study.settings.launcher import Launcher
from ablate.study.store.launches import assignments
from ablate.study.store.locks import locked
from ablate.study.store.root import ATTEMPT, is_shared, set_aside
from ablate.study.store.states import BUSY, Status
from ablate.study.store.studies import latest_stamp, save_study
from ablate.study.tracking.client import start_afresh
from ablate.study.tracking.live import sync_stale
from ablate.study.tracking.mirror import mirror_of
from ablate_base.errors import UsageError, require

log = logging.getLogger(__name__)

_POLL_SECONDS = (1.0, 30.0)


def prepare_data(plan: Plan) -> None:
    """Tokenise and build items in this process, whatever the launcher."""
    checks.require_data(plan)
    _Driver(replace(plan, launcher=Launcher())).prepare(builds_here=True)


def run_study(make_plan: Callable[[], Plan], detach: bool = False) -> tuple[Plan, Work]:
    plan = make_plan()
    is_on_slurm = plan.launcher.kind == "slurm"
    require(is_on_slurm or not detach, "--detach needs hydra/launcher=submitit_slurm")
    checks.require_data(plan)
    start_afresh()
    with _environment(plan.launcher.environment), ExitStack() as turn:
        driver = _Driver(plan)
        driver.check()
        driver.prepare(builds_here=not is_on_slurm)
        # Commands take turns from here to their first launch, so each sees the others' runs.
        turn.enter_context(locked(plan.root.lock))
        if latest_stamp(plan.root.path) != plan.stamp:
            driver = _Driver(plan := make_plan())
        save_editions(plan.root.path, (e for stage in plan.stages.values() for e in stage.code))
        save_study(plan.root.path, plan.record())
        driver.launch(turn)
        if not detach:
            driver.finish()
            sync_stale(mirror_of(plan, run) for run in (*plan.runs, *plan.earlier_runs))
    return plan, work_of(plan)


class _Driver:
    def __init__(self, plan: Plan, only_data: bool = False, repairs: Collection[str] = ()) -> None:
        self._plan, self._only_data, self._repairs = plan, only_data, repairs
        self._is_on_slurm = plan.launcher.kind == "slurm"
        self._resources = resources_of(plan)
        self._cancellation = last_cancellation(plan.root.path)
        self._tried: set[str] = set()

    def check(self) -> None:
        if work_of(self._plan).left:
            if self._is_on_slurm:
                slurm.require_slurm()
            else:
                checks.require_devices(self._plan, self._resources)
            for flaw in flaws(self._plan):
                log.warning("%s", flaw)

    def prepare(self, builds_here: bool) -> None:
        """Repair what is damaged, and try all that could be wrong with the data."""
        plan, work = self._plan, self._repaired()
        if not work.left:
            return
        checks.fetch_helpers(plan, work.left)
        if builds_here:
            _Driver(
                replace(plan, launcher=Launcher()), only_data=True, repairs=self._repairs
            ).finish()
        checks.try_tasks(plan, work.left)
        for concern in data_concerns(plan):
            log.warning("Data of %s", concern)

    def _repaired(self) -> Work:
        root, work = self._plan.root, work_of(self._plan, checks_files=True)
        for reason in changes_since_last_run(self._plan, work):
            log.warning("%s", reason)
        if not work.damage:
            return work
        with locked(root.lock):  # Another command may be at the same repair.
            work = work_of(self._plan, checks_files=True)
            self._repairs = [key for key, each in work.statuses.items() if each.state == "damaged"]
            for key in self._repairs:
                (root.stage(key) / ATTEMPT).unlink(missing_ok=True)
                set_aside(root.product(key))
        return work

    def finish(self) -> None:
        while self.launch() | self._wait():
            pass
        for key, status in self._statuses().items():
            if self._plan.stages[key].turn < Stage.turn and status.state in ("failed", "dead"):
                raise UsageError(f"{self._plan.stages[key].title}: {status.reason}")

    def launch(self, turn: ExitStack | None = None) -> bool:
        """False if nothing was ready. `turn` holds the root's lock, if the caller took it."""
        with ExitStack() as attendance:
            with turn.pop_all() if turn else locked(self._plan.root.lock):
                if not (jobs := self._ready_jobs()):
                    return False
                attendance.enter_context(locked(jobs[0].launch.lock))
                jobs[0].launch.write([job.record() for job in jobs])
                if self._is_on_slurm:
                    slurm.submit(jobs)
                    # If the jobs fail to submit those that must wait for room, this command will.
                    deferred = (job for job in jobs[0].launch.read()["jobs"] if not job["slurm_id"])
                    self._tried -= {job["stages"][0] for job in deferred}
            if not self._is_on_slurm:
                run_here(jobs, self._plan.launcher)
        return True

    def _statuses(self) -> dict[str, Status]:
        if last_cancellation(self._plan.root.path) != self._cancellation:
            raise KeyboardInterrupt
        return {
            key: status
            for key, status in work_of(self._plan, wanted=self._repairs).statuses.items()
            if not self._only_data or self._plan.stages[key].turn < Stage.turn
        }

    def _ready_jobs(self) -> list[Job]:
        """For the stages that nobody holds, and that wait only for what is in hand."""
        plan, statuses = self._plan, self._statuses()
        waits = waits_of(plan, dict.fromkeys(Work(statuses, {}).left))
        busy = {key for key in waits if statuses[key].state in BUSY}
        in_hand = set()
        if self._is_on_slurm:  # A job can wait for another command's job.
            in_hand = {k for k, e in assignments(plan.root.path, busy).items() if e.job["slurm_id"]}
        for key in TopologicalSorter(waits).static_order():
            if key not in busy and key not in self._tried and in_hand.issuperset(waits[key]):
                in_hand.add(key)
        if not (ready := {key: waits[key] for key in waits if key in in_hand and key not in busy}):
            return []
        self._tried.update(ready)
        if not self._only_data:
            total = sum(key in waits or not is_shared(key) for key in statuses)
            log.info("Launching %d of %d stages", len(ready), total)
        return jobs_for(plan, ready, self._resources)

    def _wait(self) -> bool:
        """Follow the stages that are in other processes' hands. False if there were none."""
        before, (pause, longest_pause), shown = self._statuses(), _POLL_SECONDS, None
        while any(status.state in BUSY for status in before.values()):
            counts = Counter(status.state for status in before.values())
            if counts != shown:
                log.info("Stages: %s", ", ".join(f"{n} {s}" for s, n in sorted(counts.items())))
            time.sleep(pause)
            shown, pause, now = counts, min(1.1 * pause, longest_pause), self._statuses()
            for key, status in now.items():
                if status.state in ("failed", "dead") and status != before.get(key):
                    state = status.state.upper()
                    log.error("%s %s: %s (log: %s)", key, state, status.reason, status.log)
            before = now
        return shown is not None


@contextmanager
def _environment(variables: dict[str, str]) -> Iterator[None]:
    """`hydra.job.env_set`, which jobs inherit."""
    before = {name: os.environ[name] for name in variables if name in os.environ}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name in variables:
            os.environ.pop(name, None)
        os.environ.update(before)
