"""`ablate export`."""

import os
from argparse import Namespace
from pathlib import Path

from ablate.study.single import export, only_model, study_of


def execute(options: Namespace) -> int:
    os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    given, folder = (
        only_model(study_of(options.model, options.words, "none")),
        Path(options.out).expanduser(),
    )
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
