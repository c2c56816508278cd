from collections.abc import Iterable

from ablate_base.errors import UsageError, suggestion


class AnalysisError(UsageError):
    """The results cannot be analysed as asked."""


def unknown(kind: str, name: object, known: Iterable[object]) -> AnalysisError:
    names = list(known)
    hint = suggestion(name, names) if names else "the results have none"
    return AnalysisError(f"there is no {kind} {name}; {hint}")
