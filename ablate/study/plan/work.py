"""What a root still lacks of a plan, and why some of that is being done again."""

from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice, product

from ablate.study.identity.sources import computing_digest
from ablate.study.plan.plan import Plan
from ablate.study.plan.stages.base import Stage
from ablate.study.plan.stages.weights import ModelStage
from ablate.study.store.root import RunRoot
from ablate.study.store.states import SETTLED, Status, statuses
from ablate.study.store.studies import latest_study
from ablate_base.errors import DamagedError

_MOST_COMBINATIONS = 256


@dataclass(frozen=True)
class Work:
    statuses: dict[str, Status]
    """Of the runs' stages, and of the data stages that those still need."""
    damage: dict[str, str]
    """Also of stages that need no repair yet."""

    @property
    def left(self) -> list[str]:
        return [key for key, status in self.statuses.items() if status.state not in SETTLED]


def work_of(plan: Plan, checks_files: bool = False, wanted: Collection[str] = ()) -> Work:
    """`wanted` names data stages to keep even if no unfinished stage needs them."""
    found = statuses(plan.root, plan.graph)
    damage = {key: str(each.reason) for key, each in found.items() if each.state == "damaged"}
    needed = set(wanted)
    for key, stage in reversed(plan.stages.items()):
        if checks_files and found[key].state == "done" and (reason := _damage(stage, plan.root)):
            damage[key] = reason
            if key in needed or not isinstance(stage, ModelStage):  # Training is dear.
                found[key] = Status("damaged", reason)
        if stage.is_data and key not in needed and found[key].state != "damaged":
            del found[key]
        elif found[key].state not in SETTLED:
            needed.update(plan.graph[key])
    return Work(found, damage)


def _damage(stage: Stage, root: RunRoot) -> str | None:
    try:
        stage.check_stored(root)
    except DamagedError as error:
        return str(error)
    return None


def code_change(stage: Stage, root: RunRoot) -> str | None:
    """What has changed, if the root holds this very stage as other code made it."""
    choices = [
        [(edition, ""), *((replace(edition, name=n), part) for n, part in edition.others.items())]
        for edition in stage.code
    ]
    for choice in islice(product(*choices), 1, _MOST_COMBINATIONS):
        code, parts = zip(*choice, strict=True)
        if root.has_begun(replace(stage, code=code).id):
            return next(filter(None, parts))
    return None


def changes_since_last_run(plan: Plan, work: Work) -> Iterator[str]:
    causes: dict[str, str] = {}
    for key in work.left:
        inherited = next((causes[need] for need in plan.graph[key] if need in causes), None)
        if cause := inherited or code_change(plan.stages[key], plan.root):
            causes[key] = cause
    for cause in dict.fromkeys(causes.values()):
        kinds = Counter(plan.stages[key].kind for key in causes if causes[key] == cause)
        stages = ", ".join(f"{count} {kind}" for kind, count in kinds.items())
        yield (
            f"The code has changed ({cause}), so these stages are redone: {stages}. The other "
            "code's results stay on disk, and come back with that code."
        )
    if not causes and _keeps_results_of_another_source(plan.root, work):
        yield (
            "The source has changed since the last run, but gives the same witnesses, so results "
            "are kept. If the edit acts only on a GPU or at scale, set code_label to redo them."
        )
    if outdated := plan.outdated_runs:
        yield (
            f"Other code trained {len(outdated)} earlier runs, such as {outdated[0]}, so the "
            "tables leave them out; ask for them again to redo them."
        )
    for key, reason in work.damage.items():
        is_redone = key in work.statuses and work.statuses[key].state == "damaged"
        yield f"{reason.rpartition(';')[0]}, so its stage is redone." if is_redone else f"{reason}."


def _keeps_results_of_another_source(root: RunRoot, work: Work) -> bool:
    with suppress(DamagedError, FileNotFoundError):
        last = latest_study(root.path)
        kept = (work.statuses.keys() - work.left) & last["stages"].keys()
        return bool(kept) and last.get("source") not in (None, computing_digest())
    return False
