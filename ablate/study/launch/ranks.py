"""Where a launcher enters a job: start its processes, and give each a device."""

import json
import logging
import logging.config
import os
import pickle
import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import count
from pathlib import Path

from hydra.core.hydra_config import HydraConfig
from omegaconf import OmegaConf

from ablate.study.launch.job import STOP, Job, job_file
from ablate.study.store.locks import locked

log = logging.getLogger("ablate.study.launch.ranks")

_GRACE_SECONDS = 10


@dataclass(frozen=True)
class Entry:
    """Hydra's task function."""

    launch: Path
    is_on_slurm: bool

    def __call__(self, _: object) -> None:
        if (self.launch / STOP).exists():
            return
        hydra = HydraConfig.get()
        path, log_file = (
            job_file(self.launch, hydra.job.num),
            Path(hydra.runtime.output_dir, "job.log"),
        )
        try:
            if self.is_on_slurm:
                _run_slurm_task(path, log_file)
                return
            with _free_slot(self.launch) as slot:
                job = _load(path)
                if job.runtime.processes == 1:
                    _run_rank(job, path, log_file, 0, slot)
                else:
                    _run_local_ranks(
                        job,
                        path,
                        log_file,
                        slot,
                        OmegaConf.to_container(hydra.job_logging, resolve=True),
                    )
        except KeyboardInterrupt:
            (self.launch / STOP).touch()
        except Exception:  # Hydra would keep it to itself, and the job would seem to succeed.
            log.exception("The job failed")
            if self.is_on_slurm:
                sys.exit(1)


def _load(path: Path) -> Job:
    return pickle.loads(path.read_bytes())


@contextmanager
def _free_slot(launch: Path) -> Iterator[int]:
    """Jobs that run side by side on one machine hold different numbers, and so different GPUs."""
    for slot in count():
        with locked(launch / "slots" / str(slot), patience=0) as is_won:
            if is_won:
                yield slot
                return


def _run_slurm_task(path: Path, log_file: Path) -> None:
    from submitit import JobEnvironment

    task = JobEnvironment()
    _run_rank(_load(path), path, log_file, task.global_rank, task.local_rank)


def _run_rank(job: Job, path: Path, log_file: Path, rank: int, gpu: int) -> None:
    import torch

    from ablate.model.devices import resolve_device
    from ablate.study.launch.worker import Worker
    from ablate.train.world import ALONE, World

    if resolve_device(job.runtime.device).type == "cuda":
        torch.cuda.set_device(gpu % torch.cuda.device_count())
    world = ALONE
    if job.runtime.processes > 1:
        # A file needs no free port. A requeued job must not find the last attempt's.
        meeting_point = path.with_suffix(f".meeting-{os.environ.get('SLURM_RESTART_COUNT', 0)}")
        world = World.join(
            rank, job.runtime.processes, resolve_device(job.runtime.device), meeting_point
        )
    Worker(job, world, path.parent, log_file).run()
    world.leave()


def _run_local_ranks(
    job: Job, path: Path, log_file: Path, slot: int, logging_config: object
) -> None:
    size = job.runtime.processes
    threads = int(os.environ.get("OMP_NUM_THREADS") or len(os.sched_getaffinity(0)))
    environment = os.environ | {"OMP_NUM_THREADS": str(max(1, threads // size))}
    command = [
        sys.executable,
        "-P",
        "-m",
        __name__,
        str(path),
        str(log_file),
        json.dumps(logging_config),
    ]
    ranks = [
        subprocess.Popen([*command, str(rank), str(slot * size + rank)], env=environment)
        for rank in range(size)
    ]

    def forward(number: int, _: object) -> None:
        (path.parent / STOP).touch()
        if number == signal.SIGTERM:  # The terminal sends Ctrl-C to the ranks itself.
            ranks[0].send_signal(number)

    handlers = {n: signal.signal(n, forward) for n in (signal.SIGINT, signal.SIGTERM)}
    try:
        while None in (codes := [rank.poll() for rank in ranks]) and not any(codes):
            time.sleep(0.05)
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        deadline = time.monotonic() + _GRACE_SECONDS
        while any(rank.poll() is None for rank in ranks) and time.monotonic() < deadline:
            time.sleep(0.05)
        for rank in ranks:
            rank.kill()
            rank.wait()


if __name__ == "__main__":
    _, job_path, log_path, logging_json, own_rank, own_gpu = sys.argv
    logging.config.dictConfig(json.loads(logging_json))
    try:
        _run_rank(
            _load(Path(job_path)), Path(job_path), Path(log_path), int(own_rank), int(own_gpu)
        )
    except (Exception, KeyboardInterrupt) as failure:
        log.error("Rank %s stopped: %s", own_rank, repr(failure)[:300])
        sys.exit(1)
