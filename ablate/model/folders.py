"""The files of a model folder, ours or transformers'. Imports without torch."""

import json
from contextlib import suppress
from pathlib import Path

from safetensors import safe_open

from ablate.model.config import ModelConfig
from ablate_base.files import read_record, reading

WEIGHTS_FILE = "weights.safetensors"
ARCHITECTURE_FILE = "architecture.json"
LINEAGE_FILE = "lineage.json"
SINGLE_FILE = "model.safetensors"
SHARD_INDEX = "model.safetensors.index.json"


def is_ours(folder: Path) -> bool:
    return (folder / ARCHITECTURE_FILE).exists()


def load_architecture(folder: Path) -> ModelConfig:
    return ModelConfig.from_dict(read_record(folder / ARCHITECTURE_FILE))


def shard_names(index: Path) -> list[str]:
    return sorted(set(json.loads(index.read_bytes())["weight_map"].values()))


def weight_names(folder: Path) -> list[str]:
    """The files that may hold the weights or list their shards. The first that exists counts."""
    if is_ours(folder):
        return [WEIGHTS_FILE]
    with suppress(OSError, ValueError, KeyError):
        return [json.loads((folder / "config.json").read_bytes())["transformers_weights"]]
    return [SINGLE_FILE, SHARD_INDEX]


def weight_files(folder: Path) -> list[Path]:
    """The safetensors files that hold the model. Empty unless all of them are there."""
    paths = [path for name in weight_names(folder) if (path := folder / name).exists()][:1]
    if paths and paths[0].suffix == ".json":
        paths = [folder / name for name in shard_names(paths[0])]
    return paths if all(path.exists() and path.suffix == ".safetensors" for path in paths) else []


def require_whole(weights: Path, cure: str) -> None:
    """Reads only the header, which says how long the file should be."""
    with reading(weights, cure), safe_open(weights, "numpy"):
        pass


def pruned(folder: Path) -> str:
    """What to say of a stage's model folder that has lost its weights."""
    return f"the weights in {folder} were pruned; to train them again, delete {folder.parent}"
