"""`ablate prune`."""

from argparse import Namespace

from ablate.cli.status import find_root
from ablate.files import remove
from ablate.spelling import format_bytes
from ablate.study.pruning import prunable


def execute(options: Namespace) -> int:
    paths = prunable(find_root(options.root), options.weights)
    files = [file for path in paths for file in (path, *path.rglob("*")) if file.is_file()]
    size = format_bytes(sum(file.stat().st_size for file in files))
    if not options.dry_run:
        for path in paths:
            remove(path)
    print(f"{'Would free' if options.dry_run else 'Freed'} {size}. Scores, items and curves stay.")
    return 0
