"""A study: every cell and seed, validated and turned into stages before any compute."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from ablate.study.inputs.fingerprints import Inputs
from ablate.study.plan.run import Run, run_record, stage_record
from ablate.study.plan.runbuilder import Draft, RunBuilder
from ablate.study.plan.stages import Stage, Training
from ablate.study.settings.composer import Composer, resolved
from ablate.study.settings.config import Config
from ablate.study.settings.parsing import flattened, parse_config, with_settings
from ablate.study.settings.studyfile import StudyFile
from ablate.study.settings.sweep import STUDY_WIDE, Cell
from ablate.study.store.keys import key_of
from ablate.study.store.root import RunRoot
from ablate_base.errors import UsageError, require

MODEL_FACTOR = "start.model"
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
    builder = RunBuilder(composer, Inputs(file.folder, data_root, download))
    defaults = dict(flattened(with_settings(asdict(Config()), base)))
    cells = composer.sweep.cells(defaults)
    seeds = composer.sweep.seeds or [places.seed]
    drafts = [builder.draft(cell, seed) for seed in seeds for cell in cells]
    lenient = builder.lenient()
    earlier_drafts = list(_earlier_drafts(root, drafts, lenient))
    listed = [draft for draft in earlier_drafts if not _has_unlisted_model(draft.cell, composer)]
    lengths = _trained_lengths([*drafts, *earlier_drafts]) or _given_length([*drafts, *listed])
    runs, earlier = [builder.finished(draft, lengths) for draft in drafts], []
    for draft in earlier_drafts:
        with suppress(UsageError):
            run = lenient.finished(draft, lengths)
            if any(root.has_begun(stage.id) for stage in run.stages[-2:]):
                earlier.append(run)
    return Study(name, root, composer, builder.inputs, runs, earlier)


def _trained_lengths(drafts: list[Draft]) -> tuple[int, ...]:
    stages = (stage for draft in drafts for stage in draft.chain)
    return tuple(sorted({stage.settings.length for stage in stages if isinstance(stage, Training)}))


def _given_length(drafts: list[Draft]) -> tuple[int, ...]:
    """The longest that every given model was trained at."""
    lengths = filter(None, (draft.chain[0].trained_length for draft in drafts))
    return (min([*lengths, _LONGEST_DEFAULT_LENGTH]),)


def _has_unlisted_model(cell: Cell, composer: Composer) -> bool:
    """Whether its model came from an earlier command line, and not from the study."""
    model = cell.factors.get(MODEL_FACTOR)
    return model is not None and model not in composer.written.levels(MODEL_FACTOR)


def _earlier_drafts(root: RunRoot, asked: list[Draft], builder: RunBuilder) -> Iterator[Draft]:
    """An earlier run stays in the tables only if today's settings give it the same weights."""
    stored = root.study()["runs"] if root.has_study() else []
    factors, composer = list(asked[0].cell.factors), builder.composer
    asked_again = {(draft.cell.label, draft.config.seed) for draft in asked}
    for record in (each for each in stored if list(each["factors"]) == factors):
        cell = Cell(record["factors"], record["settings"])
        if (cell.label, record["seed"]) in asked_again or composer.sweep.excludes(cell):
            continue
        with suppress(UsageError):  # Today's settings may not fit that cell.
            redefined = composer.written.redefined(cell)
            if redefined and _has_unlisted_model(cell, composer):  # Today's trust is not for it.
                redefined |= Cell({}, {"start.trust_code": False})
            draft = redefined and builder.draft(redefined, record["seed"])
            if draft and draft.chain[-1].id == record["stages"][-1]["weights"]:
                yield draft
