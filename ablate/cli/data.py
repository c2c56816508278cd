"""`ablate data`."""

from argparse import Namespace
from collections import defaultdict

from ablate.cli.arguments import study_and_overrides
from ablate.cli.display import print_table
from ablate.study.execute.prepare import DataRoot, distinct_data
from ablate.study.launch.driver import outstanding, prepare_data
from ablate.study.plan.study import Study, load_study
from ablate.study.settings.studyfile import read_study
from ablate_base.spelling import format_count, format_length
from evals.assets import fetch


def execute(options: Namespace) -> int:
    name, overrides = study_and_overrides(options.words)
    file = read_study(name)
    study = load_study(file, overrides, options.multirun, download=True)
    if study.inputs.missing_assets:
        wanted = defaultdict(list)
        for asset, folder in study.inputs.missing_assets:
            wanted[folder].append(asset)
        for folder, assets in wanted.items():
            fetch(assets, folder)
        study = load_study(file, overrides, options.multirun)  # The files' contents enter the keys.
    prepare_data(study, outstanding(study))
    print_data(study)
    print(f"\nThe data is ready in {study.inputs.data_root}")
    return 0


def print_data(study: Study) -> None:
    data = DataRoot(study.inputs.data_root)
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
        for stage in distinct_data(study.stages.values())
        for part in data.summary(stage) or []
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
