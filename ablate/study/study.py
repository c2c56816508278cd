"""A study: every cell and seed, validated and turned into stages before any compute."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from ablate.errors import UsageError, require
from ablate.model.accounting import parameter_count
from ablate.model.folders import is_ours
from ablate.model.matching import match_parameters
from ablate.study.composer import FROM_START, Composer, resolved
from ablate.study.config import Config, Start
from ablate.study.inputs import Inputs
from ablate.study.keys import key_of
from ablate.study.parsing import (
    Values,
    changed_model,
    flattened,
    parse_config,
    parse_section,
    with_settings,
)
from ablate.study.pipeline import Pipeline
from ablate.study.root import RunRoot
from ablate.study.run import Run, run_record, stage_record
from ablate.study.stages import Stage, Training, Weights
from ablate.study.studyfile import StudyFile
from ablate.study.sweep import STUDY_WIDE, Cell, is_group_choice
from evals import TaskError

# What can change without new weights.
_WEIGHTLESS_FIELDS = ("window", "window_ratio", "windowed_layers", "rope", "local_rope")
_LONGEST_DEFAULT_LENGTH = 65_536


@dataclass(frozen=True)
class Study:
    name: str
    root: RunRoot
    composer: Composer
    inputs: Inputs
    runs: list[Run]
    earlier_runs: list[Run]
    """Runs that this root has stored for the same settings, but that were not asked for now."""

    @cached_property
    def stages(self) -> dict[str, Stage]:
        """Parents come before their children."""
        return {stage.id: stage for run in self.runs for stage in run.stages}

    @cached_property
    def parents(self) -> dict[str, str | None]:
        return {key: stage_record(stage)["parent"] for key, stage in self.stages.items()}

    @cached_property
    def levels(self) -> dict[str, list[Any]]:
        """The first is the reference. Rerunning part of a study must not change it."""
        before = self.root.study()["levels"] if self.root.has_study() else {}
        levels = {}
        for name in self.runs[0].cell.factors:
            used = dict.fromkeys(run.cell.factors[name] for run in (*self.runs, *self.earlier_runs))
            orders = [self.composer.sweep.levels(name), self.composer.written.levels(name)]
            orders.append([*(before.get(name, []) if self.earlier_runs else []), *used])
            order = next(order for order in orders if used.keys() <= set(order))
            levels[name] = [level for level in dict.fromkeys(order) if level in used]
        return levels

    @cached_property
    def version(self) -> str:
        """Runs of one name are comparable only if they share this."""
        values = {
            key: value for key, value in self.composer.values().items() if key not in STUDY_WIDE
        }
        named = [
            c
            for cells in self.composer.written.factors.values()
            for c in cells
            if c.factors.keys() != c.settings.keys()
        ]
        return key_of(values, named, list(self.levels))

    def record(self) -> dict[str, Any]:
        runs = [*self.runs, *self.earlier_runs]
        return {
            "name": self.name,
            "levels": self.levels,
            "runs": [run_record(run) for run in runs],
            "stages": {stage.id: stage_record(stage) for run in runs for stage in run.stages},
        }


def load_study(
    file: StudyFile,
    overrides: Sequence[str] = (),
    is_multirun: bool = False,
    download: bool = False,
) -> Study:
    composer = Composer(file, overrides, is_multirun)
    base = composer.values()
    places = parse_config(
        resolved({key: base[key] for key in ("name", "root", "data_root", "seed")})
    )
    name = places.name or file.name
    root = RunRoot(Path(places.root or f"runs/{name}").expanduser().absolute())
    require(not root.path.is_file(), f"root={root.path} is a file; name a folder")
    data_root = Path(places.data_root or root.path / "data").expanduser().absolute()
    builder = _RunBuilder(composer, Inputs(file.folder, data_root, download))
    defaults = dict(flattened(with_settings(asdict(Config()), base)))
    cells = composer.sweep.cells(defaults)
    asked = [(cell, seed) for seed in composer.sweep.seeds or [places.seed] for cell in cells]
    drafts = [builder.draft(cell, seed) for cell, seed in asked]
    # What the earlier runs lack must not stop the ones asked for.
    lenient = replace(
        builder, inputs=replace(builder.inputs, missing={}, missing_assets={}, download=False)
    )
    earlier_drafts = list(_earlier_drafts(root, asked, lenient))
    lengths = _trained_lengths([chain for *_, chain in (*drafts, *earlier_drafts)])
    runs, earlier = [builder.finished(draft, lengths) for draft in drafts], []
    for draft in earlier_drafts:
        with suppress(UsageError):
            run = lenient.finished(draft, lengths)
            if any(root.has_begun(stage.id) for stage in run.stages[-2:]):
                earlier.append(run)
    return Study(name, root, composer, builder.inputs, runs, earlier)


def _trained_lengths(chains: list[list[Weights]]) -> tuple[int, ...]:
    trained = {s.settings.length for chain in chains for s in chain if isinstance(s, Training)}
    given = min(chain[0].trained_length or _LONGEST_DEFAULT_LENGTH for chain in chains)
    return tuple(sorted(trained)) or (min(given, _LONGEST_DEFAULT_LENGTH),)


def _earlier_drafts(
    root: RunRoot, asked: list[tuple[Cell, int]], builder: "_RunBuilder"
) -> Iterator["_Draft"]:
    """An earlier cell stays in the tables only if today's settings give it the same weights."""
    known, composer = {(cell.label, seed) for cell, seed in asked}, builder.composer
    for record in root.study()["runs"] if root.has_study() else ():
        if list(record["factors"]) != list(asked[0][0].factors):
            continue
        with suppress(UsageError):
            cell = composer.written.redefined(Cell(record["factors"], record["settings"]))
            if (
                cell
                and (cell.label, record["seed"]) not in known
                and not composer.sweep.excludes(cell)
            ):
                draft = builder.draft(cell, record["seed"])
                if draft[-1][-1].id == record["stages"][-1]["weights"]:
                    yield draft


