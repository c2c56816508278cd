"""Weights on disk and in transformers models. Only safetensors is read: nothing is unpickled."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor

from ablate.files import atomically, read_record, write_record
from ablate.model.config import ModelConfig
from ablate.model.decoder import Decoder
from ablate.model.families import (
    from_transformers_config,
    to_transformers_config,
    transformers_weight_name,
)
from ablate.model.initialisation import weight_shapes

WEIGHTS_FILE = "weights.safetensors"
ARCHITECTURE_FILE = "architecture.json"


def save_weights(config: ModelConfig, weights: dict[str, Tensor], folder: Path) -> None:
    write_record(folder / ARCHITECTURE_FILE, asdict(config))
    with atomically(folder / WEIGHTS_FILE) as scratch:
        save_file({name: tensor.contiguous() for name, tensor in weights.items()}, scratch)


def load_architecture(folder: Path) -> ModelConfig:
    return ModelConfig.from_dict(read_record(folder / ARCHITECTURE_FILE))


def load_model(folder: Path, config: ModelConfig | None = None) -> Decoder:
    """`config` may differ from the stored one in windows and RoPE, which have no weights."""
    weights = load_file(folder / WEIGHTS_FILE)
    return Decoder.from_weights(config or load_architecture(folder), weights)


def from_transformers(model: Any) -> Decoder:
    """A decoder over the same tensors as a transformers causal LM."""
    config = from_transformers_config(model.config.to_dict())
    theirs = model.state_dict()
    names = weight_shapes(config)
    return Decoder.from_weights(
        config, {name: theirs[transformers_weight_name(name, config)] for name in names}
    )


def to_transformers(model: Decoder, **extra_options: Any) -> Any:
    """A stock transformers causal LM with a copy of the decoder's weights."""
    from transformers import AutoConfig, AutoModelForCausalLM

    config = AutoConfig.for_model(**to_transformers_config(model.config), **extra_options)
    weights = {
        transformers_weight_name(name, model.config): tensor
        for name, tensor in model.state_dict().items()
    }
    weights.setdefault("lm_head.weight", model.output_weight)
    converted = AutoModelForCausalLM.from_config(config, dtype=model.output_weight.dtype)
    with torch.no_grad():
        converted.load_state_dict(weights)
    return converted.eval()
