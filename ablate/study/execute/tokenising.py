"""Tokenise a source's parts on this job's cores. Any number of jobs can share the work."""

import logging
import os
import time
from collections import deque
from collections.abc import Collection, Iterator
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Future, wait
from contextlib import ExitStack, closing
from itertools import chain
from pathlib import Path
from typing import Any

from ablate.data.building import worker
from ablate.data.building.build import Build
from ablate.data.building.parts import Part
from ablate.data.building.whole import write_store
from ablate.data.encoder import Encoder
from ablate.study.execute.progress import Progress
from ablate.study.execute.workplace import Workplace, stored_tokenizer
from ablate.study.inputs.corpora import documents_of
from ablate.study.plan.stages.tokens import Parts, Tokens
from ablate.study.store.locks import locked
from ablate.study.store.root import RunRoot
from ablate_base.errors import UsageError
from ablate_base.files import atomically, remove, remove_partial, write_record

log = logging.getLogger(__name__)

_POLL_SECONDS = 0.5
_IDLE_SECONDS = 60  # Then a worker ends, even one whose job was killed.


def tokenise(stage: Tokens, place: Workplace) -> None:
    corpus, store = stage.corpus, place.root.product(stage.id)
    log.info("Tokenising the source %s", corpus.name)
    if stage.is_whole:
        remove_partial(store.parent, store.name)
        encoder = stored_tokenizer(corpus.vocabulary, place.root).encoder
        with atomically(store) as scratch:
            corpus.verify()
            write_store(
                scratch, place.until_stopped(documents_of(corpus.source)), encoder, corpus.source
            )
            corpus.verify()
        return
    _do_parts(stage, stage.id, place).finish(store)
    remove(_locks(stage, place.root))


def help_tokenise(stage: Parts, place: Workplace) -> None:
    if not place.root.has_result(stage.tokens.id):
        _do_parts(stage.tokens, stage.id, place)
    write_record(place.root.product(stage.id), {})


def _locks(stage: Tokens, root: RunRoot) -> Path:
    return root.stage(stage.id) / "claims"


def _do_parts(stage: Tokens, own_id: str, place: Workplace) -> Build:
    """Returns once every part is done, by this job or another."""
    root, corpus = place.root, stage.corpus
    build, locks = Build(root.parts(stage.id), corpus.source), _locks(stage, root)
    with locked(locks / "listing"):
        rounds = build.rounds()
        first = next(rounds)
    corpus.verify()
    with closing(_Workers(stored_tokenizer(corpus.vocabulary, root).encoder)) as workers:
        for parts in chain([first], rounds):
            with Progress(
                f"Tokenising {corpus.name}", "parts", len(parts), place, own_id
            ) as progress:
                for left in _worked_on(parts, workers, locks):
                    progress.show(len(parts) - left)
                    if place.should_stop():
                        raise KeyboardInterrupt
    corpus.verify()
    return build


def _worked_on(parts: list[Part], workers: "_Workers", locks: Path) -> Iterator[int]:
    """Claim and do parts until none is left, and yield how many are, now and then."""
    waiting = deque(part for part in parts if not part.ledger_file.exists())
    running: dict[Future[None], ExitStack] = {}
    workers.expect(waiting)
    try:
        while waiting or running:
            for _ in range(len(waiting)):
                if len(running) >= workers.slots:
                    break
                part, claim = waiting.popleft(), ExitStack()
                is_ours = claim.enter_context(locked(locks / part.name, patience=0))
                if is_ours and not part.ledger_file.exists():
                    running[workers.submit(part)] = claim
                    continue
                claim.close()
                if not part.ledger_file.exists():  # Another job has it, and may yet die.
                    waiting.append(part)
            if waiting and not running:
                time.sleep(_POLL_SECONDS)
            for future in wait(running, _POLL_SECONDS, FIRST_COMPLETED).done:
                running.pop(future).close()
                _require_success(future)
            yield len(waiting) + len(running)
    finally:
        for claim in running.values():
            claim.close()


def _require_success(future: Future[None]) -> None:
    if isinstance(future.exception(), BrokenExecutor):
        raise UsageError(
            "a tokenising worker was killed, most often for lack of memory; run again to go on, "
            "or set OMP_NUM_THREADS for fewer workers"
        )
    future.result()


class _Workers:
    """A process for each core. Without a second core or part, brief parts are done here."""

    def __init__(self, encoder: Encoder) -> None:
        named = os.environ.get("OMP_NUM_THREADS") or os.environ.get("SLURM_CPUS_PER_TASK")
        self._cores = min(int(named or os.cpu_count() or 1), len(os.sched_getaffinity(0)))
        self._encoder, self.slots = encoder, 1
        self._pool: Any = None

    def expect(self, parts: Collection[Part]) -> None:
        # Unlike multiprocessing, loky does not run the caller's script again in each worker.
        from joblib.externals.loky import ProcessPoolExecutor

        count = min(self._cores, len(parts))
        # Only a part in another process can be stopped at once.
        if self.slots < count or not (self._pool or all(part.is_brief for part in parts)):
            self.close()
            self.slots = count
            self._pool = ProcessPoolExecutor(
                count,
                timeout=_IDLE_SECONDS,
                initializer=worker.start,
                initargs=(self._encoder,),
                env={"RAYON_NUM_THREADS": str(self._cores // count), "OMP_NUM_THREADS": "1"},
            )

    def submit(self, part: Part) -> Future[None]:
        if self._pool:
            return self._pool.submit(worker.run, part)
        future: Future[None] = Future()
        part.run(self._encoder)
        future.set_result(None)
        return future

    def close(self) -> None:
        if self._pool:
            self._pool.shutdown(kill_workers=True)
