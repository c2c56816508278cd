"""Each kind of task builds, asks and scores its own items. To add one, name it here."""

from ablate_base.errors import suggestion
from evals.errors import TaskError
from evals.kinds.base import Kind
from evals.kinds.choices import MultipleChoice
from evals.kinds.helmet import Helmet
from evals.kinds.perplexity import Perplexity
from evals.kinds.replies import REPLIES
from evals.task import Task

KINDS: dict[str, Kind] = {
    **REPLIES,
    "multiple_choice": MultipleChoice(),
    "perplexity": Perplexity(),
    "helmet": Helmet(),
}


def kind_of(task: Task) -> Kind:
    if task.kind not in KINDS:
        hint = suggestion(task.kind, KINDS)
        raise TaskError(f"task {task.name}: no kind is called {task.kind!r}; {hint}")
    return KINDS[task.kind]
