"""`ablate tasks`."""

import shlex
from argparse import Namespace
from pathlib import Path

from ablate.study.execute.prepare import load_tokenizer
from ablate.study.launch.checks import require_data
from ablate.study.plan.single import only_model, study_of
from ablate_base.errors import require
from ablate_base.files import atomically, require_new
from evals.harness.tasks import GROUP, write_tasks
from evals.prompts import Prompter


def execute(options: Namespace) -> int:
    study, folder = (
        study_of([options.model], options.words, download=False),
        Path(options.out).expanduser(),
    )
    require_new(folder)
    require_data(study)
    tokenizer = load_tokenizer(only_model(study).vocabulary.config)
    item_sets = study.runs[0].evaluations[-1].item_sets
    require(item_sets, "this suite has no task; choose another, such as eval=recall")
    with atomically(folder.absolute()) as scratch:
        names = write_tasks(
            [(Prompter(s.task, tokenizer, s.length, s.is_chat), s.data) for s in item_sets], scratch
        )
    model = f"pretrained={options.model},max_length={max(each.length for each in item_sets)}"
    command = [
        "lm_eval",
        "--model",
        "hf",
        "--model_args",
        model,
        "--include_path",
        str(folder),
        "--tasks",
        GROUP,
    ]
    print(f"Wrote {len(names)} tasks. Run them with:\n{shlex.join(command)}")
    return 0
