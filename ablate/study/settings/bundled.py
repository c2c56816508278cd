"""Where the bundled configs and studies are: inside a wheel, or at the top of a checkout."""

from pathlib import Path

_PACKAGE = Path(__file__).resolve().parents[2]
_BASE = _PACKAGE / "_bundled" if (_PACKAGE / "_bundled").is_dir() else _PACKAGE.parent

CONF = _BASE / "conf"
SWEEPS = _BASE / "sweeps"
GROUPS = ("model", "tokenizer", "data", "recipe", "eval")


def names_in(folder: Path) -> list[str]:
    return sorted(path.stem for path in folder.glob("*.yaml"))
