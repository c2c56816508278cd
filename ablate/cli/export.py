"""`ablate export`."""

from argparse import Namespace
from pathlib import Path

from transformers.utils.logging import disable_progress_bar

from ablate.study.execute.export import export
from ablate.study.plan.planner import make_plan
from ablate.study.plan.single import only_model, study_of


def execute(options: Namespace) -> int:
    disable_progress_bar()
    composer = study_of([options.model], options.words, "none")
    given = only_model(make_plan(composer, download=True, needs_keys=False))
    folder = Path(options.out).expanduser()
    name, error = export(given, folder.absolute(), options.dtype)
    print(
        f"Wrote {folder} as {name}. Reloaded, its logits past the window agree within {error:.1e}."
    )
    if name.startswith("Longablate"):
        print(
            "No stock class has this architecture. Load it with longablate installed and "
            "trust_remote_code=True."
        )
    return 0
