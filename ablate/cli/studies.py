"""From a command's words to a plan."""

from argparse import Namespace

from ablate.cli.arguments import study_and_overrides
from ablate.study.identity.memo import Memo
from ablate.study.plan.plan import Plan
from ablate.study.plan.planner import make_plan
from ablate.study.settings.composer import Composer
from ablate.study.settings.studyfile import read_study


def composer_of(options: Namespace) -> Composer:
    name, overrides = study_and_overrides(options.words)
    return Composer(read_study(name), overrides, options.multirun)


def planned(
    composer: Composer, options: Namespace, download: bool = True, needs_keys: bool = True
) -> Plan:
    return make_plan(composer, download, Memo() if options.is_fresh_process else None, needs_keys)
