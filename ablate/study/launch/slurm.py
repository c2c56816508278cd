"""Submit a launch to Slurm: a job for each stage, joined by dependencies."""

import getpass
import logging
import re
import shutil
import subprocess
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from pkgutil import resolve_name

from ablate.study.launch import sbatch
from ablate.study.launch.job import Job, save_jobs
from ablate.study.store.launches import assignments
from ablate.study.store.slurm_queue import ask_slurm, queued_jobs
from ablate_base.errors import UsageError, require

log = logging.getLogger(__name__)

_PACKAGES = ("ablate", "ablate_base", "evals", "analysis")
_MOST_QUEUED = 1000
_MOST_RUNNING = 256


def require_slurm() -> None:
    require(shutil.which("sbatch"), "there is no sbatch here; launch from a Slurm login node")


def submit(jobs: list[Job]) -> None:
    """The caller holds the root's lock. If Slurm refuses one job, none stays in the queue."""
    launch = jobs[0].launch
    for name in _PACKAGES:
        source, ignored = import_module(name).__path__[0], ("__pycache__", "notebooks")
        shutil.copytree(
            source, launch.folder / sbatch.CODE / name, ignore=shutil.ignore_patterns(*ignored)
        )
    save_jobs(jobs)
    try:
        count = submit_more(jobs)
    except BaseException:
        launch.stop_file.touch()
        cancel([job["slurm_id"] for job in launch.read()["jobs"] if job["slurm_id"]])
        raise
    later = f"; the other {len(jobs) - count} follow as these end, within Slurm's limits"
    log.info("Submitted %d jobs to Slurm%s", count, later * (count < len(jobs)))


def submit_more(jobs: list[Job], ending_id: str | None = None) -> int:
    """As many as Slurm takes of those that are left. Each job calls this again as it ends."""
    launch, root = jobs[0].launch, jobs[0].root
    records, count = launch.read()["jobs"], 0
    # The queue is read first, so a job that ends meanwhile has its result by the check below.
    held = {
        key: each.job["slurm_id"]
        for key, each in assignments(root.path).items()
        if each.is_live and each.job["slurm_id"] not in (None, ending_id)
    }
    room = _most_queued() - len(held)
    lanes = jobs[0].resources.options.get("array_parallelism") or _MOST_RUNNING
    try:
        for job, record in zip(jobs, records, strict=True):
            if record["slurm_id"] or root.has_result(job.stage.id):
                continue
            waits = [key for key in job.waits if not root.has_result(key)]
            if not held.keys() >= set(waits):
                continue
            if count >= max(room, not held):
                break
            dependencies = [":".join(["afterok", *map(held.__getitem__, waits)])] * bool(waits)
            # Each lane runs one job at a time, which bounds how many run at once.
            lane = (
                held.get(each.stage.id) for each in jobs[job.number % lanes : job.number : lanes]
            )
            dependencies += [f"afterany:{each}" for each in list(filter(None, lane))[-1:]]
            if not (submitted := _sbatch(job, dependencies, may_wait=bool(count or ending_id))):
                break
            held[job.stage.id], record["log"] = submitted
            record["slurm_id"], count = submitted[0], count + 1
    finally:
        launch.write(records)
    return count


def _sbatch(job: Job, dependencies: list[str], may_wait: bool) -> tuple[str, str] | None:
    """Its id and its log, or None if it must wait for room under a limit on submitted jobs."""
    import submitit

    folder = job.resources.options.get("submitit_folder") or job.log_file.parent
    executor = submitit.SlurmExecutor(Path(folder))
    try:
        executor.update_parameters(**sbatch.parameters(job, dependencies))
    except ValueError as error:
        problem = str(error).partition("\n")[0]
        raise UsageError(f"runtime.{job.stage.section}.launcher: {problem}; remove it") from None
    try:
        entry = resolve_name("ablate.study.launch.slurm_task:run_task")
        queued = executor.submit(entry, job.launch.folder, job.number)
    except submitit.core.utils.FailedJobError as error:
        if may_wait and "SubmitJob" in str(error):  # As in QOSMaxSubmitJobPerUserLimit.
            return None
        cure = "set runtime.device=cpu if the partition has no GPU"
        if not job.resources.gpus and not job.resources.is_whole:
            cure = "for a CPU job, set runtime.data.launcher.partition or run `ablate data` first"
        raise UsageError(
            f"Slurm refused the job for {job.stage.title} ({' '.join(str(error).split())}); check "
            f"hydra.launcher's settings, and {cure}"
        ) from None
    return queued.job_id, str(queued.paths.stderr)


def _most_queued() -> int:
    """Past MaxJobCount, which the whole cluster shares, sbatch would sleep instead of refusing."""
    with suppress(subprocess.SubprocessError):
        if limit := re.search(r"MaxJobCount\s*=\s*(\d+)", ask_slurm("scontrol", "show", "config")):
            return min(_MOST_QUEUED, int(limit[1]) // 2)
    return _MOST_QUEUED


def cancel(slurm_ids: list[str], *options: str) -> None:
    if ids := sorted(
        set(slurm_ids) & set(queued_jobs(getpass.getuser()) or slurm_ids), reverse=True
    ):
        subprocess.run(["scancel", "--quiet", *options, *ids], check=False, timeout=300)