_Draft = tuple[Cell, Config, int | None, list[Weights]]


@dataclass(frozen=True)
class _RunBuilder:
    composer: Composer
    inputs: Inputs

    def draft(self, cell: Cell, seed: int) -> _Draft:
        with _naming(cell):
            config, target = self._config(cell, seed)
            return cell, config, target, Pipeline(config, self.inputs).weights()

    def finished(self, draft: _Draft, lengths: tuple[int, ...]) -> Run:
        cell, config, target, chain = draft
        with _naming(cell):
            return Run(
                cell, config, target, Pipeline(config, self.inputs).evaluations(chain, lengths)
            )

    def _config(self, cell: Cell, seed: int) -> tuple[Config, int | None]:
        """The cell's settings with its MLP width solved, and the count that it matches."""
        groups = {key: value for key, value in cell.settings.items() if is_group_choice(key, value)}
        settings = {k: v for k, v in cell.settings.items() if k not in groups} | {"seed": seed}
        base = self.composer.values(groups)
        values = resolved(with_settings(base, settings))
        start = parse_section("start", values["start"])
        if start.model:
            own = resolved(with_settings(self.composer.values(groups | FROM_START), settings))
            return self._started_config(own, start), None
        config = parse_config(values)
        if not config.match.enabled:
            return config, None
        require(
            "model.mlp_width" not in settings,
            "matching would undo model.mlp_width; set match.enabled=false to vary it",
        )
        target = config.match.parameters
        target = target or parameter_count(parse_section("model", resolved(base)["model"]))
        return replace(config, model=match_parameters(config.model, target, config.match)), target

    def _started_config(self, values: Values, start: Start) -> Config:
        """The outside model's architecture and tokenizer, under what the study sets itself."""
        outside, changes = self.inputs.outside(start), values.get("model", {})
        stored = asdict(outside.architecture) if outside.architecture else {}
        require(
            stored or not changes,
            f"model settings cannot apply to {start.model}, since {outside.why_not_ours}",
        )
        is_local = is_ours(outside.folder) or Path(str(outside.start.model)).exists()
        tokenizer = {"name": str(outside.folder) if is_local else start.model}
        tokenizer |= {"revision": start.revision, "add_bos": outside.lineage.get("add_bos")}
        config = parse_config(
            with_settings({"tokenizer": tokenizer}, values)
            | {"model": changed_model(stored, changes)}
        )
        for name in changes.keys() - _WEIGHTLESS_FIELDS:
            require(
                getattr(config.model, name) == stored[name],
                f"{start.model} has model.{name}={stored[name]}, and its weights fix that; drop "
                "the setting (for fewer KV heads, use uptrain.kv_heads)",
            )
        return config


@contextmanager
def _naming(cell: Cell) -> Iterator[None]:
    try:
        yield
    except (UsageError, TaskError) as error:
        raise UsageError(
            f"{error} (in the cell {cell.label})" if cell.factors else str(error)
        ) from error
