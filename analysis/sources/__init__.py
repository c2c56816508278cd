"""Read results from a run root, a wandb project, a CSV or other tools' folders."""

from collections.abc import Sequence
from pathlib import Path

from ablate_base.files import read_record
from ablate_base.runs import STUDIES, STUDY
from analysis.errors import AnalysisError
from analysis.results import Results
from analysis.sources.olmpool import read_olmpool
from analysis.sources.root import read_root
from analysis.sources.spreadsheet import read_sheet
from analysis.sources.table import from_sheet
from analysis.sources.tool_folders import RUNS_TABLE, lists_folders, read_listed, read_subfolders
from analysis.sources.wandb_project import read_project


def load(source: str | Path, factors: Sequence[str] = (), metric: str | None = None) -> Results:
    """`source` is a path, `wandb:ENTITY/PROJECT[/STUDY]` or `olmpool`.

    `factors` and `metric` say which columns of a CSV are which, where that is not plain.
    """
    text, path = str(source), Path(source).expanduser()
    if (path / STUDY).exists() or (path / "stages").is_dir():
        return read_root(path)
    if (table := path / RUNS_TABLE).is_file():
        return read_listed(read_sheet(table), table)
    if path.is_dir():
        return read_subfolders(path)
    if path.is_file() and path.suffix == ".json" and path.resolve().parent.name == STUDIES:
        return read_root(path.resolve().parents[1], read_record(path))
    if path.is_file():
        sheet = read_sheet(path)
        if lists_folders(sheet, path):
            return read_listed(sheet, path)
        return from_sheet(sheet, path, factors, metric)
    if text.lower() == "olmpool":
        return read_olmpool(factors)
    if text.startswith("wandb:"):
        return read_project(text.removeprefix("wandb:").strip("/"))
    raise AnalysisError(
        f"there is no {text}; give a run root, a CSV file, wandb:ENTITY/PROJECT or olmpool"
    )
