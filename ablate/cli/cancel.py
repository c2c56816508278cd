"""`ablate cancel`."""

from argparse import Namespace

from ablate.cli.status import print_status, studies_at_work
from ablate.study.launch.cancelling import cancel
from ablate.study.store.studies import find_root


def execute(options: Namespace) -> int:
    root = find_root(options.root)
    studies = studies_at_work(root)
    count, have_ended = cancel(root, options.wait)
    if not count:
        print("No job is queued or running.")
        return 0
    print_status(root, studies)
    if not have_ended:
        print("\nA command has been asked to stop, and is still finishing a step or an item.")
    return int(not have_ended)
