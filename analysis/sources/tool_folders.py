"""Folders of other tools' results, one for each run, with factors from a small table."""

from collections.abc import Iterator
from pathlib import Path

import pandas as pd

from analysis.errors import AnalysisError
from analysis.results import RUN_COLUMNS, Results, score_table
from analysis.sources.table import as_design
from analysis.sources.tool_files import Score, scores_in

RUNS_TABLE = "runs.csv"
FOLDER = "folder"


def lists_folders(sheet: pd.DataFrame, path: Path) -> bool:
    """Whether it is a table of runs, and not of scores that happen to name their folders."""
    columns = [name for name in sheet if name.lower() == FOLDER]
    return bool(columns) and (
        path.name == RUNS_TABLE
        or any(next(_scores(path.parent, n), None) for n in sheet[columns[0]])
    )


def read_subfolders(folder: Path) -> Results:
    """Without a table, each folder in it is a level of the factor `model`."""
    models = (path for path in sorted(folder.iterdir()) if path.is_dir())
    found = {path.name: scores for path in models if (scores := _unique(path))}
    # One model may have its files right here, or in a folder for each length.
    if all({str(score.length) for score in scores} == {name} for name, scores in found.items()):
        found = {folder.resolve().name: _unique(folder)}
    if not any(found.values()):
        raise AnalysisError(
            f"{folder} is not a run root, and holds no results of HELMET, RULER or lm-eval; try "
            "runs/NAME"
        )
    return _results(folder.resolve().name, pd.DataFrame({"model": list(found)}), [*found.values()])


def read_listed(sheet: pd.DataFrame, path: Path) -> Results:
    """`folder` is relative to the table. `seed` is optional, and any other column is a factor."""
    sheet = sheet.rename(columns=lambda n: n.lower() if n.lower() in (FOLDER, "seed") else n)
    if FOLDER not in sheet:
        raise AnalysisError(f"{path} needs a column `{FOLDER}`, with each run's results")
    found = []
    for line, row in sheet.iterrows():
        if not all(row):
            raise AnalysisError(f"{path}, line {line} has no {row.index[row == ''][0]}; fill it in")
        found.append(_unique(path.parent / Path(row[FOLDER]).expanduser()))
        if not found[-1]:
            raise AnalysisError(
                f"{path}, line {line}: {row[FOLDER]} holds no results of HELMET, RULER or lm-eval"
            )
    table = sheet.drop(columns=FOLDER)
    for lines, cure in (
        (sheet[FOLDER], "list a folder once"),
        (table, "give it a seed of its own"),
    ):
        if (repeats := lines.duplicated()).any():
            raise AnalysisError(f"{path}, line {repeats.idxmax()} repeats a run; {cure}")
    return _results(path.resolve().parent.name, table.reset_index(drop=True), found)


def _scores(base: Path, name: str) -> Iterator[tuple[Path, Score]]:
    return scores_in(base / Path(name).expanduser()) if name else iter(())


def _unique(folder: Path) -> list[Score]:
    found: dict[object, tuple[Path, Score]] = {}
    for path, score in scores_in(folder):
        first = found.setdefault((score.task, score.length, score.metric), (path, score))[0]
        if first != path:
            raise AnalysisError(
                f"{first} and {path} both score {score.task} for one run; move one away, or give "
                f"each a row in a {RUNS_TABLE}"
            )
    return [score for _, score in found.values()]


def _results(name: str, table: pd.DataFrame, found: list[list[Score]]) -> Results:
    # With one seed, all that can be compared is these very checkpoints.
    is_trained = "seed" in table and table["seed"].nunique() > 1
    keys = [f"{'trained' if is_trained else 'given'}-{run}" for run in table.index]
    runs = pd.DataFrame({"state": "done", "last_stage": "final", "origin": keys})
    runs["seed"] = table["seed"] if is_trained else None
    scores, items = [], []
    for run, (key, own) in enumerate(zip(keys, found, strict=True)):
        for score in own:
            place = {"run": run, "stage": "final", "weights": key, "eval": key}
            scores.append(vars(score) | place | {"items": len(score.items) or None})
            items += [(key, score.task, score.length, score.metric, *each) for each in score.items]
    columns = ["eval", "task", "length", "metric", "cluster", "value"]
    kinds = dict.fromkeys(("eval", "task", "metric", "cluster"), "category") | {"length": float}
    item_table = (
        pd.DataFrame(items, columns=columns).astype(kinds).assign(weight=1.0, depth=float("nan"))
    )
    lacking = sorted({s.task for own in found for s in own if s.headline and not s.items})
    note = f"These have no item scores, so intervals leave out their noise: {', '.join(lacking)}."
    return Results(
        name,
        as_design(table.drop(columns="seed", errors="ignore")),
        runs.reindex(columns=RUN_COLUMNS),
        score_table(scores),
        notes=(note,) if lacking else (),
        load_items=lambda: item_table,
    )
