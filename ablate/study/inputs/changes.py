"""One refusal for any input that is no longer what its key says."""

from ablate_base.errors import require


def require_unchanged(what: object, planned: object, found: object) -> None:
    require(
        planned == found,
        f"{what} changed after the study was planned, so nothing was stored from it; run again "
        "once it is at rest, or use a copy",
    )
