"""Long-context tasks and their metrics. A model is seen only through `evals.protocols`."""

from evals.errors import TaskError
from evals.metrics import score

__all__ = ["TaskError", "score"]
