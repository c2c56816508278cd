"""The studies that have run in a root. Each keeps a record, and study.json copies the latest."""

from contextlib import suppress
from pathlib import Path

from ablate.study.store.keys import key_of, stamp_of
from ablate.study.store.root import RunRoot
from ablate_base.errors import DamagedError, require
from ablate_base.files import Json, read_record, write_record
from ablate_base.runs import STUDIES, STUDY

Graph = dict[str, list[str]]
"""What each stage needs. A stage comes after those that it needs."""


def find_root(name: str | None) -> Path:
    """By its path, by its name under runs/, or else the newest there."""
    if name is None:
        studies = [*Path().glob(STUDY)] or [*Path("runs").glob(f"*/{STUDY}")]
        require(
            studies, "there is no run root under runs/; name one, or start one with `ablate run`"
        )
        return max(studies, key=lambda path: path.stat().st_mtime).parent.absolute()
    given = Path(name).expanduser()
    root = "runs" / given if not given.exists() and ("runs" / given).exists() else given
    require((root / STUDY).exists(), f"{root} is not a run root: it has no {STUDY}")
    return root.absolute()


def latest_study(root: Path) -> Json:
    return read_record(root / STUDY)


def latest_stamp(root: Path) -> object:
    """It changes whenever a command records its study."""
    return (root / STUDY).exists() and stamp_of(root / STUDY)


def every_study(root: Path) -> list[Json]:
    """Oldest first, without damaged records. Roots of release 0.2 keep theirs by launch."""
    kept = [*root.glob(f"launches/*/{STUDY}"), *root.glob(f"{STUDIES}/*.json")]
    studies = []
    for path in [*sorted(kept, key=_written), root / STUDY]:
        with suppress(DamagedError, FileNotFoundError):
            studies.append(read_record(path))
    return studies


def records_like(root: Path, study: Json) -> list[Path]:
    """Those of its settings and code, oldest first. Their inputs' contents may differ."""
    paths = root.glob(f"{STUDIES}/{study['version']}-*.json")
    return sorted(paths, key=_written)


def save_study(root: Path, study: Json) -> None:
    """The caller holds the root's lock. A record goes only once another holds all its runs."""
    with suppress(DamagedError, FileNotFoundError):
        if "version" not in (before := latest_study(root)):  # Release 0.2 kept no other copy.
            write_record(root / STUDIES / f"{key_of(before)}.json", before)
    path = root / STUDIES / f"{study['version']}-{key_of(sorted(_runs_in(study)))[:8]}.json"
    write_record(path, study)
    write_record(root / STUDY, study)
    for older in set(records_like(root, study)) - {path}:
        with suppress(DamagedError):
            if _runs_in(read_record(older)) <= _runs_in(study):
                older.unlink()


def _written(path: Path) -> int:
    with suppress(FileNotFoundError):  # Another command has just replaced it.
        return path.stat().st_mtime_ns
    return 0


def _runs_in(study: Json) -> set[tuple[str, str]]:
    return {(run["label"], run["stages"][-1]["eval"]) for run in study["runs"]}


def root_of(path: Path, study: Json) -> RunRoot:
    return RunRoot(path, path / study.get("data_root", "data"))


def graph_of(study: Json) -> Graph:
    return {
        key: [*filter(None, [stage["parent"]]), *stage.get("data", [])]
        for key, stage in study["stages"].items()
    }
