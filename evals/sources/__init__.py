"""Where records come from. To add a source, write its function and name it here."""

from evals.errors import TaskError
from evals.sources import helmet_files, helmet_hub, helmet_icl, own_file, ruler, synthetic, toy
from evals.sources.base import Generated, Stored
from evals.task import Task

SOURCES: dict[str, Generated | Stored] = {
    "file": own_file.RECORDS,
    "toy": toy.RECALL,
    "helmet.icl": helmet_icl.RECORDS,
    **ruler.SOURCES,
    **synthetic.SOURCES,
    **helmet_files.SOURCES,
    **helmet_hub.SOURCES,
}


def source_of(task: Task) -> Generated | Stored:
    name = "file" if task.file else task.source
    if name not in SOURCES:
        raise TaskError(f"no source is called {name!r}; choose from {', '.join(SOURCES)}")
    return SOURCES[name]
