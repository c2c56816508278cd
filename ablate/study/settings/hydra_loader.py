"""All that we ask of Hydra. A caller's own Hydra app is neither read nor changed."""

import json
import sysconfig
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from typing import Any

# Hydra's public `initialize` would replace the caller's global instance.
from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.hydra import Hydra
from hydra._internal.utils import create_config_search_path
from hydra.core.config_search_path import SearchPathQuery
from hydra.core.config_store import ConfigStore
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override
from hydra.core.utils import setup_globals
from hydra.errors import HydraException, OverrideParseException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from ablate.study.settings.bundled import CONF, GROUPS
from ablate.study.settings.config import Config
from ablate.study.settings.launcher import Launcher
from ablate.study.settings.parsing import Values, flattened, with_settings
from ablate.study.settings.studyfile import StudyFile
from ablate_base.errors import UsageError, require, suggestion

# Empty options that leave a group's settings to the model that a study starts from.
FROM_START = {"model": "_start", "tokenizer": "_start"}

_PRIMARY = "_study"
_LAUNCHERS = {
    "BasicLauncher": "basic",
    "JoblibLauncher": "pool",
    "LocalLauncher": "pool",
    "SlurmLauncher": "slurm",
}
_DEFAULT_SWEEP_DIR = "multirun/${now:%Y-%m-%d}/${now:%H-%M-%S}"
_STORE_LOCK = threading.Lock()

OmegaConf.register_new_resolver("ablate.stdlib", lambda: sysconfig.get_path("stdlib"), replace=True)
if not OmegaConf.has_resolver("now"):
    setup_globals()


class Loader:
    def __init__(self, study: StudyFile, overrides: Sequence[str]) -> None:
        self._study, self._overrides = study, list(overrides)
        search_path = create_config_search_path(str(CONF))
        if study.folder:  # A study's own presets lie beside it, as in model/mine.yaml.
            search_path.prepend("study", f"file://{study.folder}", SearchPathQuery("schema"))
        self._loader = ConfigLoaderImpl(search_path)
        self._configs: dict[str, DictConfig] = {}

    def values(self, groups: dict[str, str]) -> Values:
        config = self._config(groups)
        return _plain(OmegaConf.masked_copy(config, [str(key) for key in config if key != "hydra"]))

    def launcher(self, groups: dict[str, str]) -> Launcher:
        hydra = self._config(groups).hydra
        kind: Any = _LAUNCHERS.get(hydra.launcher._target_.rpartition(".")[2])
        require(
            kind,
            f"{hydra.launcher._target_} cannot run a graph of stages; set hydra/launcher to basic, "
            "joblib or submitit_slurm",
        )
        require(not hydra.callbacks, "hydra.callbacks are never called; wrap ablate.Study instead")
        stock = _plain(OmegaConf.structured(OmegaConf.get_type(hydra.launcher)))
        named = {key for key, _ in flattened(self._study.settings)}
        named |= {parse_override(text).key_or_group for text in self._overrides}
        with _as_usage_error():
            has_folder = _plain(hydra.sweep)["dir"] != _DEFAULT_SWEEP_DIR
            options = _plain(hydra.launcher, resolve=True)
            return Launcher(
                kind,
                {
                    key: options[key]
                    for key, value in _plain(hydra.launcher).items()
                    if value != stock.get(key) or f"hydra.launcher.{key}" in named
                },
                _plain(hydra.job.env_set, resolve=True),
                hydra.sweep.dir if has_folder else None,
            )

    def show_config(
        self, groups: dict[str, str], what: str, package: str | None, resolve: bool
    ) -> None:
        with self._own_store(groups):
            overrides = [*self._overrides, "hydra.mode=null"]
            Hydra("ablate", self._loader).show_cfg(_PRIMARY, overrides, what, package, resolve)

    def show_info(self, groups: dict[str, str], what: str) -> None:
        with self._own_store(groups):
            hydra = Hydra("ablate", self._loader)
            hydra.show_info(what, _PRIMARY, self._overrides, RunMode.MULTIRUN)

    def _config(self, groups: dict[str, str]) -> DictConfig:
        if (key := json.dumps(groups, sort_keys=True)) not in self._configs:
            with self._own_store(groups):
                self._configs[key] = self._loader.load_configuration(
                    _PRIMARY, self._overrides, RunMode.MULTIRUN
                )
        return self._configs[key]

    @contextmanager
    def _own_store(self, groups: dict[str, str]) -> Iterator[None]:
        """Hydra would check our presets against any schema that the caller stored by their name."""
        store = ConfigStore.instance()
        with _STORE_LOCK, _as_usage_error():
            theirs = store.repo
            store.repo = {"hydra": theirs["hydra"]}
            try:
                schema = json.loads(json.dumps(asdict(Config())))
                store.store("_schema", {k: v for k, v in schema.items() if k not in FROM_START})
                for group, option in FROM_START.items():
                    store.store(option, {}, group)
                store.store(_PRIMARY, self._primary(groups))
                yield
            finally:
                store.repo = theirs

    def _primary(self, groups: dict[str, str]) -> Values:
        choices = [{f"override {g}": self._option(g, option)} for g, option in groups.items()]
        node = {"defaults": ["config", "_self_", *choices], **self._study.settings}
        return with_settings(node, {"hydra.sweeper.params": None})  # They have become factors.

    def _option(self, group: str, option: str) -> str:
        copies = {(base / group / f"{option}.yaml") for base in (CONF, self._study.folder or CONF)}
        require(
            sum(path.exists() for path in copies) < 2,
            f"{group}/{option}.yaml beside the study has a bundled preset's name; rename it",
        )
        known = self._loader.get_group_options(group)
        require(known, f"`defaults` has no group {group}; choose from {', '.join(GROUPS)}")
        if matches := [name for name in (option, option.lower()) if name in known]:
            return matches[0]
        listed = [name for name in known if not name.startswith("_")]
        raise UsageError(f"there is no {group} preset {option}; {suggestion(option, listed)}")


def parse_override(text: str) -> Override:
    with _as_usage_error():
        return OverridesParser.create().parse_overrides([text])[0]


def resolved(values: Values) -> Values:
    if "${" not in json.dumps(values):
        return values
    with _as_usage_error():
        return _plain(OmegaConf.create(values), resolve=True)


def _plain(config: DictConfig, resolve: bool = False) -> Any:
    return OmegaConf.to_container(config, resolve=resolve)


@contextmanager
def _as_usage_error() -> Iterator[None]:
    try:
        yield
    except (HydraException, OmegaConfBaseException) as error:
        lines = [line.strip() for line in f"{error}\n{error.__cause__ or ''}".splitlines()]
        kept = [line for line in lines if line and not line.startswith(("See http", "object_type"))]
        if isinstance(error, OverrideParseException):
            kept = [*kept[:2], "quote a value that holds symbols, as in \"key='a=b'\""]
        raise UsageError("; ".join(kept[:3])) from None
