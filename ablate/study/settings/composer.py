"""Compose a study file and command-line overrides into plain values."""

import json
from collections.abc import Sequence
from typing import Any

from ablate.study.settings.bundled import GROUPS
from ablate.study.settings.config import TOY
from ablate.study.settings.hydra_loader import Loader, parse_override
from ablate.study.settings.launcher import Launcher
from ablate.study.settings.parsing import (
    Values,
    flattened,
    is_list_setting,
    setting_type,
    with_settings,
)
from ablate.study.settings.studyfile import StudyFile
from ablate.study.settings.sweep import MAX_RUNS, Sweep, split_groups
from ablate_base.errors import UsageError, require
from ablate_base.spelling import parse_optional


class Composer:
    """Sorts overrides into those that change the sweep, and those that Hydra applies."""

    def __init__(
        self, study: StudyFile, overrides: Sequence[str], is_multirun: bool = False
    ) -> None:
        self.study, self._is_multirun = study, is_multirun
        self._sweep = study.sweep | {"factors": dict(study.sweep.get("factors", {}))}
        self._groups = dict(study.groups)
        self._overrides: list[str] = []
        axes = study.settings.get("hydra", {}).get("sweeper", {}).get("params") or {}
        for key, levels in flattened(axes):
            self._take(f"{key}={levels}", is_axis=True)
        for override in overrides:
            self._take(override)
        self.sweep = Sweep.parse(self._sweep)
        written = study.sweep.get("factors", {})
        self.written = Sweep.parse(
            {"factors": {k: v for k, v in written.items() if k in self.sweep.factors}}
        )
        """The file's own levels, before the command line chose among them."""
        self._loader = Loader(study, self._overrides)
        self._composed: dict[str, Values] = {}
        if "recipe" not in self._groups:
            self._groups["recipe"] = TOY  # A first choice, which spares the toy a second pass.
            self._groups["recipe"] = self._default_recipe()

    def _default_recipe(self) -> str:
        """The one that the model preset names. All cells get the same, or it would be a factor."""
        levels = [cell.settings for cells in self.sweep.factors.values() for cell in cells]
        recipes = set()
        for groups, settings in map(split_groups, [{}, *self.sweep.listed, *levels]):
            values = with_settings(self._compose(groups), settings)
            recipe = values.get("model", {}).get("recipe", "none")
            is_toy = str(values.get("tokenizer", {}).get("name")).lower() == TOY
            applies = (is_toy or recipe != TOY) and not parse_optional(values["start"]["model"])
            recipes.add(recipe if applies else "none")
        return recipes.pop() if len(recipes) == 1 else "none"

    def _take(self, text: str, is_axis: bool = False) -> None:
        override = parse_override(text)
        key, factors = override.key_or_group, self._sweep["factors"]
        if override.is_delete() and key in factors:
            del factors[key]
        elif key.startswith("hydra") or override.is_delete():
            self._overrides.append(text)
        elif override.is_sweep_override() or is_axis or key in (*factors, "seed"):
            self._replace_levels(key, override, is_axis)
        elif key.startswith("sweep."):
            _, part, *factor = key.split(".", 2)
            change = {part: factors | {factor[0]: override.value()} if factor else override.value()}
            self._sweep |= change
        elif key in GROUPS and isinstance(override.value(), str):
            self._groups[key] = str(override.value())
        else:
            setting_type(key.split("."))
            self._overrides.append(f"++{text.lstrip('+')}")

    def _replace_levels(self, key: str, override: Any, is_axis: bool) -> None:
        levels = [override.value()]
        if override.is_sweep_override():
            require(
                override.is_discrete_sweep(), f"{key} needs a list of levels, such as {key}=1,2"
            )
            levels = [
                v for v, _ in zip(override.sweep_iterator(), range(MAX_RUNS + 1), strict=False)
            ]
        levels = [getattr(level, "text", level) for level in levels]
        named = self._sweep["factors"].get(key)
        if isinstance(named, dict):
            for level in set(map(str, levels)) - named.keys():
                raise UsageError(f"{key} has no level {level}; choose from {', '.join(named)}")
            self._sweep["factors"][key] = {str(level): named[str(level)] for level in levels}
            return
        is_ambiguous = named is None and not (self._is_multirun or is_axis or key in GROUPS)
        if is_ambiguous and is_list_setting(key):
            values = ",".join(map(str, levels))
            raise UsageError(f"write a list as '{key}=[{values}]', or add -m to make it a factor")
        self._sweep["factors"][key] = levels

    def _compose(self, groups: dict[str, str]) -> Values:
        if (key := json.dumps(self._groups | groups, sort_keys=True)) not in self._composed:
            self._composed[key] = with_settings({}, self._loader.values(self._groups | groups))
        return self._composed[key]

    def values(self, groups: dict[str, str] | None = None) -> Values:
        """The settings with these further presets, and interpolations left for `resolved`."""
        values = self._compose(groups or {})
        model = {key: v for key, v in values.get("model", {}).items() if key != "recipe"}
        return values | {"model": model}

    def launcher(self) -> Launcher:
        return self._loader.launcher(self._groups)

    def show(self, what: str, package: str | None, resolve: bool) -> None:
        self._loader.show_config(self._groups, what, package, resolve)

    def show_info(self, what: str) -> None:
        self._loader.show_info(self._groups, what)
