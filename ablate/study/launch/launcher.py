"""Hand jobs to the Hydra launcher that the config names."""

import copy
import getpass
import logging
import os
import signal
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import Any

from hydra._internal.callbacks import Callbacks
from hydra.core.plugins import Plugins
from hydra.types import HydraContext
from omegaconf import DictConfig, OmegaConf, flag_override

from ablate.study.launch import slurm
from ablate.study.launch.job import STOP, Job
from ablate.study.launch.logs import log_to_terminal
from ablate.study.launch.ranks import Entry
from ablate.study.plan.study import Study
from ablate.study.store.root import LAUNCH, STUDY
from ablate_base.files import write_record

log = logging.getLogger(__name__)

_DEFAULT_SWEEP_DIR = "multirun/${now:%Y-%m-%d}/${now:%H-%M-%S}"


class _FixedConfigs:
    """Stands in for Hydra's loader, which would compose each job from files that may change."""

    def load_sweep_config(self, config: DictConfig, _: list[str]) -> DictConfig:
        return copy.deepcopy(config)


class Launch:
    def __init__(self, study: Study, jobs: list[Job]) -> None:
        name = f"{datetime.now(UTC):%Y%m%d-%H%M%S-%f}-{uuid.uuid4().hex[:4]}"
        self.folder, self.jobs, self._study = study.root.launches / name, jobs, study
        self._config = copy.deepcopy(study.composer.compose())
        self.is_on_slurm = slurm.is_slurm(self._config.hydra.launcher)

    def announce(self) -> None:
        """From here on, `ablate status` shows the stages as queued."""
        write_record(self.folder / STUDY, self._study.record())
        for number, job in enumerate(self.jobs):
            job.save(self.folder, number)
        self._record([None] * len(self.jobs))

    def submit(self) -> None:
        with slurm.submitting():
            submitted = self._launch()
        self._record(submitted)
        log.info(
            "Submitted %d jobs to Slurm as %s",
            len(submitted),
            submitted[0].job_id.partition("_")[0],
        )

    def run_here(self) -> None:
        from joblib.externals.loky.process_executor import TerminatedWorkerError

        try:
            with self._waiting_for_saves():
                self._launch()
        except TerminatedWorkerError:
            log.error(
                "A worker was killed, most often for lack of memory; lower hydra.launcher.n_jobs"
            )
        if (self.folder / STOP).exists():
            raise KeyboardInterrupt

    def _record(self, submitted: list[Any]) -> None:
        jobs = [
            {
                "stages": [stage.id for stage in job.stages],
                "slurm_id": queued and queued.job_id,
                "log": queued and str(queued.paths.stderr),
            }
            for job, queued in zip(self.jobs, submitted, strict=True)
        ]
        write_record(self.folder / LAUNCH, {"user": getpass.getuser(), "jobs": jobs})

    def _launch(self) -> list[Any]:
        config = self._config
        with flag_override(config.hydra, "readonly", False):
            self._configure(config.hydra)
        context = HydraContext(_FixedConfigs(), Callbacks(config))  # type: ignore[arg-type]
        entry = Entry(self.folder, self.is_on_slurm)
        launcher = Plugins.instance().instantiate_launcher(context, entry, config)
        context.callbacks.on_multirun_start(config=config)
        try:
            return list(launcher.launch([[]] * len(self.jobs), initial_job_idx=0))
        finally:
            log_to_terminal()
            context.callbacks.on_multirun_end(config=config)

    def _configure(self, hydra: DictConfig) -> None:
        runtime = self.jobs[0].runtime
        sweep: Any = OmegaConf.to_container(hydra.sweep)
        if sweep["dir"] == _DEFAULT_SWEEP_DIR:
            hydra.sweep.dir = str(self.folder).replace("${", "\\${")
        hydra.hydra_logging.root.level = "WARNING"
        hydra.hydra_logging.handlers.console.stream = "ext://sys.stderr"
        if self.is_on_slurm:
            slurm.configure(hydra.launcher, runtime, self.folder)
        elif "n_jobs" in hydra.launcher:
            hydra.launcher.batch_size = "1"
            if hydra.launcher.n_jobs == -1:
                fitting = _devices(runtime.device) // runtime.processes
                hydra.launcher.n_jobs = max(1, min(fitting, len(self.jobs)))

    @contextmanager
    def _waiting_for_saves(self) -> Iterator[None]:
        """On Ctrl-C joblib would kill its workers before they have saved. A second one does."""
        usual = signal.getsignal(signal.SIGINT)

        def stop(*_: Any) -> None:
            signal.signal(signal.SIGINT, usual)
            (self.folder / STOP).touch()
            if self._config.hydra.launcher.get("n_jobs", 1) == 1:
                raise KeyboardInterrupt
            log.warning("Stopping once each job has saved. Press Ctrl-C again to stop now")

        signal.signal(signal.SIGINT, stop)
        try:
            yield
        finally:
            signal.signal(signal.SIGINT, usual)


def _devices(device: str) -> int:
    """GPUs if the jobs will use them, else cores."""
    if device != "cpu":
        import torch

        if gpus := torch.cuda.device_count():
            return gpus
    return len(os.sched_getaffinity(0))
