import difflib
from collections.abc import Iterable


class AnalysisError(ValueError):
    """Something the user can fix. The message names the cause and the fix."""


def unknown(kind: str, name: object, known: Iterable[object]) -> AnalysisError:
    names = [str(each) for each in known]
    close = difflib.get_close_matches(str(name), names, n=1)
    hint = f"did you mean {close[0]}?" if close else f"choose from {', '.join(names[:30])}"
    return AnalysisError(f"there is no {kind} {name}; {hint if names else 'the results have none'}")
