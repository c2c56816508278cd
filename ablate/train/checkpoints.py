"""Resumable training state: atomic, checksummed and pruned."""

import logging
import warnings
import zlib
from pathlib import Path

import torch.distributed.checkpoint as dcp

from ablate.errors import UsageError
from ablate.files import atomically, read_record, remove, remove_partial, write_record
from ablate.train.trainer import Trainer

log = logging.getLogger(__name__)

_MANIFEST = "checksums.json"
warnings.filterwarnings("ignore", message="torch.distributed is disabled, unavailable")


def saved_checkpoints(folder: Path) -> list[Path]:
    """Oldest first."""
    return sorted(folder.glob("step-" + "[0-9]" * 9))


def save_checkpoint(trainer: Trainer, folder: Path) -> None:
    target = folder / f"step-{trainer.steps_done:09d}"
    if target.exists():
        return
    remove_partial(folder)
    with atomically(target) as scratch:
        dcp.save(trainer.state(), checkpoint_id=scratch, no_dist=True)
        write_record(scratch / _MANIFEST, {"crc32": _checksums(scratch)})
    for old in saved_checkpoints(folder)[: -trainer.runtime.keep_checkpoints]:
        remove(old)


def load_newest_checkpoint(trainer: Trainer, folder: Path) -> bool:
    for checkpoint in reversed(saved_checkpoints(folder)):
        if _is_intact(checkpoint):
            state = trainer.state()
            dcp.load(state, checkpoint_id=checkpoint, no_dist=True)
            trainer.restore_counters(state)
            return True
        log.warning("%s is damaged; setting it aside and going back to earlier work", checkpoint)
        set_aside = checkpoint.with_suffix(".damaged")
        remove(set_aside)
        checkpoint.rename(set_aside)
    return False


def _is_intact(checkpoint: Path) -> bool:
    try:
        return read_record(checkpoint / _MANIFEST)["crc32"] == _checksums(checkpoint)
    except UsageError:  # Written by a newer release, not damaged.
        raise
    except (FileNotFoundError, ValueError):
        return False


def _checksums(checkpoint: Path) -> dict[str, int]:
    checksums = {}
    for path in checkpoint.iterdir():
        if path.name != _MANIFEST:
            checksums[path.name] = 0
            with path.open("rb") as stream:
                while block := stream.read(1 << 24):
                    checksums[path.name] = zlib.crc32(block, checksums[path.name])
    return checksums
