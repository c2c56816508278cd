"""How far a stage has come: a bar on a terminal, lines in a log, and a record for `status`."""

import logging
import sys
import time
from typing import Self

from tqdm import tqdm

from ablate.study.execute.workplace import Workplace
from ablate.study.store.root import PROGRESS
from ablate_base.files import write_record

log = logging.getLogger(__name__)


class Progress:
    def __init__(self, title: str, unit: str, total: int, place: Workplace, stage_id: str) -> None:
        self._title, self._unit, self._total = title, unit, total
        self._record, self._seconds = (
            place.root.stage(stage_id) / PROGRESS,
            place.runtime.progress_seconds,
        )
        self._bar = tqdm(
            desc=title, total=total, unit=f" {unit}", delay=1, disable=not sys.stderr.isatty()
        )
        self._last_shown = time.monotonic()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._bar.close()

    def show(self, done: int) -> None:
        self._bar.update(done - self._bar.n)
        if time.monotonic() - self._last_shown >= self._seconds:
            self._last_shown = time.monotonic()
            write_record(self._record, {"done": done, "of": self._total})
            if self._bar.disable:
                log.info("%s: %d of %d %s", self._title, done, self._total, self._unit)
