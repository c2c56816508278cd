"""Expand factors, explicit cells and exclusions into the cells of a study."""

import json
import math
from dataclasses import dataclass, field
from itertools import product
from typing import Any, Self

from ablate.study.settings.bundled import GROUPS
from ablate.study.settings.parsing import Values, flattened, parse_setting
from ablate_base.errors import UsageError, require

MAX_RUNS = 10_000
# Columns of results.csv, and settings that hold for a whole study.
_RESERVED_NAMES = {
    "seed",
    "stage",
    "task",
    "length",
    "metric",
    "value",
    "category",
    "protocol",
    "headline",
    "depth",
    "run",
    "mean",
    "runs",
}
STUDY_WIDE = ("name", "root", "data_root", "seed", "runtime", "wandb", "hydra")


@dataclass(frozen=True)
class Cell:
    factors: Values
    """Each factor's level, as tables show it."""
    settings: Values
    """What those levels set, by dotted key."""

    def __or__(self, other: "Cell") -> "Cell":
        for key in self.settings.keys() & other.settings.keys():
            raise UsageError(f"two factors set {key}; leave it to one of them")
        return Cell(self.factors | other.factors, self.settings | other.settings)

    @property
    def label(self) -> str:
        return " ".join(f"{name}={level}" for name, level in self.factors.items())

    def label_at(self, seed: int) -> str:
        return f"{self.label} seed={seed}".strip()


@dataclass(frozen=True)
class Sweep:
    factors: dict[str, list[Cell]] = field(default_factory=dict)
    listed: list[Values] = field(default_factory=list)
    exclusions: list[dict[str, list[Any]]] = field(default_factory=list)
    seeds: list[int] = field(default_factory=list)

    @classmethod
    def parse(cls, values: Values) -> Self:
        for key in values.keys() - {"factors", "cells", "exclude", "seeds"}:
            raise UsageError(f"there is no sweep.{key}; use factors, cells, exclude or seeds")
        written = dict(values.get("factors") or {})
        seeds = written.pop("seed", values.get("seeds")) or []
        require(isinstance(seeds, list), f"sweep.seeds must be a list, such as [0, 1], not {seeds}")
        listed = _mappings(values, "cells")
        sizes = [len(levels) for levels in written.values() if isinstance(levels, list | dict)]
        runs = math.prod(sizes) * max(len(listed), 1) * max(len(seeds), 1)
        require(
            runs <= MAX_RUNS,
            f"the study has {runs:,} runs, over the limit of {MAX_RUNS:,}; drop factors or levels",
        )
        factors = {name: _levels(name, levels) for name, levels in written.items()}
        named = {name for name, levels in written.items() if isinstance(levels, dict)}
        varied = {*factors, *(key for cell in listed for key in cell)}
        exclusions = [_exclusion(rule, varied, named) for rule in _mappings(values, "exclude")]
        seeds = [parse_setting("seed", seed) for seed in seeds]
        require(len(set(seeds)) == len(seeds), "sweep.seeds lists a seed twice; remove one")
        return cls(factors, listed, exclusions, seeds)

    def cells(self, base: Values) -> list[Cell]:
        """`base` gives the level of a setting that only some of the listed cells name."""
        keys = list(dict.fromkeys(key for cell in self.listed for key in cell))
        for key in keys:
            require(
                key in base or all(key in cell for cell in self.listed),
                f"some of sweep.cells do not set {key}; give it in each",
            )
        listed = [
            _joined([_level(key, cell.get(key, base.get(key))) for key in keys])
            for cell in self.listed
        ]
        _require_distinct("sweep.cells", listed)
        cells = map(_joined, product(listed or [Cell({}, {})], *self.factors.values()))
        kept = [cell for cell in cells if not self.excludes(cell)]
        require(kept, "sweep.exclude leaves no cell; remove a rule")
        return kept

    def levels(self, name: str) -> list[Any]:
        return [cell.factors[name] for cell in self.factors.get(name, [])]

    def redefined(self, cell: Cell) -> Cell | None:
        """A stored cell with its named levels as they are now written. None if one is gone."""
        parts = []
        for name, level in cell.factors.items():
            if name in cell.settings:
                parts.append(Cell({name: level}, {name: cell.settings[name]}))
            elif level in self.levels(name):
                parts.append(self.factors[name][self.levels(name).index(level)])
            else:
                return None
        return _joined(parts)

    def excludes(self, cell: Cell) -> bool:
        return any(
            all(cell.factors[name] in levels for name, levels in rule.items())
            for rule in self.exclusions
        )


