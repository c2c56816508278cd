"""The errors that users see as one line, without a traceback."""

import difflib
from collections.abc import Iterable

_MOST_CHOICES = 30
_LONGEST_QUOTE = 200


class UsageError(ValueError):
    """Something the user can fix. The message names the cause and the fix."""


class DamagedError(UsageError):
    """A stored file is missing, cut short or unreadable. The message names it."""


def suggestion(name: object, known: Iterable[object], otherwise: str | None = None) -> str:
    """The closest known name, or else `otherwise`, or else the choices."""
    names = [str(each) for each in known]
    if close := difflib.get_close_matches(str(name), names, n=1):
        return f"did you mean {close[0]}?"
    return otherwise or f"choose from {', '.join(names[:_MOST_CHOICES])}"


def require(condition: object, message: str) -> None:
    if not condition:
        raise UsageError(message)


def require_positive(settings: object, *names: str) -> None:
    """Refuse a zero or negative value in any of these attributes. None means unset."""
    for name in names:
        value = getattr(settings, name)
        require(value is None or value > 0, f"{name} must be above 0, not {value}")


def first_line(error: BaseException) -> str:
    """A library's message, short enough to stand inside one of ours."""
    return (str(error).strip().partition("\n")[0] or type(error).__name__)[:_LONGEST_QUOTE]
