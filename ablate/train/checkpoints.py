"""Resumable training state: atomic, checksummed, pruned, and loadable on any number of ranks."""

import logging
import os
import warnings
import zlib
from pathlib import Path

import torch.distributed.checkpoint as dcp

from ablate.train.trainer import Trainer
from ablate.train.world import World
from ablate_base.errors import DamagedError
from ablate_base.files import read_record, remove, remove_partial, write_record

log = logging.getLogger(__name__)

_MANIFEST = "checksums.json"
warnings.filterwarnings("ignore", message="torch.distributed is disabled, unavailable")


def saved_checkpoints(folder: Path) -> list[Path]:
    """Oldest first."""
    return sorted(folder.glob("step-" + "[0-9]" * 9))


def save_checkpoint(trainer: Trainer, folder: Path) -> None:
    world, target = trainer.world, folder / f"step-{trainer.steps_done:09d}"
    if world.on_first(target.exists):
        return
    world.on_first(lambda: remove_partial(folder))
    with world.atomically(target) as scratch:
        try:
            dcp.save(trainer.state(), checkpoint_id=scratch, no_dist=world.size == 1)
        except dcp.CheckpointException as failure:  # Not an Exception, and it hides the cause.
            raise OSError(
                f"cannot write {target} ({_first_cause(failure)}); free some space and run again: "
                "the earlier checkpoints are kept"
            ) from None
        checksums = _checksums(scratch, world)
        world.on_first(lambda: write_record(scratch / _MANIFEST, {"crc32": checksums}))
    world.on_first(lambda: prune_checkpoints(folder, trainer.runtime.keep_checkpoints))


def prune_checkpoints(folder: Path, keep: int) -> None:
    for old in saved_checkpoints(folder)[:-keep]:
        remove(old)


def _first_cause(failure: dcp.CheckpointException) -> BaseException:
    error, _ = next(iter(failure.failures.values()))
    while not isinstance(error, OSError) and error.__context__:
        error = error.__context__
    return error


def load_newest_checkpoint(trainer: Trainer, folder: Path) -> bool:
    world = trainer.world
    for checkpoint in reversed(world.on_first(lambda: saved_checkpoints(folder))):
        if _recorded_checksums(checkpoint) == _checksums(checkpoint, world):
            state = trainer.state()
            dcp.load(state, checkpoint_id=checkpoint, no_dist=world.size == 1)
            trainer.restore_counters(state)
            return True
        log.warning("%s is damaged; setting it aside and going back to earlier work", checkpoint)
        if world.is_first:
            remove(checkpoint.with_suffix(".damaged"))
            checkpoint.rename(checkpoint.with_suffix(".damaged"))
    return False


def _recorded_checksums(checkpoint: Path) -> dict[str, int] | None:
    try:
        return read_record(checkpoint / _MANIFEST)["crc32"]
    except (FileNotFoundError, DamagedError):
        return None


def _checksums(checkpoint: Path, world: World) -> dict[str, int]:
    names = world.on_first(lambda: sorted(set(os.listdir(checkpoint)) - {_MANIFEST}))  # noqa: PTH208
    mine = dict.fromkeys(world.share_of(names), 0)
    for name in mine:
        with (checkpoint / name).open("rb") as stream:
            while block := stream.read(1 << 24):
                mine[name] = zlib.crc32(block, mine[name])
    return {name: checksum for part in world.gather(mine) for name, checksum in part.items()}
