"""Witnesses that earlier plans worked out, so that most need not import torch."""

import os
import sys
import time
from contextlib import suppress
from pathlib import Path

from ablate.study.identity.problems import Witness
from ablate.study.store.keys import key_of, stamp_of, user_cache
from ablate_base.errors import UsageError
from ablate_base.files import read_record, write_record

# A file that was saved after this may not be the one that was imported.
_LOADED = time.time_ns() - 5 * 10**9


class Memo:
    """It holds in the same environment, while every file that was imported is untouched.

    That says nothing of code that was patched in memory, so only a fresh process may use it. No
    command that gives results does: a file that the code reads could have changed.
    """

    def __init__(self) -> None:
        self._path = user_cache() / "witnesses" / key_of(sys.executable, sys.path, __file__)
        self._environment = key_of(dict(os.environ) | {"_": None, "OLDPWD": None})
        self._stamps: dict[str, list[int]] = {}
        self.witnesses: dict[str, Witness] = {}
        with suppress(OSError, UsageError):
            record = read_record(self._path)
            stamps = ((stamp_of(Path(name)), old) for name, old in record["stamps"].items())
            if record["environment"] == self._environment and all([*a] == b for a, b in stamps):
                self._stamps, self.witnesses = record["stamps"], record["witnesses"]
        self._saved = len(self.witnesses)

    def save(self) -> None:
        if len(self.witnesses) == self._saved:
            return
        for module in list(sys.modules.values()):
            with suppress(KeyError, OSError, TypeError):  # Not every module has a file.
                name = vars(module)["__file__"]
                self._stamps.setdefault(name, list(stamp_of(Path(name))))
        if all(modified < _LOADED for _, modified, _ in self._stamps.values()):
            record = {"stamps": self._stamps, "witnesses": self.witnesses}
            with suppress(OSError):
                write_record(self._path, record | {"environment": self._environment})
