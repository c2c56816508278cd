"""`ablate data`."""

from argparse import Namespace

from ablate.cli.arguments import composer_of
from ablate.cli.display import print_table
from ablate.study.launch.checks import require_data
from ablate.study.launch.driver import prepare
from ablate.study.plan.plan import Plan
from ablate.study.plan.planner import make_plan
from ablate_base.spelling import format_count, format_length
from evals.assets import fetch


def execute(options: Namespace) -> int:
    composer = composer_of(options)
    plan = make_plan(composer, download=True)
    if missing := plan.missing_assets():
        for folder in set(missing.values()):
            fetch([asset for asset in missing if missing[asset] == folder], folder)
        plan = make_plan(composer, download=True)  # The files' contents enter the keys.
    require_data(plan)
    prepare(plan, builds_data=True)
    _print_data(plan)
    print(f"\nThe data is ready in {plan.root.data}")
    return 0


def _print_data(plan: Plan) -> None:
    rows = [
        [
            f"{stage.name} at {format_length(stage.settings.length)}",
            part.label,
            f"{part.share:.0%}",
            f"{part.documents:,}",
            format_count(part.tokens),
            f"{part.median_length:,}",
            f"{part.longest:,}",
            f"{part.long_share:.0%}",
            f"{part.epochs:.2f}",
        ]
        for stage in plan.data_uses
        for part in stage.summary(plan.root)
    ]
    if rows:
        columns = [
            "stage",
            "source",
            "share",
            "documents",
            "tokens",
            "median",
            "longest",
            "in long documents",
            "epochs",
        ]
        print_table("Data (a long document fills half a row or more)", columns, rows)
