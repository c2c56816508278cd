"""Run what a plan lacks, in order: check it, prepare its data, record it, and launch it."""

import logging
import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace

from ablate.study.identity.editions import save_editions
from ablate.study.launch import checks, slurm
from ablate.study.launch.dispatch import Dispatcher
from ablate.study.plan.flaws import data_concerns, flaws
from ablate.study.plan.plan import Plan
from ablate.study.plan.resources import resources_of
from ablate.study.plan.work import Work, changes_since_last_run, work_of
from ablate.study.settings.launcher import Launcher
from ablate.study.store.locks import locked
from ablate.study.store.root import ATTEMPT, set_aside
from ablate.study.store.studies import latest_stamp, save_study
from ablate.study.tracking.client import start_afresh
from ablate.study.tracking.live import sync_stale
from ablate.study.tracking.mirror import mirror_of
from ablate_base.errors import require

log = logging.getLogger(__name__)


def run_study(make_plan: Callable[[], Plan], detach: bool = False) -> tuple[Plan, Work]:
    plan = make_plan()
    is_on_slurm = plan.launcher.kind == "slurm"
    require(is_on_slurm or not detach, "--detach needs hydra/launcher=submitit_slurm")
    checks.require_data(plan)
    resources = resources_of(plan)
    if work_of(plan).left:
        if is_on_slurm:
            slurm.require_slurm()
        else:
            checks.require_devices(plan, resources)
        for flaw in flaws(plan):
            log.warning("%s", flaw)
    start_afresh()
    with _environment(plan.launcher.environment), ExitStack() as turn:
        repairs = prepare(plan, builds_data=not is_on_slurm)
        # Commands take turns from here to their first launch, so each sees the others' runs.
        turn.enter_context(locked(plan.root.lock))
        if latest_stamp(plan.root.path) != plan.stamp:
            plan = make_plan()
        save_editions(plan.root.path, (e for stage in plan.stages.values() for e in stage.code))
        save_study(plan.root.path, plan.record())
        dispatcher = Dispatcher(plan, repairs)
        dispatcher.launch(turn)
        if not detach:
            dispatcher.finish()
            sync_stale(mirror_of(plan, run) for run in (*plan.runs, *plan.earlier_runs))
    return plan, work_of(plan)


def prepare(plan: Plan, builds_data: bool) -> list[str]:
    """Try all that could be wrong with the data. Returns the damaged stages, now set aside.

    With `builds_data` it tokenises and builds items in this process, whatever the launcher.
    """
    work = work_of(plan, checks_files=True)
    for change in changes_since_last_run(plan, work):
        log.warning("%s", change)
    repairs = _set_damage_aside(plan) if work.damage else []
    if left := set(work.left):
        checks.fetch_helpers(plan, left)
        checks.require_templates(plan, left)
        if builds_data:
            Dispatcher(replace(plan, launcher=Launcher()), repairs, only_data=True).finish()
        checks.try_tasks(plan, left)
        for concern in data_concerns(plan):
            log.warning("Data of %s", concern)
    return repairs


def _set_damage_aside(plan: Plan) -> list[str]:
    with locked(plan.root.lock):  # Another command may be at the same repair.
        found = work_of(plan, checks_files=True).statuses
        repairs = [key for key, status in found.items() if status.state == "damaged"]
        for key in repairs:
            (plan.root.stage(key) / ATTEMPT).unlink(missing_ok=True)
            set_aside(plan.root.product(key))
    return repairs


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
