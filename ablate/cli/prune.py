"""`ablate prune`."""

from argparse import Namespace
from pathlib import Path

from ablate.cli.status import find_root
from ablate.study.store.pruning import prunable
from ablate_base.files import remove
from ablate_base.spelling import format_bytes


def execute(options: Namespace) -> int:
    paths, abandoned = prunable(find_root(options.root), options.weights)
    if options.abandoned:
        paths, abandoned = paths + abandoned, []
    size, more = _size(paths), _size(abandoned)
    if not options.dry_run:
        for path in paths:
            remove(path)
    verb = "Would free" if options.dry_run else "Freed"
    print(f"{verb} {format_bytes(size)}. Scores, items and curves stay.")
    if more:
        print(f"Stages of earlier settings hold {format_bytes(more)}; --abandoned frees that too.")
    return 0


def _size(paths: list[Path]) -> int:
    files = (file for path in paths for file in (path, *path.rglob("*")) if file.is_file())
    return sum(file.stat().st_size for file in files)
