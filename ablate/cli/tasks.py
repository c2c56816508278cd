"""`ablate tasks`."""

import shlex
from argparse import Namespace
from pathlib import Path

from ablate.study.launch.checks import require_data
from ablate.study.plan.planner import make_plan
from ablate.study.plan.single import only_model, study_of
from ablate_base.errors import require
from ablate_base.files import atomically, require_new
from evals.harness.tasks import GROUP, write_tasks
from evals.kinds.base import Order
from evals.prompts import Prompter


def execute(options: Namespace) -> int:
    plan = make_plan(study_of([options.model], options.words), needs_keys=False)
    folder = Path(options.out).expanduser()
    require_new(folder)
    require_data(plan)
    tokenizer = only_model(plan).vocabulary.load()
    asked = [exam.items.questions for exam in plan.runs[0].evaluations[-1].exams]
    require(asked, "this suite has no task; choose another, such as eval=recall")
    with atomically(folder.absolute()) as scratch:
        orders = (
            Order(
                Prompter(each.task, tokenizer, each.length, each.is_chat), each.data, each.must_fill
            )
            for each in asked
        )
        names = write_tasks(orders, scratch)
    model = f"pretrained={options.model},max_length={max(each.length for each in asked)}"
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
