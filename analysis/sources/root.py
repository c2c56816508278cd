"""A run root."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

import pandas as pd

from ablate_base.errors import DamagedError
from ablate_base.files import Json, read_lines, read_record, reading
from ablate_base.runs import STUDIES, STUDY
from analysis.errors import AnalysisError
from analysis.results import Results
from analysis.sources.records import from_records

_CURVE_POINTS = 200
_MOST_NAMED = 3


def read_root(root: Path, study: Json | None = None) -> Results:
    """`study` lists the runs to read. By default it is the one that last ran there."""

    @cache
    def read(path: Path) -> Json:
        return read_record(path) if path.exists() else {}

    is_latest = study is None
    if not (study := study or read(root / STUDY)):
        raise AnalysisError(f"{root} is not a run root, as it has no {STUDY}; try runs/NAME")
    stages = root / "stages"
    results = from_records(
        study["name"],
        study["levels"],
        study["runs"],
        lambda key: read(stages / key / "result.json"),
    )
    return replace(
        results,
        notes=tuple(_other_studies(root, study)) if is_latest else (),
        load_items=partial(_items, stages, results.scores),
        load_curves=partial(_curves, stages, study["runs"]),
    )


def _other_studies(root: Path, study: Json) -> Iterator[str]:
    """Those with a finished run that this one lacks."""
    own, names = {run["stages"][-1]["weights"] for run in study["runs"]}, []
    for path in sorted(root.glob(f"{STUDIES}/*.json")):
        with suppress(DamagedError, FileNotFoundError):
            lasts = (run["stages"][-1] for run in read_record(path)["runs"])
            others = (last["eval"] for last in lasts if last["weights"] not in own)
            if any((root / "stages" / key / "result.json").exists() for key in others):
                names.append(f"{STUDIES}/{path.name}")
    if names:
        more = f" and {len(names) - _MOST_NAMED} more" * (len(names) > _MOST_NAMED)
        yield (
            "This root also holds runs of other settings, inputs or code. For their tables, "
            f"report on the root's {', '.join(names[:_MOST_NAMED])}{more}."
        )


def _items(stages: Path, scores: pd.DataFrame) -> pd.DataFrame:
    import pyarrow as pa
    import pyarrow.parquet

    tables = []
    for key in scores["eval"].unique():
        path, names = stages / key / "items.parquet", ["task", "cluster", "metric", "fields"]
        with reading(path):
            held = pyarrow.parquet.read_schema(path).names
            table = pyarrow.parquet.ParquetFile(path, read_dictionary={*names} & {*held}).read()
        tables.append(table.append_column("eval", pa.repeat(key, len(table)).dictionary_encode()))
    if not tables:
        return pd.DataFrame()
    items = pa.concat_tables(tables, promote_options="default").to_pandas()
    moved = scores[scores["own_length"] > scores["length"].astype(float)]
    for key, task, own, length in {
        *moved[["eval", "task", "own_length", "length"]].itertuples(False)
    }:
        is_moved = (items["eval"] == key) & (items["task"] == task) & (items["length"] == own)
        items.loc[is_moved, "length"] = length
    return items


def _curves(stages: Path, runs: list[Json]) -> pd.DataFrame:
    curve = cache(_curve)
    parts = [
        curve(path).assign(run=index, stage=stage["name"])
        for index, run in enumerate(runs)
        for stage in run["stages"]
        if (path := stages / stage["weights"] / "metrics.jsonl").exists()
    ]
    return pd.concat(parts, ignore_index=True) if parts else pd.DataFrame()


def _curve(path: Path) -> pd.DataFrame:
    """Means over equal spans of steps. After a resume, a step's last row counts."""
    steps = {row["step"]: (row["step"], row["tokens"], row["loss"]) for row in read_lines(path)}
    curve = pd.DataFrame(sorted(steps.values()), columns=["step", "tokens", "loss"], dtype=float)
    return curve.groupby(curve.index * _CURVE_POINTS // max(len(curve), 1)).mean()
