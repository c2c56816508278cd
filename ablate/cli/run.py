"""`ablate run`."""

import logging
from argparse import Namespace

from ablate.cli.arguments import study_and_overrides
from ablate.cli.status import print_status
from ablate.study.launch.driver import run_study
from ablate.study.plan.study import Study, load_study
from ablate.study.settings.composer import Composer
from ablate.study.settings.studyfile import read_study
from ablate.study.store.root import BUSY, SETTLED
from ablate.study.tracking.mirror import send_tables

log = logging.getLogger(__name__)


def execute(options: Namespace) -> int:
    name, overrides = study_and_overrides(options.words)
    file = read_study(name)
    if options.cfg or options.info:
        composer = Composer(file, overrides, options.multirun)
        if options.cfg:
            composer.show(options.cfg, options.package, options.resolve)
        else:
            composer.show_info(options.info)
        return 0
    study = load_study(file, overrides, options.multirun, download=True)
    states = {status.state for status in run_study(study, options.detach).values()}
    if options.detach:
        print_status(study.root)
        if "pending" in states:
            log.warning(
                "Some stages follow from jobs of an earlier launch; run again when those end"
            )
        return int(not states <= {*SETTLED, *BUSY, "pending"})
    _print_results(study)
    if not states <= {"done"}:
        print_status(study.root)
    return int(not states <= set(SETTLED))


def _print_results(study: Study) -> None:
    from ablate.cli.report import print_analysis
    from analysis import Analysis, AnalysisError, load

    try:
        analysis = Analysis(load(study.root.path))
    except AnalysisError as error:
        log.warning("There is no table: %s", error)
        return
    print_analysis(analysis)
    print(f"\nFor figures and more tables: ablate report {study.root.shown}")
    tables = {
        "cells": analysis.overview,
        "effects": analysis.effects,
        "conditional": analysis.conditional,
    }
    send_tables(study.name, study.root, study.runs[0].config.wandb, tables)
