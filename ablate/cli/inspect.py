"""`ablate inspect`."""

import json
from argparse import Namespace
from dataclasses import asdict
from pathlib import Path
from typing import Any

from ablate.cli.display import print_json, print_table
from ablate.model import folders
from ablate.model.accounting import forward_flops, kv_cache_bytes, parameter_count, training_flops
from ablate.model.any_config import cache_shape, counted_parameters, parsed_config
from ablate.model.config import ModelConfig
from ablate.model.families import OWN_MODEL_TYPE, InexpressibleError, from_transformers_config
from ablate.study.inputs.outside import locate
from ablate.study.settings.bundled import CONF, names_in
from ablate.study.settings.composer import Composer
from ablate.study.settings.config import Start
from ablate.study.settings.hydra_loader import FROM_START
from ablate.study.settings.parsing import changed_model, parse_section
from ablate.study.settings.studyfile import StudyFile
from ablate_base.errors import UsageError, require
from ablate_base.spelling import format_bytes, format_length, parse_length

_BITS = {"fp32": 32, "bf16": 16, "fp16": 16, "int8": 8, "int4": 4}


def execute(options: Namespace) -> int:
    tokens = parse_length(options.tokens)
    require(tokens > 0 and options.batch > 0, "--tokens and --batch must be 1 or more")
    model, foreign = _architecture(options.model, options.words)
    facts: dict[str, Any] = {
        "parameters": counted_parameters(foreign) if foreign else parameter_count(model),
        "kv_cache_bytes": options.batch * kv_cache_bytes(model, tokens, _BITS[options.dtype]),
        "prefill_flops": None if foreign else options.batch * forward_flops(model, [tokens], 1),
        "training_flops_per_token": None if foreign else training_flops(model, [tokens]) // tokens,
        "tokens": tokens,
        "batch": options.batch,
        "dtype": options.dtype,
    }
    if options.json:
        print_json(facts)
        return 0
    windows = model.window_pattern.count("S")
    heads = (
        f"a latent of {model.latent_rank} + {model.rope_dim}"
        if model.latent_rank
        else f"{model.kv_heads} KV heads of {model.head_dim}"
    )
    rows = [
        ("attention", f"{model.heads} heads, {heads}"),
        (
            "layers",
            f"{model.layers}" + (f", {windows} with a window of {model.window}" if windows else ""),
        ),
        ("parameters", facts["parameters"] and f"{facts['parameters']:,}"),
        (
            "KV cache",
            f"{facts['kv_cache_bytes']:,} bytes ({format_bytes(facts['kv_cache_bytes'])})",
        ),
        ("prefill", facts["prefill_flops"] and f"{facts['prefill_flops']:.3g} FLOPs"),
        (
            "training",
            facts["prefill_flops"] and f"{facts['training_flops_per_token']:.3g} FLOPs a token",
        ),
    ]
    size = f"{options.batch} x {format_length(tokens)} tokens"
    title = f"{options.model} at {size}, cache in {options.dtype}"
    print_table(title, ["", ""], [row for row in rows if row[1]])
    return 0


def _architecture(name: str, overrides: list[str]) -> tuple[ModelConfig, Any]:
    """With the transformers config, if our decoder has only the model's cache in common."""
    path = Path(name).expanduser()
    is_preset = name.lower() in names_in(CONF / "model") and not path.exists()
    composer = Composer(StudyFile(groups={"model": name} if is_preset else FROM_START), overrides)
    require(
        not composer.sweep.factors,
        "inspect takes one value for a setting; for a sweep, use `ablate plan`",
    )
    changes = composer.values().get("model", {})
    if is_preset:
        return parse_section("model", changes), None
    model, foreign = _stored(path if path.is_file() else locate(Start(str(path)), download=False))
    require(
        not (foreign and changes),
        f"model settings cannot apply to {name}, which our decoder does not express",
    )
    return parse_section("model", changed_model(asdict(model), changes)), foreign


def _stored(path: Path) -> tuple[ModelConfig, Any]:
    if folders.is_ours(path):
        return folders.load_architecture(path), None
    file = path if path.is_file() else path / "config.json"
    try:
        options = json.loads(file.read_text(encoding="utf-8-sig"))
        if options.get("model_type") == OWN_MODEL_TYPE:
            return from_transformers_config(options), None
        config = parsed_config(options)
    except Exception as error:  # Each config class validates in its own way.
        raise UsageError(
            f"cannot read {file} as a transformers config ({str(error)[:200]})"
        ) from error
    try:
        return from_transformers_config(config.to_dict()), None
    except (InexpressibleError, AttributeError):
        return cache_shape(config), config
