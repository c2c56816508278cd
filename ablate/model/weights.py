"""Weights on disk and in transformers models. Only safetensors is read: nothing is unpickled."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open
from safetensors.torch import save_file
from torch import Tensor

from ablate.model.config import ModelConfig
from ablate.model.decoder import Decoder
from ablate.model.families import (
    from_transformers_config,
    to_transformers_config,
    transformers_weight_name,
)
from ablate.model.folders import ARCHITECTURE_FILE, WEIGHTS_FILE
from ablate.model.initialisation import Weights, build_model
from ablate_base.errors import require
from ablate_base.files import atomically, write_record


def save_weights(config: ModelConfig, weights: Mapping[str, Tensor], folder: Path) -> None:
    write_record(folder / ARCHITECTURE_FILE, asdict(config))
    with atomically(folder / WEIGHTS_FILE) as scratch:
        save_file({name: tensor.contiguous() for name, tensor in weights.items()}, scratch)


def stored_weights(folder: Path) -> Weights:
    """What `save_weights` wrote, a slice at a time."""
    reader = safe_open(folder / WEIGHTS_FILE, "pt")

    def read(name: str, shape: Sequence[int], rows: range) -> Tensor:
        require(
            name in reader.keys() and reader.get_slice(name).get_shape() == list(shape),  # noqa: SIM118
            f"{folder} holds no {name} of shape {list(shape)}, which its architecture needs",
        )
        return reader.get_slice(name)[rows.start : rows.stop]

    return read


def given_weights(tensors: Mapping[str, Tensor]) -> Weights:
    return lambda name, _, rows: tensors[name][rows.start : rows.stop]


def from_transformers(model: Any) -> Decoder:
    """A decoder over the same tensors as a transformers causal LM."""
    config, theirs = from_transformers_config(model.config.to_dict()), model.state_dict()
    return build_model(config, lambda name, *_: theirs[transformers_weight_name(name, config)])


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
