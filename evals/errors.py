class TaskError(ValueError):
    """A task, its data or its grader cannot be used. The message names the cause and the fix."""
