"""Models that a study did not train: a hub name, a transformers folder or a stored stage."""

import json
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ablate.model import folders, pretrained
from ablate.model.config import ModelConfig
from ablate.model.families import InexpressibleError, from_transformers_config
from ablate.model.pretrained import ADAPTER_CONFIG, ADAPTER_WEIGHTS, CONFIG
from ablate.study.inputs.changes import require_unchanged
from ablate.study.inputs.hub import locate
from ablate.study.settings.config import Start
from ablate.study.store.keys import content_digest, key_of
from ablate_base.errors import UsageError, require
from ablate_base.files import read_record, reading


@dataclass(frozen=True)
class OutsideModel:
    start: Start
    folder: Path
    files: tuple[Path, ...]
    """Its weights. Empty until they are downloaded."""
    weights: str | None
    """A digest of them."""
    lineage: dict[str, Any]
    architecture: ModelConfig | None
    """None if our decoder does not express it. It is then scored through transformers."""
    trained_length: int | None
    end_tokens: tuple[int, ...]
    why_not_ours: str | None = None
    length_limit: int | None = None
    """The end of learned positions, past which the model cannot run at all."""
    config: str | None = None
    """A digest of its config.json, which may say more than our architecture does."""
    base: "OutsideModel | None" = None
    """The model to which it is an adapter, if the folder holds only the adapter."""

    @property
    def is_local(self) -> bool:
        return Path(str(self.start.model)).exists()

    @property
    def tokenizer(self) -> dict[str, Any]:
        """As the settings of one."""
        if self.base and not (self.folder / "tokenizer_config.json").exists():
            return self.base.tokenizer
        name = str(self.folder) if self.is_local else self.start.model
        add_bos = self.lineage.get("add_bos")
        return {"name": name, "revision": self.start.revision, "add_bos": add_bos}

    def verify(self) -> None:
        """Call it once the weights are in memory. A trainer may be writing to their folder."""
        if self.is_local or not self.folder.exists():
            try:
                now = open_outside(self.start, download=False)
            except UsageError:
                now = None
            require_unchanged(self.start.model, self, now)


def open_outside(start: Start, download: bool) -> OutsideModel:
    """Without `download`, no weights are fetched but an adapter's."""
    folder = locate(start, download)
    lineage_file = folder / folders.LINEAGE_FILE
    lineage = read_record(lineage_file) if lineage_file.exists() else {}
    if folders.is_ours(folder):
        return _stored(start, folder, lineage)
    if not (folder / CONFIG).exists():
        base = open_outside(base_of(start, folder), download)
        return _with_adapter(replace(base, start=start, folder=folder, base=base))
    model = _pretrained(start, folder, lineage, download)
    return _with_adapter(model) if (folder / ADAPTER_CONFIG).exists() else model


def _stored(start: Start, folder: Path, lineage: dict[str, Any]) -> OutsideModel:
    files = tuple(folders.weight_files(folder))
    require(files, folders.pruned(folder))
    return OutsideModel(
        start,
        folder,
        files,
        key_of(_digests(files)),
        lineage,
        folders.load_architecture(folder),
        lineage.get("trained_length"),
        tuple(lineage.get("end_tokens", ())),
    )


def _pretrained(
    start: Start, folder: Path, lineage: dict[str, Any], download: bool
) -> OutsideModel:
    config = pretrained.read_config(folder, start.trust_code)
    try:
        architecture, why_not_ours = from_transformers_config(config.to_dict()), None
    except InexpressibleError as error:
        architecture, why_not_ours = None, str(error)
    files = folders.weight_files(folder)
    if not files and start.trust_code and (files := sorted(folder.glob("pytorch_model*.bin"))):
        architecture, why_not_ours = None, "its weights are pickled"
    require(
        files or not (download or Path(str(start.model)).exists()),
        f"{start.model} has no safetensors weights; convert them, or unpickle them at your own "
        "risk with start.trust_code=true",
    )
    code = [] if architecture else [folder / CONFIG, *sorted(folder.glob("*.py"))]
    text = config.get_text_config()
    positions = getattr(text, "max_position_embeddings", None)
    is_rotary = architecture is not None or hasattr(text, "rope_parameters")
    return OutsideModel(
        start,
        folder,
        tuple(files),
        key_of(_digests((*files, *code))) if files else None,
        lineage,
        architecture,
        lineage.get("trained_length", positions),
        pretrained.end_tokens(folder, config),
        why_not_ours,
        None if is_rotary else positions,
        content_digest(folder / CONFIG),
    )


def base_of(start: Start, folder: Path) -> Start:
    with reading(path := folder / ADAPTER_CONFIG, "restore it"):
        settings = json.loads(path.read_bytes())
    name = settings.get("base_model_name_or_path")
    require(
        name and Path(name).resolve() != folder.resolve(),
        f"{path} names no base model; set its base_model_name_or_path",
    )
    return Start(name, settings.get("revision"), start.trust_code)


def _with_adapter(model: OutsideModel) -> OutsideModel:
    name, files = model.start.model, (model.folder / ADAPTER_CONFIG, model.folder / ADAPTER_WEIGHTS)
    require(files[1].exists(), f"{name} has no {ADAPTER_WEIGHTS}; save the adapter as safetensors")
    return replace(
        model,
        weights=model.weights and key_of(model.weights, model.config, _digests(files)),
        architecture=None,
        why_not_ours="it holds an adapter that is not merged into its weights",
    )


def _digests(files: tuple[Path, ...]) -> list[str]:
    for path in (path for path in files if path.suffix == ".safetensors"):
        folders.require_whole(path, "restore it, or wait until it is written")
    return [content_digest(path) for path in files]
