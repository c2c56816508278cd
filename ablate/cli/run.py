"""`ablate run`."""

import logging
import shlex
from argparse import Namespace

from ablate.cli.arguments import composer_of
from ablate.cli.status import print_status
from ablate.study.launch.driver import run_study
from ablate.study.plan.plan import Plan
from ablate.study.plan.planner import make_plan
from ablate.study.results import published
from ablate.study.store.root import shown_path
from ablate.study.store.states import BUSY, SETTLED
from ablate.study.store.studies import latest_study, records_like

log = logging.getLogger(__name__)


def execute(options: Namespace) -> int:
    composer = composer_of(options)
    if options.cfg:
        composer.show(options.cfg, options.package, options.resolve)
        return 0
    if options.info:
        composer.show_info(options.info)
        return 0
    plan, work = run_study(lambda: make_plan(composer, download=True), options.detach)
    states = {status.state for status in work.statuses.values()}
    if options.detach:
        print_status(plan.root.path, [plan.record()])
        if "pending" in states:
            log.warning("Some stages wait for a command that is not on Slurm; run again after it")
        return int(not states <= {*SETTLED, *BUSY, "pending"})
    _print_results(plan)
    if not states <= {"done"}:
        print_status(plan.root.path, [plan.record()])
    return int(bool(work.left))


def _print_results(plan: Plan) -> None:
    from ablate.cli.report import print_analysis
    from analysis import AnalysisError

    try:
        print_analysis(published(plan))
    except AnalysisError as error:
        log.warning("There is no table: %s", error)
        return
    source = plan.root.path
    if latest_study(source).get("version") != plan.version:
        source = records_like(source, plan.record())[-1]
    print(f"\nFor figures and more tables: ablate report {shlex.quote(shown_path(source))}")
