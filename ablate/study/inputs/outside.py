"""Models that a study did not train: a hub name, a transformers folder or a stored stage."""

import json
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ablate.model import folders
from ablate.model.config import ModelConfig
from ablate.model.families import OWN_MODEL_TYPE, InexpressibleError, from_transformers_config
from ablate.study.inputs.changes import require_unchanged
from ablate.study.settings.config import Start
from ablate.study.store.keys import content_digest, key_of
from ablate_base.errors import UsageError, require
from ablate_base.files import read_record

_CONFIG = "config.json"
_PICKLED = "pytorch_model.bin"


@dataclass(frozen=True)
class OutsideModel:
    start: Start
    folder: Path
    architecture: ModelConfig | None
    """None if our decoder does not express it. It is then scored through transformers."""
    why_not_ours: str | None
    trained_length: int | None
    length_limit: int | None
    """The end of learned positions, past which the model cannot run at all."""
    lineage: dict[str, Any]
    weights: str | None
    """A digest of the weights. None until they are downloaded."""

    @property
    def is_local(self) -> bool:
        return Path(str(self.start.model)).exists()

    def verify(self) -> None:
        """Call it once the weights are in memory. A trainer may be writing to their folder."""
        if self.is_local or not self.folder.exists():
            try:
                now = open_outside(self.start, download=False)
            except UsageError:
                now = None
            require_unchanged(self.start.model, self, now)


def open_outside(start: Start, download: bool) -> OutsideModel:
    """Without `download`, nothing larger than config.json is fetched."""
    assert start.model is not None
    folder = locate(start, download)
    lineage_file = folder / folders.LINEAGE_FILE
    lineage = read_record(lineage_file) if lineage_file.exists() else {}
    options, architecture, why_not_ours = {}, None, None
    if folders.is_ours(folder):
        architecture = folders.load_architecture(folder)
    else:
        options = transformers_options(folder, start.trust_code)
        try:
            architecture = from_transformers_config(options)
        except InexpressibleError as error:
            why_not_ours = str(error)
    files = folders.weight_files(folder)
    require(files or not folders.is_ours(folder), folders.pruned(folder))
    if not files and start.trust_code and (files := sorted(folder.glob("pytorch_model*.bin"))):
        architecture, why_not_ours = None, "its weights are pickled"
    require(
        files or not (download or Path(start.model).exists()),
        f"{start.model} has no safetensors weights; convert them, or unpickle them at your own "
        "risk with start.trust_code=true",
    )
    for path in (path for path in files if path.suffix == ".safetensors"):
        folders.require_whole(path, "restore it, or wait until it is written")
    digests = [content_digest(path) for path in files]
    if architecture is None:
        digests += [
            content_digest(path) for path in (folder / _CONFIG, *sorted(folder.glob("*.py")))
        ]
    positions = options.get("max_position_embeddings") or options.get("n_positions")
    is_rotary = architecture is not None or "rope_parameters" in options
    return OutsideModel(
        start,
        folder,
        architecture,
        why_not_ours,
        lineage.get("trained_length", positions),
        None if is_rotary else positions,
        lineage,
        key_of(digests) if files else None,
    )


def transformers_options(path: Path, trust_code: bool = False) -> dict[str, Any]:
    """A config.json, or the folder of one, with transformers' defaults filled in."""
    file = path / _CONFIG if path.is_dir() else path
    try:
        options = json.loads(file.read_text(encoding="utf-8-sig"))
        if options.get("model_type") == OWN_MODEL_TYPE:
            return options
        from transformers import AutoConfig

        if options.get("auto_map"):
            return AutoConfig.from_pretrained(path, trust_remote_code=trust_code).to_dict()
        return AutoConfig.for_model(**options).to_dict()
    except Exception as error:  # Each config class validates in its own way.
        raise UsageError(
            f"cannot read {file} as a transformers config ({str(error).splitlines()[0][:200]}); "
            "a model with its own code needs start.trust_code=true"
        ) from error


def locate(start: Start, download: bool) -> Path:
    assert start.model is not None
    given = Path(start.model)
    for folder in (given, given / "model"):
        if folders.is_ours(folder) or (folder / _CONFIG).exists():
            return folder
    require(
        not given.exists() and not given.is_absolute() and len(given.parts) <= 2,
        f"{given} holds no model; give a transformers folder, or a stage's folder as `ablate "
        "status --all` lists it",
    )
    folder = _hub_file(start, _CONFIG).parent
    if download and not folders.weight_files(folder):
        _download_weights(start)
    return folder


def _download_weights(start: Start) -> None:
    names = [(folders.SINGLE_FILE, folders.SHARD_INDEX)]
    names += [(_PICKLED, f"{_PICKLED}.index.json")] * start.trust_code
    for single, index in names:
        with suppress(FileNotFoundError):
            _hub_file(start, single)
            return
        with suppress(FileNotFoundError):
            for shard in folders.shard_names(_hub_file(start, index)):
                _hub_file(start, shard)
            return


def _hub_file(start: Start, name: str) -> Path:
    """The cached file if there is one, so that a finished study opens offline."""
    from huggingface_hub import errors, hf_hub_download, try_to_load_from_cache

    assert start.model is not None
    try:
        cached = try_to_load_from_cache(start.model, name, revision=start.revision)
        if isinstance(cached, str):
            return Path(cached)
        return Path(hf_hub_download(start.model, name, revision=start.revision))
    except Exception as error:  # The hub's client raises from several families.
        if name != _CONFIG and isinstance(error, errors.RemoteEntryNotFoundError):
            raise FileNotFoundError(name) from None
        raise UsageError(
            f"{start.model} is not a folder, and its {name} cannot be fetched from the hub "
            f"({type(error).__name__}); check the name, your login and the network"
        ) from error
