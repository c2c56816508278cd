"""The `ablate` command. A command's module is imported only when it runs, so help is instant."""

import errno
import os
import sys
from collections.abc import Sequence
from importlib import import_module

from ablate.cli.arguments import parse
from ablate_base.errors import UsageError

_COMPUTING_PACKAGES = ("ablate.data", "ablate.model", "ablate.train", "evals", "numpy", "torch")


def main(arguments: Sequence[str] | None = None) -> None:
    options = parse(sys.argv[1:] if arguments is None else list(arguments))
    # Code that is loaded already may have been patched, and then its files say nothing of it.
    options.is_fresh_process = sys.modules.keys().isdisjoint(_COMPUTING_PACKAGES)
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    # Huge pages spare torch most page faults on large CPU tensors.
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
    from ablate.study.launch.logs import log_to_terminal

    log_to_terminal()
    try:
        sys.exit(import_module(f"ablate.cli.{options.command}").execute(options))
    except KeyboardInterrupt:
        print("Interrupted. The same command goes on from here.", file=sys.stderr)
        sys.exit(130)
    except BrokenPipeError:
        sys.stdout = open(os.devnull, "w")  # noqa: PTH123, SIM115
        sys.exit(141)
    except (UsageError, OSError) as error:
        is_full = getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT)
        print(f"ablate: {error}{'; free some space and run again' * is_full}", file=sys.stderr)
        sys.exit(2)
