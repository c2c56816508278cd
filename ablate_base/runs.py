"""What the planner, the wandb mirror and the report must all say alike about runs."""

import re
from collections.abc import Callable, Collection
from typing import Literal

from ablate_base.files import Json

STUDY = "study.json"
"""In a run root, the record of the study that last ran there."""
STUDIES = "studies"
"""In a run root, the folder of every study's record."""
_SIZE_TOLERANCE = 0.005


def run_state(
    run: Json, result_of: Callable[[str], Json]
) -> tuple[Literal["done", "diverged", "unfinished"], str | None]:
    """With the reason, if it diverged. `result_of` is empty for a stage without a result."""
    for stage in run["stages"]:
        if (result := result_of(stage["weights"])).get("state") == "diverged":
            return "diverged", f"in {stage['name']}, {result['reason']}"
    is_done = all(result_of(stage["eval"]) for stage in run["stages"])
    return "done" if is_done else "unfinished", None


def size_mismatch(parameters: Collection[float]) -> str | None:
    if not parameters or max(parameters) <= (1 + _SIZE_TOLERANCE) * min(parameters):
        return None
    return (
        f"Sizes are not matched: the runs have {min(parameters):,.0f} to {max(parameters):,.0f} "
        "parameters."
    )


def is_lower_better(metric: str) -> bool:
    return bool(re.search("loss|ppl|perplexity|error|nll|bpb|bits_per", metric.lower()))
