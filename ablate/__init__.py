"""Long-context architecture ablations: train, extend and score matched models."""

from typing import TYPE_CHECKING, Any

from ablate_base.errors import UsageError

if TYPE_CHECKING:
    from ablate.study.api import Study, StudyError

__all__ = ["Study", "StudyError", "UsageError"]


def __getattr__(name: str) -> Any:
    """Imported on first use, so that the model and the trainer need no Hydra."""
    if name not in __all__:
        raise AttributeError(f"module 'ablate' has no attribute {name!r}")
    from ablate.study import api

    return getattr(api, name)
