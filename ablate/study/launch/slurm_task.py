"""One task of a Slurm job: find the other ranks, work, and requeue before the time is up."""

import logging
import os
import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

from submitit import JobEnvironment

from ablate.study.launch import sbatch
from ablate.study.launch.job import Job, load_jobs
from ablate.study.launch.logs import log_to_terminal
from ablate.study.launch.slurm import submit_more
from ablate.study.launch.stopping import Stop
from ablate.study.launch.worker import record_ending, restarts, work
from ablate.study.store.launches import Launch
from ablate.study.store.locks import locked
from ablate.study.store.slurm_queue import ask_slurm
from ablate_base.errors import UsageError

log = logging.getLogger(__name__)

_MOST_REQUEUES, _MOST_FRESH_STARTS = 1000, 2
_LAST_CALL_SECONDS = 10
# Below the ports that the kernel hands out to outgoing connections.
_PORTS = range(20_000, 30_000)
_OF_THIS_JOB = ("SLURM_", "SLURMD_", "SRUN_", "CUDA_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL")


def run_task(folder: Path, number: int) -> None:
    with (stop := Stop(Launch(folder).stop_file)).listening():  # In place of submitit's handlers.
        log_to_terminal()
        task, jobs = JobEnvironment(), load_jobs(folder)
        job, is_first = jobs[number], task.global_rank == 0
        if is_first:
            threading.Thread(target=_last_call, args=(job, task.job_id), daemon=True).start()
        _set_threads()
        port = os.environ.get("MASTER_PORT") or _PORTS[int(task.raw_job_id) % len(_PORTS)]
        ending = work(
            job, stop, task.global_rank, task.local_rank, f"tcp://{task.hostnames[0]}:{port}"
        )
        if is_first and not (ending == "interrupted" and _requeue(job, task.job_id)):
            _submit_the_rest(jobs, task.job_id)
    # srun kills every task once one fails, and the first may still have to requeue.
    if ending == "failed" or (is_first and ending == "interrupted"):
        sys.exit(1)


def _set_threads() -> None:
    """Where Slurm does not confine a task, torch would take all of the node's cores."""
    if "OMP_NUM_THREADS" not in os.environ and (cpus := os.environ.get("SLURM_CPUS_PER_TASK")):
        import torch

        torch.set_num_threads(int(cpus))


def _last_call(job: Job, slurm_id: str) -> None:
    """Requeue in time even if a step and a save outlast the warning, or a collective hangs."""
    while True:
        seconds = 60.0
        with suppress(subprocess.SubprocessError):
            if (seconds := 60 * sbatch.minutes_left(slurm_id) - _LAST_CALL_SECONDS) <= 0:
                break
        time.sleep(min(seconds, 3600))
    if not job.root.has_result(job.stage.id):
        log.warning("The time limit has come before a save, so the last checkpoint must do")
        _requeue(job, slurm_id)


def _requeue(job: Job, slurm_id: str) -> bool:
    """Unless the job is being cancelled."""
    state = ask_slurm("squeue", "--noheader", "--format=%T", f"--jobs={slurm_id}").strip()
    if state != "RUNNING" or job.launch.stop_file.exists():
        return False
    most = _MOST_REQUEUES if job.stage.resumes else _MOST_FRESH_STARTS
    most = job.resources.options.get("max_num_timeout") or most
    if restarts() >= most:
        setting = f"runtime.{job.stage.section}.launcher.timeout_min"
        reason = f"out of time after {most} requeues; run again, or raise {setting}"
        record_ending(job, {"error": reason}, overrides=True)
        return False
    ask_slurm("scontrol", "requeue", slurm_id)
    return True


def _submit_the_rest(jobs: list[Job], slurm_id: str) -> None:
    launch = jobs[0].launch
    if all(record["slurm_id"] for record in launch.read()["jobs"]):
        return
    for name in [n for n in os.environ if n.startswith(_OF_THIS_JOB) and n != "SLURM_CONF"]:
        del os.environ[name]
    os.environ["PYTHONPATH"] = os.environ["PYTHONPATH"].removeprefix(
        f"{launch.folder / sbatch.CODE}:"
    )
    try:
        with locked(jobs[0].root.lock):
            if not launch.stop_file.exists():
                submit_more(jobs, slurm_id)
    except (UsageError, OSError, subprocess.SubprocessError) as error:  # This job has succeeded.
        log.error("The rest of the study could not be submitted from here: %s", error)
