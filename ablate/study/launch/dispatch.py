"""Hand out the stages that nobody holds, and follow them until each has had its chance."""

import logging
import time
from collections import Counter
from collections.abc import Collection
from contextlib import ExitStack
from graphlib import TopologicalSorter

from ablate.study.launch import slurm
from ablate.study.launch.cancelling import last_cancellation
from ablate.study.launch.job import Job, jobs_for, waits_of
from ablate.study.launch.local import run_here
from ablate.study.plan.plan import Plan
from ablate.study.plan.resources import resources_of
from ablate.study.plan.work import work_of
from ablate.study.store.launches import assignments
from ablate.study.store.locks import locked
from ablate.study.store.root import is_shared
from ablate.study.store.states import BUSY, SETTLED, Status
from ablate_base.errors import UsageError

log = logging.getLogger(__name__)

_POLL_SECONDS = (1.0, 30.0)


class Dispatcher:
    def __init__(self, plan: Plan, repairs: Collection[str], only_data: bool = False) -> None:
        """`repairs` are stages to redo even if no unfinished stage needs them."""
        self._plan, self._repairs, self._only_data = plan, repairs, only_data
        self._is_on_slurm = plan.launcher.kind == "slurm"
        self._resources = resources_of(plan)
        self._cancellation = last_cancellation(plan.root.path)
        self._tried: set[str] = set()

    def finish(self) -> None:
        while self.launch() | self._wait():
            pass
        for key, status in self._statuses().items():
            if self._plan.stages[key].is_data and status.state in ("failed", "dead"):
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
            if not self._only_data or self._plan.stages[key].is_data
        }

    def _ready_jobs(self) -> list[Job]:
        """For the stages that nobody holds, and that wait only for what is in hand."""
        plan, statuses = self._plan, self._statuses()
        waits = waits_of(plan, {k: None for k in statuses if statuses[k].state not in SETTLED})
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
