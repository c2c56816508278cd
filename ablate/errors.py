"""The error that users see as one line, without a traceback."""


class UsageError(ValueError):
    """Something the user can fix. The message names the cause and the fix."""


def require(condition: object, message: str) -> None:
    if not condition:
        raise UsageError(message)


def require_positive(settings: object, *names: str) -> None:
    """Refuse a zero or negative value in any of these attributes. None means unset."""
    for name in names:
        value = getattr(settings, name)
        require(value is None or value > 0, f"{name} must be above 0, not {value}")
