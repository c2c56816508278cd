"""The files that RULER's own generator writes, with its prompts as they are."""

from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from ablate_base.benchmarks import ruler_length, ruler_listing, ruler_rules
from evals.assets import Row, read_jsonl
from evals.errors import TaskError
from evals.sources.base import Request, Stored, nearest_depth, texts
from evals.task import Record, Task

_ROWS_FOR_THE_LENGTH = 20
_USUAL_SAMPLES = 500


def ruler_tasks(folder: Path, samples: int | None) -> Iterator[tuple[Task, int]]:
    """A task and its length for each TASK/validation.jsonl under the folder."""
    if not (paths := sorted(folder.rglob("validation.jsonl"))):
        raise TaskError(f"eval.ruler: {folder} holds no validation.jsonl; run RULER's prepare.py")
    for path in paths:
        name, category, metrics = ruler_listing(path.parent.name)
        new_tokens, takes_any = ruler_rules(path.parent.name)
        lengths = [row["length"] for row in islice(_rows(path), _ROWS_FOR_THE_LENGTH)]
        if not lengths:
            raise TaskError(f"{path} is empty; run RULER's prepare.py again")
        task = Task(
            name,
            "ruler.files",
            "ruler_any" if takes_any else "ruler",
            metrics,
            category,
            file=str(path),
            samples=samples or _USUAL_SAMPLES,
            template="{context}",
            cue="",
            new_tokens=new_tokens,
            verbatim=True,
        )
        yield task, ruler_length(path, lengths)


def _rows(path: Path) -> Iterator[Row]:
    for number, row in read_jsonl(path):
        if lacking := [name for name in ("input", "outputs", "length") if not row.get(name)]:
            raise TaskError(f"{path}, line {number} has no `{lacking[0]}`; is it RULER's file?")
        yield row


def _records(request: Request) -> Iterator[Record]:
    task = request.task
    for index, row in enumerate(islice(_rows(Path(str(task.file))), task.samples)):
        prompt, answers = (
            row["input"] + row.get("answer_prefix", ""),
            list(map(str, row["outputs"])),
        )
        is_needle = len(answers) == 1 and task.kind == "ruler" and answers[0] in prompt
        yield Record(
            texts([prompt]),
            {},
            answers,
            str(index),
            gold=", ".join(sorted(answers, key=prompt.find)) if task.kind == "ruler" else None,
            depth=nearest_depth(prompt.index(answers[0]) / len(prompt)) if is_needle else None,
        )


RECORDS = Stored(_records)
