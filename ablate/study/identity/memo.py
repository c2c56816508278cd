"""Witnesses that earlier commands worked out, so that most need not import torch to plan."""

import sys
from contextlib import suppress
from pathlib import Path

from ablate.study.identity.problems import Witness
from ablate.study.store.keys import key_of, stamp_of, user_cache
from ablate_base.errors import UsageError
from ablate_base.files import read_record, write_record


class Memo:
    """It holds while every file that those commands had imported is untouched.

    That says nothing of code that was patched in memory, so only a fresh process may use it.
    """

    def __init__(self) -> None:
        self._path = user_cache() / "witnesses" / key_of(sys.executable, sys.path, __file__)
        self._stamps: dict[str, list[int]] = {}
        self.witnesses: dict[str, Witness] = {}
        with suppress(OSError, UsageError):
            record = read_record(self._path)
            if all(list(stamp_of(Path(name))) == old for name, old in record["stamps"].items()):
                self._stamps, self.witnesses = record["stamps"], record["witnesses"]
        self._saved = len(self.witnesses)

    def save(self) -> None:
        if len(self.witnesses) == self._saved:
            return
        for module in list(sys.modules.values()):
            with suppress(KeyError, OSError, TypeError):  # Not every module has a file.
                name = vars(module)["__file__"]
                self._stamps.setdefault(name, list(stamp_of(Path(name))))
        with suppress(OSError):
            write_record(self._path, {"stamps": self._stamps, "witnesses": self.witnesses})
        self._saved = len(self.witnesses)
