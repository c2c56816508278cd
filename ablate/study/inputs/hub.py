"""Find a model's folder, here or on the hub, and fetch only the files that are needed."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from ablate.model import folders
from ablate.model.pretrained import ADAPTER_CONFIG, ADAPTER_WEIGHTS, CONFIG, GENERATION_CONFIG
from ablate.study.settings.config import Start
from ablate_base.errors import UsageError, require

_PICKLED = "pytorch_model.bin"


def locate(start: Start, download: bool) -> Path:
    """The folder of a model or of an adapter. Without `download`, no base weights are fetched."""
    assert start.model is not None
    given = Path(start.model)
    for folder in (given, given / "model"):
        if folders.is_ours(folder) or any((folder / n).exists() for n in (CONFIG, ADAPTER_CONFIG)):
            return folder
    require(
        not given.exists() and not given.is_absolute() and len(given.parts) <= 2,
        f"{given} holds no model; give a transformers folder, or a stage's folder as `ablate "
        "status --all` lists it",
    )
    try:
        folder = _hub_file(start, CONFIG).parent
    except FileNotFoundError:
        folder = _hub_file(start, ADAPTER_CONFIG, is_optional=False).parent
    start = replace(start, revision=folder.name)  # A snapshot is named by its commit.
    for name in (GENERATION_CONFIG, ADAPTER_CONFIG):
        with suppress(FileNotFoundError, UsageError):  # Offline, transformers does without too.
            _hub_file(start, name)
    if (folder / ADAPTER_CONFIG).exists():
        with suppress(FileNotFoundError):
            _hub_file(start, ADAPTER_WEIGHTS)
    if download and (folder / CONFIG).exists() and not folders.weight_files(folder):
        _download_weights(start, folder)
    return folder


def _download_weights(start: Start, folder: Path) -> None:
    names = folders.weight_names(folder)
    for name in [*names, *[_PICKLED, f"{_PICKLED}.index.json"] * start.trust_code]:
        with suppress(FileNotFoundError):
            path = _hub_file(start, name)
            for shard in folders.shard_names(path) if path.suffix == ".json" else ():
                _hub_file(start, shard)
            return


def _hub_file(start: Start, name: str, is_optional: bool = True) -> Path:
    """The cached file if there is one, so that a finished study opens offline."""
    from huggingface_hub import errors, hf_hub_download, try_to_load_from_cache

    assert start.model is not None
    try:
        cached = try_to_load_from_cache(start.model, name, revision=start.revision)
        if isinstance(cached, str):
            return Path(cached)
        if cached is None or not is_optional:  # Else the cache knows that there is no such file.
            return Path(hf_hub_download(start.model, name, revision=start.revision))
    except Exception as error:  # The hub's client raises from several families.
        if not (is_optional and isinstance(error, errors.RemoteEntryNotFoundError)):
            raise UsageError(
                f"{start.model} is not a folder, and its {name if is_optional else CONFIG} cannot "
                f"be fetched from the hub ({type(error).__name__}); check the name, your login and "
                "the network"
            ) from error
    raise FileNotFoundError(name)
