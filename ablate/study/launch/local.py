"""Run a launch's jobs on this machine: in turn, or side by side on its GPUs or cores."""

import gc
import logging
import os
import signal
import subprocess
import sys
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Future, ThreadPoolExecutor, wait
from contextlib import closing
from graphlib import TopologicalSorter
from typing import Any

from ablate.study.launch.job import Job, save_jobs
from ablate.study.launch.stopping import Stop
from ablate.study.launch.worker import work, work_alone
from ablate.study.settings.launcher import Launcher

log = logging.getLogger(__name__)

_IDLE_SECONDS = 300  # Then a worker ends, even one whose command was killed.


def run_here(jobs: list[Job], launcher: Launcher) -> None:
    """A job that fails holds back only those that wait for it."""
    stop, by_stage = Stop(jobs[0].launch.stop_file), {job.stage.id: job for job in jobs}
    graph = TopologicalSorter({key: job.waits for key, job in by_stage.items()})
    graph.prepare()
    machine, ready = _Machine(jobs, launcher, stop), list[Job]()
    with stop.listening(tells_jobs=True), closing(machine):
        while True:
            ready += map(by_stage.__getitem__, graph.get_ready())
            ready.sort(key=lambda job: job.number)
            while not stop() and (job := next(filter(machine.has_room, ready), None)):
                ready.remove(job)
                machine.start(job)
            if not machine.is_busy:
                break
            graph.done(
                *(job.stage.id for job in machine.wait() if job.root.has_result(job.stage.id))
            )
    if stop():
        raise KeyboardInterrupt


class _Machine:
    """Divided into slots: each a GPU, or a share of the cores, with a worker that outlives jobs."""

    def __init__(self, jobs: list[Job], launcher: Launcher, stop: Stop) -> None:
        widest = max(job.resources.runtime.processes for job in jobs)
        self._gpus = _visible_gpus() if any(job.resources.gpus for job in jobs) else []
        asked = launcher.options.get("n_jobs", 1 if launcher.kind == "basic" else -1)
        self._stop, self._is_in_turn = stop, asked == 1
        cores = len(os.sched_getaffinity(0))
        # As in joblib, -1 is all devices and -2 all but one.
        slots = asked * widest if asked > 0 else (len(self._gpus) or cores) + 1 + asked
        slots = max(widest, min(slots, widest * _width(jobs)))
        self._most_jobs = asked if asked > 0 else slots
        given = int(os.environ.get("OMP_NUM_THREADS") or 0)  # It holds for each job.
        self._threads = max(1, given // widest if given else cores // slots)
        self._free = list(range(slots))
        self._running: dict[Future[Any], tuple[Job, list[int]]] = {}
        self._workers: dict[int, Any] = {}
        self._torchruns: set[subprocess.Popen[bytes]] = set()
        self._waiters = ThreadPoolExecutor(slots)
        if widest > 1:
            save_jobs(jobs)

    @property
    def is_busy(self) -> bool:
        return bool(self._running)

    def has_room(self, job: Job) -> bool:
        fits = job.resources.runtime.processes <= len(self._free)
        return fits and len(self._running) < self._most_jobs

    def start(self, job: Job) -> None:
        count = job.resources.runtime.processes
        slots, self._free = self._free[:count], self._free[count:]
        future: Future[Any] = Future()
        if count > 1:
            future = self._start_ranks(job, slots)
        elif self._is_in_turn:
            if work(job, self._stop) == "interrupted":
                raise KeyboardInterrupt
            future.set_result(None)
        else:
            future = self._worker(slots[0]).submit(work_alone, job)
        self._running[future] = job, slots

    def wait(self) -> list[Job]:
        """The next jobs to end."""
        ended = []
        for future in wait(self._running, return_when=FIRST_COMPLETED).done:
            job, slots = self._running.pop(future)
            if isinstance(future.exception(), BrokenExecutor):
                self._retire(slots[0])
                if not self._stop():
                    log.error(
                        "%s, %s: its worker was killed, most often for lack of memory; lower "
                        "hydra.launcher.n_jobs", job.label, job.stage.title,
                    )  # fmt: skip
            else:
                future.result()
            self._free = sorted(self._free + slots)
            ended.append(job)
        return ended

    def _environment(self, slots: list[int]) -> dict[str, str]:
        environment = {"OMP_NUM_THREADS": str(self._threads)}
        if gpus := self._gpus:
            environment["CUDA_VISIBLE_DEVICES"] = ",".join(gpus[n % len(gpus)] for n in slots)
        return environment

    def _worker(self, slot: int) -> Any:
        # Unlike multiprocessing, loky does not run the caller's script again in each worker.
        from joblib.externals.loky import ProcessPoolExecutor

        if slot not in self._workers:
            self._workers[slot] = ProcessPoolExecutor(
                1,
                timeout=_IDLE_SECONDS,
                initializer=signal.signal,
                initargs=(signal.SIGINT, signal.SIG_IGN),  # It hears of Ctrl-C from the stop file.
                env=self._environment([slot]),
            )
        return self._workers[slot]

    def _retire(self, slot: int) -> None:
        if worker := self._workers.pop(slot, None):
            worker.shutdown(kill_workers=slot not in self._free)

    def _start_ranks(self, job: Job, slots: list[int]) -> Future[int]:
        if self._gpus:  # An idle worker holds some of its GPU's memory.
            for slot in slots:
                self._retire(slot)
            _release_gpu_memory()
        command = [sys.executable, "-m", "torch.distributed.run", "--standalone"]
        command += [f"--nproc-per-node={len(slots)}", "-m", "ablate.study.launch.worker"]
        paths = {
            "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path)),
            "PYTHONSAFEPATH": "1",
        }
        process = subprocess.Popen(
            [*command, str(job.launch.folder), str(job.number)],
            env=os.environ | paths | self._environment(slots),
            start_new_session=True,  # On a signal torchrun would give a save only 30 seconds.
        )
        self._torchruns.add(process)
        return self._waiters.submit(process.wait)

    def close(self) -> None:
        for process in self._torchruns:
            process.terminate()
        for slot in list(self._workers):
            self._retire(slot)
        self._waiters.shutdown(wait=False)


def _width(jobs: list[Job]) -> int:
    """The most jobs at one depth of the graph. More slots than that would only thin the threads."""
    graph, widest = TopologicalSorter({job.stage.id: job.waits for job in jobs}), 0
    graph.prepare()
    while level := graph.get_ready():
        widest = max(widest, len(level))
        graph.done(*level)
    return widest


def _visible_gpus() -> list[str]:
    import torch

    count, named = torch.cuda.device_count(), os.environ.get("CUDA_VISIBLE_DEVICES")
    return named.split(",")[:count] if named else list(map(str, range(count)))


def _release_gpu_memory() -> None:
    """What a stage that ran in this process left."""
    import torch

    gc.collect()
    torch.cuda.empty_cache()
