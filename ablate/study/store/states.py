"""What state each stage is in, from its files, its lock and its newest job."""

from contextlib import suppress
from typing import Literal, NamedTuple

from ablate.study.store.launches import Assignment, assignments
from ablate.study.store.locks import is_locked
from ablate.study.store.root import ATTEMPT, CHECKPOINTS, LOCK, RunRoot
from ablate.study.store.studies import Graph
from ablate_base.errors import DamagedError
from ablate_base.files import Json

State = Literal[
    "failed", "dead", "damaged", "running", "interrupted", "diverged", "queued", "pending",
    "skipped", "done",
]  # fmt: skip
"""Most urgent first."""
SETTLED = ("done", "diverged", "skipped")
BUSY = ("running", "queued")


class Status(NamedTuple):
    state: State
    reason: str | None = None
    log: str | None = None


def statuses(root: RunRoot, graph: Graph) -> dict[str, Status]:
    jobs = assignments(root.path, {key for key in graph if not root.has_result(key)})
    found: dict[str, Status] = {}
    for key, needs in graph.items():
        try:
            found[key] = _status(root, key, {found[need].state for need in needs}, jobs.get(key))
        except DamagedError as error:
            found[key] = Status("damaged", str(error))
    return found


def _status(root: RunRoot, key: str, needs: set[State], assigned: Assignment | None) -> Status:
    # In this order, a stage that finishes meanwhile is never taken for dead.
    is_running = not root.has_result(key) and is_locked(root.stage(key) / LOCK)
    result, attempt = root.result(key), _attempt(root, key)
    log = attempt.get("log") and str(root.path / attempt["log"])
    if result:
        return Status(result["state"], result.get("reason"), log)
    if is_running:
        return Status("running", None, log)
    if needs & {"diverged", "skipped"}:
        return Status("skipped", "an earlier stage diverged")
    if assigned and attempt.get("launch", "") < assigned.launch.folder.name:
        attempt = {}
    if attempt.get("error"):
        return Status("failed", attempt["error"], log)
    if assigned and assigned.is_live and needs <= {"done", *BUSY}:
        return Status("queued", assigned.queue_reason)
    if attempt:
        saved = max(root.stage(key).glob(f"{CHECKPOINTS}/step-*[0-9]"), default=None)
        point = f"step {int(saved.name.removeprefix('step-'))}" if saved else "what it stored"
        outlook = f"running again goes on from {point}"
        if attempt.get("interrupted"):
            return Status("interrupted", outlook, log)
        return Status("dead", f"killed; {outlook}", log)
    if assigned and needs <= {"done"} and _was_lost(root, assigned):
        return Status("dead", "its job ended before it began", assigned.job["log"])
    return Status("pending")


def _attempt(root: RunRoot, key: str) -> Json:
    with suppress(DamagedError):  # It only explains a state.
        return root.read(key, ATTEMPT)
    return {}


def _was_lost(root: RunRoot, assigned: Assignment) -> bool:
    could_begin = all(map(root.has_result, assigned.job.get("waits", [])))
    has_left = assigned.job["slurm_id"] and not assigned.is_live
    return has_left and could_begin and not assigned.launch.stop_file.exists()
