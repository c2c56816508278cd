"""An edition is all the code that gives one witness on a problem. Its name enters the keys.

Witnesses differ by rounding between machines, so a name cannot be a hash of them alone: a root
keeps the witness of each edition that it has met, and today's is compared with those.
"""

import json
import logging
import math
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass
from functools import cache
from pathlib import Path

from pydantic import TypeAdapter

from ablate.study.identity.memo import Memo
from ablate.study.identity.problems import PROBLEMS, Problem, Reading, Witness
from ablate.study.identity.sources import computing_digest
from ablate.study.store.keys import key_of
from ablate_base.errors import DamagedError, UsageError
from ablate_base.files import Json, read_record, write_record

log = logging.getLogger(__name__)

RELEASED = "released"
"""The edition that computes as release 0.2.0 did. It adds nothing to a key."""
TOLERANCE = 1e-4
_FAILURE = "a witness that fails"


@dataclass(frozen=True, eq=False)
class Edition:
    problem: Problem
    name: str
    witness: Witness
    others: dict[str, str]
    """The problem's other editions, each with the part of the code in which it differs."""

    def verify(self) -> None:
        """Raise unless this process holds the code that was planned."""
        found = _solved(self.problem)
        if part := difference(self.witness, found):
            raise UsageError(
                f"this process runs other code than was planned ({found.get(_FAILURE) or part}); "
                "after an edit, run again, and put a patch where every process imports it"
            )


def names_of(code: Iterable[Edition]) -> list[str]:
    return sorted({edition.name for edition in code} - {RELEASED})


def difference(recorded: Witness, found: Witness) -> str | None:
    """The first part in which they disagree."""
    return next((part for part in found if not _agree(recorded.get(part), found[part])), None)


def _agree(first: object, second: object) -> bool:
    if not (isinstance(first, list) and isinstance(second, list) and len(first) == len(second)):
        return first == second
    return all(
        math.isclose(a, b, rel_tol=TOLERANCE, abs_tol=TOLERANCE)
        for a, b in zip(first, second, strict=True)
    )


def _solved(problem: Problem) -> Witness:
    """Code that cannot run at this size is told apart by its source, so any edit to it counts."""
    try:
        return json.loads(json.dumps(problem.solve(), allow_nan=False))
    except (OSError, MemoryError):  # These say nothing of the code.
        raise
    except Exception as error:  # It may be anybody's code.
        log.debug("The witness of %s failed", problem, exc_info=True)
        failure = f"{type(error).__name__}: {error}".splitlines()[0]
        return {_FAILURE: failure, "the source": computing_digest()}


class Editions:
    """Today's edition of each problem, as one root knows them."""

    def __init__(self, root: Path, memo: Memo | None = None, examines: bool = True) -> None:
        self._root, self._memo, self._examines = root, memo, examines
        self._witnesses: dict[str, Witness] = {}
        self._editions: dict[str, Edition] = {}

    def of(self, *problems: Problem) -> tuple[Edition, ...]:
        if not self._examines:
            return ()
        for problem in problems:
            if problem.key not in self._editions:
                self._editions[problem.key] = self._edition(problem)
        return tuple(self._editions[problem.key] for problem in problems)

    def _edition(self, problem: Problem) -> Edition:
        witness, parts = self._witness(problem), {}
        if _FAILURE in witness:
            log.warning("Any edit will redo work, since its witness fails: %s", witness[_FAILURE])
        for path in sorted(_folder(self._root, problem).glob("*.json")):
            with suppress(DamagedError):  # The next `run` writes it again.
                parts[path.stem] = difference(read_record(path)["witness"], witness)
        if RELEASED not in parts:
            parts[RELEASED] = self._difference_from_release(problem)
        name = next((name for name, part in parts.items() if not part), key_of(witness))
        return Edition(problem, name, witness, {name: p for name, p in parts.items() if p})

    def _difference_from_release(self, problem: Problem) -> str | None:
        """Release 0.2.0 stored no witness, so it is known by those of a few fixed problems."""
        parts = [difference(witness, self._witness(each)) for each, witness in stand_ins(problem)]
        return next(filter(None, parts), None) if parts else next(iter(self._witness(problem)))

    def _witness(self, problem: Problem) -> Witness:
        is_slow = self._memo and not isinstance(problem, Reading)
        remembered = self._memo.witnesses if self._memo and is_slow else {}
        if (key := problem.key) not in self._witnesses:
            self._witnesses[key] = remembered.get(key) or _solved(problem)
            if _FAILURE not in self._witnesses[key]:
                remembered[key] = self._witnesses[key]
        return self._witnesses[key]


def save_editions(root: Path, code: Iterable[Edition]) -> None:
    """The caller holds the root's lock. An edition keeps its first witness, so it cannot drift."""
    for edition in set(code):
        path = _folder(root, edition.problem) / f"{edition.name}.json"
        with suppress(DamagedError, FileNotFoundError):
            read_record(path)
            continue
        # The table alone says which sources are the release's, so that a refactor can join them.
        if not isinstance(edition.problem, Reading) or edition.name != RELEASED:
            write_record(path, {"problem": asdict(edition.problem), "witness": edition.witness})


def _folder(root: Path, problem: Problem) -> Path:
    return root / "code" / problem.key


def stand_ins(problem: Problem) -> Iterator[tuple[Problem, Witness]]:
    """The released code's problems that use no feature that this one lacks."""
    features = problem.features
    for row, released in released_problems():
        if type(released) is type(problem) and all(
            key_of(features[name]) == key_of(value) if name in features else False
            for name, value in row["when"].items()
        ):
            yield released, row["witness"]


@cache
def released_problems() -> list[tuple[Json, Problem]]:
    lines = Path(__file__).with_name("released.jsonl").read_text(encoding="utf-8").splitlines()
    parsers = {name: TypeAdapter(kind) for name, kind in PROBLEMS.items()}
    rows = map(json.loads, lines)
    return [(row, parsers[row["kind"]].validate_python(row["problem"])) for row in rows]
