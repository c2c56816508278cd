"""A plan: every run of a study as a graph of stages. It is plain data, and it pickles."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import Any

from ablate.study.identity.sources import computing_digest
from ablate.study.plan.run import Run
from ablate.study.plan.stages.base import Stage
from ablate.study.plan.stages.items import Items
from ablate.study.plan.stages.weights import Training
from ablate.study.settings.launcher import Launcher
from ablate.study.store.root import RunRoot, relative_to
from ablate.study.store.studies import Graph
from ablate_base.files import Json
from evals.assets import Asset


@dataclass(frozen=True)
class Plan:
    name: str
    root: RunRoot
    launcher: Launcher
    runs: list[Run]
    earlier_runs: list[Run]
    """Runs that this root has stored for the same settings, but that were not asked for now."""
    outdated_runs: list[str]
    """Such runs that other code trained. The tables leave them out."""
    levels: dict[str, list[Any]]
    """Of each factor. The first is the reference."""
    version: str
    """Runs of one name are comparable only if they share this."""
    training_version: str
    """The same, whatever they are scored on."""
    stamp: object
    """Of the root's records, when the earlier runs were read."""

    @cached_property
    def stages(self) -> dict[str, Stage]:
        """Each comes after those that it needs."""
        return stages_of(self.runs)

    def stages_like[S: Stage](self, kind: type[S]) -> Iterator[S]:
        return (stage for stage in self.stages.values() if isinstance(stage, kind))

    @cached_property
    def graph(self) -> Graph:
        return {key: [need.id for need in stage.needs] for key, stage in self.stages.items()}

    @cached_property
    def earlier_stops(self) -> dict[str, Stage]:
        """The stop of its own course that a stage trains on from."""
        stops = pairwise(sorted(self.stages.values(), key=lambda stage: stage.course))
        return {later.id: first for first, later in stops if first.course[0] == later.course[0]}

    @cached_property
    def data_uses(self) -> list[Training]:
        """One training stage for each way that the study uses its data."""
        trainings = self.stages_like(Training)
        uses = {
            repr((s.name, s.data.identity, s.settings.length, s.stop_step)): s for s in trainings
        }
        return list(uses.values())

    def missing_assets(self) -> dict[Asset, Path]:
        """Each benchmark file that is not there, with the folder that it belongs in."""
        return {
            asset: items.questions.data
            for items in self.stages_like(Items)
            for asset, path in items.questions.assets.items()
            if not path.exists()
        }

    def missing(self) -> list[str]:
        lines = [line for stage in self.stages.values() for line in stage.missing]
        if assets := [asset.path(folder) for asset, folder in self.missing_assets().items()]:
            more = f" and {len(assets) - 1} more benchmark files" * (len(assets) > 1)
            lines.append(f"{assets[0]}{more}; `ablate data` with the same arguments fetches them")
        return list(dict.fromkeys(lines))

    def record(self) -> Json:
        runs = [*self.runs, *self.earlier_runs]
        return {
            "name": self.name,
            "version": self.version,
            "source": computing_digest(),
            "data_root": str(relative_to(self.root.data, self.root.path)),
            "levels": self.levels,
            "runs": [run.record() for run in runs],
            "stages": {key: stage.record() for key, stage in stages_of(runs).items()},
        }


def stages_of(runs: Iterable[Run]) -> dict[str, Stage]:
    own = [stage for run in runs for stage in run.stages]
    data = {need.id: need for stage in own for need in stage.needs if need.is_data}.values()
    every = [*(each for stage in data for each in (*stage.needs, stage)), *own]
    return {stage.id: stage for stage in sorted(every, key=lambda stage: stage.turn)}
