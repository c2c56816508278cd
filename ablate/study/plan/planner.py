"""From composed settings to a plan: every cell and seed is checked before any compute."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

from ablate.study.identity.editions import Editions, names_of
from ablate.study.identity.memo import Memo
from ablate.study.inputs.finder import Finder
from ablate.study.plan.cells import CellBuilder, Draft
from ablate.study.plan.plan import Plan, stages_of
from ablate.study.plan.run import Run
from ablate.study.plan.stages.weights import Training
from ablate.study.plan.work import code_change
from ablate.study.settings.composer import Composer
from ablate.study.settings.config import Config
from ablate.study.settings.hydra_loader import resolved
from ablate.study.settings.parsing import flattened, parse_config, with_settings
from ablate.study.settings.sweep import STUDY_WIDE, Cell
from ablate.study.store.keys import key_of
from ablate.study.store.launches import assignments
from ablate.study.store.root import RunRoot
from ablate.study.store.studies import every_study, latest_stamp
from ablate_base.errors import UsageError, require
from ablate_base.files import Json
from ablate_base.runs import run_state

MODEL_FACTOR = "start.model"
_LONGEST_DEFAULT_LENGTH = 65_536


def make_plan(
    composer: Composer, download: bool = False, memo: Memo | None = None, needs_keys: bool = True
) -> Plan:
    """It stores no result. Without `download`, it fetches no weights.

    Without `needs_keys` the code goes unexamined, unless there is stored work to compare it with.
    """
    base = composer.values()
    places = parse_config(resolved({k: base[k] for k in ("name", "root", "data_root", "seed")}))
    name = places.name or composer.study.name
    path = Path(places.root or f"runs/{name}").expanduser().absolute()
    require(not path.is_file(), f"root={path} is a file; name a folder")
    root = RunRoot(path, Path(places.data_root or path / "data").expanduser().absolute())
    finder = Finder(composer.study.folder, root, download)
    examines = needs_keys or root.path.exists() or root.data.exists()
    builder = CellBuilder(composer, finder, Editions(path, memo, examines))
    cells = composer.sweep.cells(dict(flattened(with_settings(asdict(Config()), base))))
    drafts = [
        builder.draft(c, seed) for seed in composer.sweep.seeds or [places.seed] for c in cells
    ]
    stamp = latest_stamp(path)
    studies = [each for each in every_study(path) if list(each["levels"]) == list(cells[0].factors)]
    kept, outdated = _earlier_drafts(root, studies, drafts, builder.offline())
    listed = [draft for draft in kept if not _has_unlisted_model(draft.cell, composer)]
    lengths = _trained_lengths([*drafts, *kept]) or _given_length([*drafts, *listed])
    runs = [builder.finished(draft, lengths) for draft in drafts]
    earlier = list(_earlier_runs(root, kept, lengths, builder.offline()))
    if memo:
        memo.save()
    levels = _levels(composer, [*runs, *earlier], studies[-1]["levels"] if earlier else {})
    versions = _versions(composer, [*runs, *earlier])
    return Plan(name, root, composer.launcher(), runs, earlier, outdated, levels, *versions, stamp)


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


def _earlier_drafts(
    root: RunRoot, studies: list[Json], asked: list[Draft], builder: CellBuilder
) -> tuple[list[Draft], list[str]]:
    """Stored runs to which today's settings give the same weights, and those of other code."""
    composer, stored = builder.composer, dict[str, tuple[Json, set[str]]]()
    for run in (run for study in studies for run in study["runs"]):
        stored.setdefault(run["label"], (run, set()))[1].add(run["stages"][-1]["weights"])
    for draft in asked:
        stored.pop(draft.cell.label_at(draft.config.seed), None)
    kept, outdated = [], []
    for label, (run, weights) in stored.items():
        written = Cell(run["factors"], run["settings"])
        with suppress(UsageError):  # Today's settings may not fit that cell.
            if composer.sweep.excludes(written) or not (
                cell := composer.written.redefined(written)
            ):
                continue
            if _has_unlisted_model(cell, composer):  # Today's trust is not for it.
                cell |= Cell({}, {"start.trust_code": False})
            draft = builder.draft(cell, run["seed"])
            if draft.chain[-1].id in weights:
                kept.append(draft)
            elif any(code_change(each, root) for s in draft.chain for each in (s, *s.needs)):
                outdated.append(label)
    return kept, outdated


def _earlier_runs(
    root: RunRoot, drafts: list[Draft], lengths: tuple[int, ...], builder: CellBuilder
) -> Iterator[Run]:
    """Those that have begun or diverged, or that another command is about to begin."""
    jobs = assignments(root.path) if drafts else {}
    for draft in drafts:
        with suppress(UsageError):
            run = builder.finished(draft, lengths)
            last = [stage.id for stage in run.stages[-2:]]
            is_in_hand = any(root.has_begun(k) or (k in jobs and jobs[k].is_live) for k in last)
            if is_in_hand or run_state(run.record(), root.result)[0] == "diverged":
                yield run


def _levels(composer: Composer, runs: list[Run], before: Json) -> dict[str, list[Any]]:
    """Rerunning part of a study must not change which level is the reference."""
    levels = {}
    for name in runs[0].cell.factors:
        used = dict.fromkeys(run.cell.factors[name] for run in runs)
        orders = [composer.sweep.levels(name), composer.written.levels(name)]
        orders.append([*before.get(name, []), *used])
        order = next(order for order in orders if used.keys() <= set(order))
        levels[name] = [level for level in dict.fromkeys(order) if level in used]
    return levels


def _versions(composer: Composer, runs: list[Run]) -> tuple[str, str]:
    values = {key: value for key, value in composer.values().items() if key not in STUDY_WIDE}
    scoring = values.pop("eval")
    levels = (cell for cells in composer.written.factors.values() for cell in cells)
    named = [cell for cell in levels if cell.factors.keys() != cell.settings.keys()]
    code = names_of(edition for stage in stages_of(runs).values() for edition in stage.code)
    training = key_of(values, named, list(runs[0].cell.factors), code)
    return key_of(training, scoring), training
