"""Where records come from. To add a source, write its function and name it here."""

from evals.errors import TaskError
from evals.sources import (
    helmet_checkout,
    helmet_files,
    helmet_hub,
    helmet_icl,
    own_file,
    reasoning,
    ruler,
    ruler_files,
    synthetic,
    toy,
)
from evals.sources.base import Generated, Stored
from evals.task import Task

SOURCES: dict[str, Generated | Stored] = {
    "file": own_file.RECORDS,
    "toy": toy.RECALL,
    "helmet.checkout": helmet_checkout.RECORDS,
    "helmet.icl": helmet_icl.RECORDS,
    "ruler.files": ruler_files.RECORDS,
    **ruler.SOURCES,
    **reasoning.SOURCES,
    **synthetic.SOURCES,
    **helmet_files.SOURCES,
    **helmet_hub.SOURCES,
}


def source_of(task: Task) -> Generated | Stored:
    if (name := task.source) not in SOURCES:
        raise TaskError(f"no source is called {name!r}; choose from {', '.join(SOURCES)}")
    return SOURCES[name]
