"""Read a study file. It is YAML 1.2, in which `3:1` and `off` stay as they were typed."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, YAMLError

from ablate.study.settings.bundled import GROUPS, SWEEPS, names_in
from ablate.study.settings.parsing import Values, with_settings
from ablate_base.errors import UsageError, require

MAX_BYTES = 1 << 19
MAX_VALUES = 100_000
MAX_DEPTH = 32


@dataclass(frozen=True)
class StudyFile:
    name: str = "default"
    folder: Path | None = None
    groups: dict[str, str] = field(default_factory=dict)
    """The option chosen in each Hydra group, such as {"model": "1b"}."""
    settings: Values = field(default_factory=dict)
    sweep: Values = field(default_factory=dict)


def read_study(name: str | None, beside: Path = Path(), depth: int = 0) -> StudyFile:
    """`name` is a path, or the name of a bundled study."""
    if name is None:
        return StudyFile()
    require(depth < MAX_DEPTH, f"the study {name} builds on itself; break the loop in `defaults`")
    path = _find(name, beside)
    body = _read_yaml(path)
    base = StudyFile()
    groups: dict[str, str] = {}
    defaults = body.pop("defaults", None) or []
    for entry in [defaults] if isinstance(defaults, dict | str) else defaults:
        if isinstance(entry, dict):
            groups |= {k.removeprefix("override").strip(" /"): str(v) for k, v in entry.items()}
        elif str(entry).strip("/") not in ("config", "_self_"):
            require(base.folder is None, f"{path} builds on two studies; keep one in `defaults`")
            base = read_study(str(entry), path.parent, depth + 1)
    groups |= {group: body.pop(group) for group in GROUPS if isinstance(body.get(group), str)}
    sweep = _merged_sweep(base.sweep, _take_sweep(body, path))
    settings = with_settings(base.settings, {k: v for k, v in body.items() if v is not None})
    return StudyFile(path.stem, path.parent, base.groups | groups, settings, sweep)


def _find(name: str, beside: Path) -> Path:
    given = beside / Path(name).expanduser()
    for path in (given, Path(f"{given}.yaml"), SWEEPS / f"{name.lower()}.yaml"):
        if path.is_file():
            return path.absolute()
    raise UsageError(
        f"there is no study {name}; give the path of a YAML file, or one of "
        + ", ".join(names_in(SWEEPS))
    )


def _read_yaml(path: Path) -> Values:
    require(
        path.stat().st_size <= MAX_BYTES, f"{path} is over {MAX_BYTES >> 10} kB; is it a study?"
    )
    try:
        body = YAML(typ="safe", pure=True).load(path.read_text(encoding="utf-8-sig"))
    except UnicodeDecodeError:
        raise UsageError(f"{path} is not UTF-8; save it as UTF-8") from None
    except RecursionError:
        raise UsageError(f"{path} nests deeper than {MAX_DEPTH} levels; flatten it") from None
    except YAMLError as error:
        mark, problem = getattr(error, "problem_mark", None), getattr(error, "problem", error)
        place = f"{path}, line {mark.line + 1}" if mark else path
        raise UsageError(
            f"{place} is not valid YAML ({problem}); use plain spaces, and start a title with #"
        ) from None
    require(isinstance(body, dict), f"{path} holds no settings; see docs/studies.md")
    _check_size(body, path)
    return json.loads(json.dumps(body, default=str))


def _check_size(body: Values, path: Path) -> None:
    """Aliases can make a small file enormous."""
    level: list[Any] = [body]
    count = 0
    for _ in range(MAX_DEPTH):
        containers = [value for value in level if isinstance(value, dict | list)]
        count += sum(map(len, containers))
        require(count <= MAX_VALUES, f"{path} expands to over {MAX_VALUES:,} values; shorten it")
        level = [v for box in containers for v in (box.values() if isinstance(box, dict) else box)]
    require(not level, f"{path} nests deeper than {MAX_DEPTH} levels; flatten it")


def _take_sweep(body: Values, path: Path) -> Values:
    for key in ("factors", "cells", "exclude", "seeds"):
        require(key not in body, f"{path}: `{key}` belongs under `sweep`; indent it there")
    sweep = body.pop("sweep", None) or {}
    require(isinstance(sweep, dict), f"{path}: `sweep` must be a mapping; see docs/studies.md")
    return sweep


def _merged_sweep(base: Values, own: Values) -> Values:
    """A study adds to the factors of the one it builds on, and `null` removes one."""
    factors = own.get("factors") or {}
    require(isinstance(factors, dict), "sweep.factors must map each setting to a list of levels")
    factors = base.get("factors", {}) | factors
    return base | own | {"factors": {k: v for k, v in factors.items() if v is not None}}