def split_groups(settings: Values) -> tuple[dict[str, str], Values]:
    """The presets that these settings choose, and the rest."""
    groups = {key: value for key, value in settings.items() if _is_group_choice(key, value)}
    return groups, {key: value for key, value in settings.items() if key not in groups}


def _is_group_choice(key: str, value: Any) -> bool:
    return key in GROUPS and isinstance(value, str)


def _joined(parts: Any) -> Cell:
    cell = Cell({}, {})
    for part in parts:
        cell |= part
    return cell


def _mappings(values: Values, key: str) -> list[Values]:
    entries = values.get(key) or []
    entries = [entries] if isinstance(entries, dict) else entries
    require(
        isinstance(entries, list) and all(isinstance(entry, dict) for entry in entries),
        f"sweep.{key} must be a list of mappings, such as [{{model.kv_heads: 1}}]",
    )
    return [dict(flattened(entry)) for entry in entries]


def _levels(name: str, written: Any) -> list[Cell]:
    require(name not in _RESERVED_NAMES, f"a factor cannot be called {name}; rename it")
    if isinstance(written, dict):
        levels = [_named_level(name, label, settings) for label, settings in written.items()]
    else:
        require(
            isinstance(written, list) or "," not in str(written),
            f"put the levels of {name} in brackets: [{written}]",
        )
        levels = [_level(name, v) for v in (written if isinstance(written, list) else [written])]
    require(levels, f"the factor {name} has no level; list some, or remove it")
    _require_distinct(f"the factor {name}", levels)
    return levels


def _require_distinct(where: str, cells: list[Cell]) -> None:
    seen = set()
    for cell in cells:
        require(cell.label not in seen, f"{where} lists {cell.label} twice; remove one")
        seen.add(cell.label)


def _named_level(name: str, label: str, settings: Any) -> Cell:
    require(
        settings is None or isinstance(settings, dict),
        f"sweep.factors.{name}.{label} must be a mapping of settings; for the levels of one "
        f"setting, use a dotted key and a list: {name}.{label}: [...]",
    )
    settings = {key: value for key, value in flattened(settings or {}) if value != {}}
    return Cell({name: label}, _joined(_level(*pair) for pair in settings.items()).settings)


def _level(key: str, value: Any) -> Cell:
    require(key.split(".")[0] not in STUDY_WIDE, f"{key} holds for a whole study; do not vary it")
    if _is_group_choice(key, value):
        return Cell({key: value}, {key: value})
    parsed = parse_setting(key, value)
    if isinstance(parsed, float) and parsed.is_integer():
        parsed = int(parsed)
    is_plain = isinstance(parsed, str | int | float)
    label = "none" if parsed is None else parsed if is_plain else json.dumps(value)
    return Cell({key: label}, {key: value})


def level_label(key: str, value: Any) -> Any:
    """As tables show it: 32768 for `32k`."""
    return _level(key, value).factors[key]


def _exclusion(rule: Values, varied: set[str], named: set[str]) -> dict[str, list[Any]]:
    parsed = {}
    for name, written in rule.items():
        require(name in varied, f"sweep.exclude names {name}, which is not a factor; remove it")
        levels = written if isinstance(written, list) else [written]
        parsed[name] = [str(v) if name in named else level_label(name, v) for v in levels]
    require(parsed, "sweep.exclude has an empty rule; remove it")
    return parsed
