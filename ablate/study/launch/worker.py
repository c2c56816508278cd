"""One process of a job: claim the stage, run it, and record how it ended where `status` looks.

A job fails if and only if its stage does, on any rank. Nothing else ends with it.
"""

import logging
import os
import sys
from contextlib import ExitStack
from pathlib import Path
from typing import Literal

from ablate.study.identity.editions import Edition
from ablate.study.launch.job import Job, load_jobs
from ablate.study.launch.logs import log_to_terminal, logged_to
from ablate.study.launch.stopping import Stop
from ablate.study.store.locks import locked
from ablate.study.store.root import ATTEMPT, LOCK, is_shared, relative_to
from ablate.study.tracking.live import mirroring
from ablate_base.errors import UsageError
from ablate_base.files import Json, remove_partial, write_record

log = logging.getLogger("ablate.study.launch.worker")  # It also runs as __main__.

Ending = Literal["done", "failed", "interrupted"]

_verified: set[tuple[Path, str]] = set()


def work(
    job: Job, stop: Stop, rank: int = 0, gpu: int | None = None, meeting_point: str = "env://"
) -> Ending:
    with ExitStack() as claim:  # Held until the ending is on record.
        try:
            claim.enter_context(logged_to(job.log_file))
            _run(job, stop, claim, rank, gpu, meeting_point)
        except KeyboardInterrupt:
            return record_ending(job, {"interrupted": True})
        except Exception as error:  # It may be anybody's code.
            is_explained, reason = isinstance(error, UsageError | OSError), _reason(error)
            reason = f"rank {rank}: {reason}" if job.resources.runtime.processes > 1 else reason
            if (ending := record_ending(job, {"error": reason})) == "failed":
                title = f"{job.label}, {job.stage.title}"
                log.error("%s FAILED: %s", title, reason, exc_info=not is_explained)
            return ending
    return "done"


def _run(
    job: Job, stop: Stop, claim: ExitStack, rank: int, gpu: int | None, meeting_point: str
) -> None:
    import torch

    from ablate.model.devices import resolve_device
    from ablate.study.execute.workplace import Workplace
    from ablate.train.world import ALONE, World

    runtime, world = job.resources.runtime, ALONE
    if gpu is not None and resolve_device(runtime.device).type == "cuda":
        torch.cuda.set_device(gpu % torch.cuda.device_count())
    if runtime.processes > 1:
        world = World.join(rank, runtime.processes, resolve_device(runtime.device), meeting_point)
    if world.on_first(lambda: _claim(job, stop, claim)):
        for edition in job.stage.code:
            _verify(job, edition)
        world.gather(None)  # No rank stores anything until all have the planned code.
        mirrors = job.mirrors if world.is_first else []
        with torch.enable_grad(), mirroring(mirrors, job.stage) as on_step:
            job.stage.run(Workplace(job.root, runtime, world, job.label, on_step, stop))
            world.gather(None)
        if is_shared(job.stage.id):  # Whoever deletes its result later has killed no job.
            (job.root.stage(job.stage.id) / ATTEMPT).unlink(missing_ok=True)
    world.leave()


def _claim(job: Job, stop: Stop, claim: ExitStack) -> bool:
    """False if there is nothing to do. It waits for any other job that holds the stage."""
    root, stage = job.root, job.stage
    if any(root.result(need.id).get("state") != "done" for need in stage.needs):
        return False
    folder = root.stage(stage.id)
    while not (stop() or claim.enter_context(locked(folder / LOCK, patience=5))):
        pass
    if root.has_result(stage.id):
        return False
    if stop():
        raise KeyboardInterrupt
    remove_partial(folder)
    write_record(folder / ATTEMPT, _attempt(job))
    return True


def _verify(job: Job, edition: Edition) -> None:
    if (key := (job.launch.folder, edition.problem.key)) not in _verified:
        edition.verify()
        _verified.add(key)


def _attempt(job: Job) -> Json:
    is_own = not is_shared(job.stage.id)
    log_file = relative_to(job.log_file, job.root.path) if is_own else job.log_file
    return {"launch": job.launch.folder.name, "log": str(log_file)}


def restarts() -> int:
    return int(os.environ.get("SLURM_RESTART_COUNT", 0))


def _ending_mark(job: Job) -> Path:
    return job.log_file.with_name(f"ended-{restarts()}")


def record_ending(job: Job, how: Json, overrides: bool = False) -> Ending:
    """The first rank to end gives the cause. What the others meet is that it has gone."""
    mark = _ending_mark(job)
    ending: Ending = "failed" if "error" in how else "interrupted"
    try:
        mark.parent.mkdir(parents=True, exist_ok=True)
        if overrides:
            mark.unlink(missing_ok=True)
        mark.symlink_to(ending)  # Atomic on any file system.
        write_record(job.root.stage(job.stage.id) / ATTEMPT, _attempt(job) | how)
    except FileExistsError:
        return str(mark.readlink())  # type: ignore[return-value]
    except OSError as error:
        log.error("How the job ended could not be recorded: %s", error)
    return ending


def _reason(error: Exception) -> str:
    if isinstance(error, UsageError | OSError):
        return str(error).partition("\n")[0]
    if "out of memory" in str(error).lower():
        return (
            "out of memory; lower runtime.micro_batch_tokens, raise runtime.processes, or set "
            "runtime.activation_checkpointing to selective or full"
        )
    # NCCL names the cause on a later line.
    return f"{type(error).__name__}: {' '.join(str(error).split())[:400]}"


def work_alone(job: Job, rank: int = 0, gpu: int | None = None) -> Ending:
    """In a process that was started for it."""
    log_to_terminal()
    with (stop := Stop(job.launch.stop_file)).listening():
        return work(job, stop, rank, gpu)


if __name__ == "__main__":  # Under torchrun.
    own_rank = int(os.environ["RANK"])
    ending = work_alone(load_jobs(Path(sys.argv[1]))[int(sys.argv[2])], own_rank, own_rank)
    sys.exit(ending == "failed")
