"""Open wandb runs without ever prompting, and let no failure of wandb stop a study."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from ablate.study.settings.config import Wandb
from ablate.study.store.root import RunRoot
from ablate_base.files import remove

log = logging.getLogger(__name__)

_TIMEOUT_SECONDS = 60
# After one failure a process stops trying, so that an outage costs one timeout, not one a run.
_failures: list[Exception] = []


@cache
def mode_of(setting: str) -> str:
    mode = setting if setting != "auto" else os.environ.get("WANDB_MODE", "").lower() or "auto"
    if mode in ("none", "disabled"):
        return "disabled"
    os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
    if mode in ("offline", "dryrun"):
        return "offline"
    os.environ.setdefault("WANDB_SILENT", "true")
    try:
        import wandb

        if wandb.login(prompt=False, verify=False):
            return "online"
    except Exception as error:  # A malformed key, among others.
        log.warning("wandb stays offline: %s", error)
    if mode != "auto":
        log.warning("wandb stays offline, since you are not logged in; run `wandb login`")
    return "offline"


def start_afresh() -> None:
    """In a notebook, the user may have logged in, or an outage may have passed."""
    mode_of.cache_clear()
    _failures.clear()


def is_enabled(settings: Wandb) -> bool:
    return not _failures and mode_of(settings.mode) != "disabled"


@contextmanager
def forgiving() -> Iterator[None]:
    try:
        yield
    except Exception as error:  # Whatever it is, the study goes on.
        if not _failures:
            log.warning("wandb failed (%r); the next `ablate run` sends what is missing", error)
        _failures.append(error)


def open_run(root: RunRoot, settings: Wandb, run_id: str, **options: Any) -> Any:
    mode: Any = mode_of(settings.mode)
    import wandb

    # Offline runs cannot resume, so one whole run takes the place of any earlier part.
    for earlier in (root.path / "wandb").glob(f"offline-run-*-{run_id}"):
        remove(earlier)
    return wandb.init(
        project=settings.project,
        entity=settings.entity,
        tags=settings.tags or None,
        id=run_id,
        dir=root.path,
        mode=mode,
        resume="allow" if mode == "online" else None,
        reinit="create_new",
        settings=wandb.Settings(
            silent=True,
            console="off",
            disable_git=True,
            x_disable_meta=True,
            x_save_requirements=False,
            init_timeout=_TIMEOUT_SECONDS,
            finish_timeout=_TIMEOUT_SECONDS,
        ),
        **options,
    )
