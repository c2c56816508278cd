"""Compose a study file and command-line overrides with Hydra."""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from typing import Any

from hydra import version
from hydra._internal.hydra import Hydra
from hydra._internal.utils import create_config_search_path
from hydra.core.config_search_path import SearchPathQuery
from hydra.core.config_store import ConfigStore
from hydra.core.global_hydra import GlobalHydra
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from ablate.study.settings.bundled import CONF, GROUPS
from ablate.study.settings.config import Config
from ablate.study.settings.parsing import (
    Values,
    flattened,
    is_list_setting,
    setting_type,
    with_settings,
)
from ablate.study.settings.studyfile import StudyFile
from ablate.study.settings.sweep import MAX_RUNS, Sweep
from ablate_base.errors import UsageError, require, suggestion

_PRIMARY = "_study"
# Empty options that leave a group's settings to the model that a study starts from.
FROM_START = {"model": "_start", "tokenizer": "_start"}


class Composer:
    """Sorts overrides into those that change the sweep, and those that Hydra applies."""

    def __init__(self, study: StudyFile, overrides: Sequence[str], is_multirun: bool) -> None:
        self._study, self._is_multirun = study, is_multirun
        self._sweep = study.sweep | {"factors": dict(study.sweep.get("factors", {}))}
        self._groups = dict(study.groups)
        self._overrides: list[str] = []
        self._composed: dict[str, DictConfig] = {}
        with _as_usage_error():
            self._hydra = self._new_hydra()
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
        if not self._is_toy():  # Its fp32 on the CPU must not reach a real study unasked.
            self._groups.setdefault("recipe", "none")

    def _is_toy(self) -> bool:
        levels = [cell.settings for cells in self.sweep.factors.values() for cell in cells]
        given = [self._groups, dict(flattened(self._study.settings)), *self.sweep.listed, *levels]
        choices = [f"{key}={value}" for part in given for key, value in part.items()]
        real = r"\+*(start\.model=|tokenizer(\.name)?=(?!toy$)|model=(?!tiny$))"
        return not any(re.match(real, choice) for choice in (*choices, *self._overrides))

    def _new_hydra(self) -> Hydra:
        store = ConfigStore.instance()
        schema = json.loads(json.dumps(asdict(Config())))
        store.store("_schema", {key: schema[key] for key in schema if key not in FROM_START})
        for group, option in FROM_START.items():
            store.store(option, {}, group)
        search_path = create_config_search_path(str(CONF))
        if self._study.folder:  # A study's own presets lie beside it, as in model/mine.yaml.
            search_path.prepend("study", f"file://{self._study.folder}", SearchPathQuery("schema"))
        version.setbase("1.3")
        GlobalHydra.instance().clear()
        return Hydra.create_main_hydra2("ablate", search_path)

    def _take(self, text: str, is_axis: bool = False) -> None:
        [override] = OverridesParser.create().parse_overrides([text])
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

    def compose(self, groups: dict[str, str] | None = None) -> DictConfig:
        """The whole config, Hydra's own node included, with these further group choices."""
        key = json.dumps(groups or {}, sort_keys=True)
        if key not in self._composed:
            with _as_usage_error():
                self._store_primary(groups or {})
                self._composed[key] = self._hydra.compose_config(
                    _PRIMARY, self._overrides, RunMode.MULTIRUN
                )
        return self._composed[key]

    def _store_primary(self, groups: dict[str, str]) -> None:
        choices = [
            {f"override {group}": self._option(group, option)}
            for group, option in (self._groups | groups).items()
        ]
        node = {"defaults": ["config", "_self_", *choices], **self._study.settings}
        if "hydra" in node:  # Its axes have become factors.
            node = with_settings(node, {"hydra.sweeper.params": None})
        ConfigStore.instance().store(_PRIMARY, node)

    def _option(self, group: str, option: str) -> str:
        copies = {(base / group / f"{option}.yaml") for base in (CONF, self._study.folder or CONF)}
        require(
            sum(path.exists() for path in copies) < 2,
            f"{group}/{option}.yaml beside the study has a bundled preset's name; rename it",
        )
        known = self._hydra.config_loader.get_group_options(group)
        require(known, f"`defaults` has no group {group}; choose from {', '.join(GROUPS)}")
        if matches := [name for name in (option, option.lower()) if name in known]:
            return matches[0]
        listed = [name for name in known if not name.startswith("_")]
        hint = suggestion(option, listed)
        raise UsageError(f"there is no {group} preset {option}; {hint}")

    def values(self, groups: dict[str, str] | None = None) -> Values:
        """The run's settings as plain values, with interpolations left for `resolved`."""
        config = self.compose(groups)
        keys = [str(key) for key in config if key != "hydra"]
        return with_settings({}, OmegaConf.to_container(OmegaConf.masked_copy(config, keys)))  # type: ignore[arg-type]

    def show(self, what: str, package: str | None, resolve: bool) -> None:
        with _as_usage_error():
            self._store_primary({})
            overrides = [*self._overrides, "hydra.mode=null"]
            self._hydra.show_cfg(_PRIMARY, overrides, what, package, resolve)

    def show_info(self, what: str) -> None:
        with _as_usage_error():
            self._store_primary({})
            self._hydra.show_info(what, _PRIMARY, self._overrides, RunMode.MULTIRUN)


def resolved(values: Values) -> Values:
    if "${" not in json.dumps(values):
        return values
    with _as_usage_error():
        return OmegaConf.to_container(OmegaConf.create(values), resolve=True)  # type: ignore[return-value]


@contextmanager
def _as_usage_error() -> Iterator[None]:
    try:
        yield
    except (HydraException, OmegaConfBaseException) as error:
        lines = [line.strip() for line in f"{error}\n{error.__cause__ or ''}".splitlines()]
        kept = [line for line in lines if line and not line.startswith(("See http", "object_type"))]
        hint = (
            "; quote a value that holds symbols, as in \"key='a=b'\""
            if "ars" in type(error).__name__
            else ""
        )
        raise UsageError("; ".join(kept[:3]) + hint) from None
