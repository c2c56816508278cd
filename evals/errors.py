from ablate_base.errors import UsageError


class TaskError(UsageError):
    """A task, its data or its grader cannot be used."""
