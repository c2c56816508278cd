"""`ablate prune`."""

from argparse import Namespace
from pathlib import Path

from ablate.study.store.locks import locked
from ablate.study.store.pruning import prunable
from ablate.study.store.root import LOCK
from ablate.study.store.studies import find_root
from ablate_base.files import remove
from ablate_base.spelling import format_bytes


def execute(options: Namespace) -> int:
    root = find_root(options.root)
    with locked(root / LOCK):  # No launch may come to need what is being deleted.
        paths = prunable(root, options.weights, options.abandoned)
        size = _size(paths)
        more = _size(prunable(root, options.weights, with_abandoned=True)) - size
        for path in [] if options.dry_run else paths:
            remove(path)
    verb = "Would free" if options.dry_run else "Freed"
    print(f"{verb} {format_bytes(size)}. Scores, items and curves stay.")
    if more:
        print(f"Stages of other settings hold {format_bytes(more)}; --abandoned frees that too.")
    return 0


def _size(paths: list[Path]) -> int:
    files = (file for path in paths for file in (path, *path.rglob("*")) if file.is_file())
    return sum(file.stat().st_size for file in files)
