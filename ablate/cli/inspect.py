"""`ablate inspect`."""

from argparse import Namespace
from collections import Counter
from dataclasses import asdict
from pathlib import Path
from typing import Any

from ablate.cli.display import print_json, print_table
from ablate.model import folders
from ablate.model.accounting import forward_flops, kv_cache_bytes, parameter_count, training_flops
from ablate.model.config import ModelConfig
from ablate.model.families import OWN_MODEL_TYPE, InexpressibleError, from_transformers_config
from ablate.model.footprint import Footprint, footprint_of
from ablate.model.pretrained import CONFIG, read_config
from ablate.study.inputs.hub import locate
from ablate.study.inputs.outside import base_of
from ablate.study.settings.bundled import CONF, names_in
from ablate.study.settings.composer import Composer
from ablate.study.settings.config import MAX_EVAL_LENGTH, Start
from ablate.study.settings.hydra_loader import FROM_START
from ablate.study.settings.parsing import changed_model, parse_section
from ablate.study.settings.studyfile import StudyFile
from ablate_base.errors import require
from ablate_base.spelling import format_bytes, format_length, parse_length

_BITS = {"fp32": 32, "bf16": 16, "fp16": 16, "int8": 8, "int4": 4}


def execute(options: Namespace) -> int:
    tokens, batch, bits = parse_length(options.tokens), options.batch, _BITS[options.dtype]
    require(tokens > 0 and batch > 0, "--tokens and --batch must be 1 or more")
    model = _model(options.model, options.words)
    facts: dict[str, Any]
    if isinstance(model, Footprint):
        shape = _foreign_shape(model)
        facts = {
            "parameters": model.parameters,
            "kv_cache_bytes": batch * model.cache_bytes(tokens, bits),
            "state_bytes": batch * model.state_bytes,
            "prefill_flops": None,
            "training_flops_per_token": None,
        }
    else:
        shape = _shape(model)
        facts = {
            "parameters": parameter_count(model),
            "kv_cache_bytes": batch * kv_cache_bytes(model, tokens, bits),
            "state_bytes": 0,
            "prefill_flops": batch * forward_flops(model, [tokens], 1),
            "training_flops_per_token": training_flops(model, [tokens]) // tokens,
        }
    if options.json:
        print_json(facts | {"tokens": tokens, "batch": batch, "dtype": options.dtype})
        return 0
    cache, state, flops = (facts[k] for k in ("kv_cache_bytes", "state_bytes", "prefill_flops"))
    rows = [
        *shape,
        ("parameters", f"{facts['parameters']:,}"),
        ("KV cache", f"{cache:,} bytes ({format_bytes(cache)})"),
        ("of which recurrent state", state and format_bytes(state)),
        ("prefill", flops and f"{flops:.3g} FLOPs"),
        ("training", flops and f"{facts['training_flops_per_token']:.3g} FLOPs a token"),
    ]
    title = f"{options.model} at {batch} x {format_length(tokens)} tokens, cache in {options.dtype}"
    print_table(title, ["", ""], [row for row in rows if row[1]])
    return 0


def _shape(model: ModelConfig) -> list[tuple[str, str]]:
    heads = f"{model.kv_heads} KV heads of {model.head_dim}"
    if model.latent_rank:
        heads = f"a latent of {model.latent_rank} + {model.rope_dim}"
    windows = model.window_pattern.count("S")
    windowed = f", {windows} with a window of {model.window}" * bool(windows)
    return [("attention", f"{model.heads} heads, {heads}"), ("layers", f"{model.layers}{windowed}")]


def _foreign_shape(model: Footprint) -> list[tuple[str, str]]:
    layers = Counter(zip(model.vectors[::2], model.vectors[1::2], strict=True))
    return [
        (
            f"{count} layers",
            f"{keys.heads} KV heads of {keys.dim} + {values.dim}"
            + f", a window of {keys.window}" * bool(keys.window),
        )
        for (keys, values), count in layers.items()
    ]


def _model(name: str, overrides: list[str]) -> ModelConfig | Footprint:
    path = Path(name).expanduser()
    is_preset = name.lower() in names_in(CONF / "model") and not path.exists()
    composer = Composer(StudyFile(groups={"model": name} if is_preset else FROM_START), overrides)
    require(
        not composer.sweep.factors,
        "inspect takes one value for a setting; for a sweep, use `ablate plan`",
    )
    changes = composer.values().get("model", {})
    if is_preset:
        return parse_section("model", changes)
    model = _stored(path if path.is_file() else locate(Start(str(path)), download=False))
    if isinstance(model, ModelConfig):
        return parse_section("model", changed_model(asdict(model), changes))
    require(
        not changes, f"model settings cannot apply to {name}, which our decoder does not express"
    )
    return model


def _stored(path: Path) -> ModelConfig | Footprint:
    """Our formulas, which give FLOPs too, stand only where they agree with transformers' model."""
    if folders.is_ours(path):
        return folders.load_architecture(path)
    if path.is_dir() and not (path / CONFIG).exists():  # An adapter leaves the cache as it is.
        return _stored(locate(base_of(Start(), path), download=False))
    config = read_config(path)
    try:
        ours = from_transformers_config(config.to_dict())
    except InexpressibleError:
        return footprint_of(config)
    if config.model_type == OWN_MODEL_TYPE:
        return ours
    theirs = footprint_of(config)
    sizes = (parameter_count(ours), kv_cache_bytes(ours, MAX_EVAL_LENGTH))
    return ours if sizes == (theirs.parameters, theirs.cache_bytes(MAX_EVAL_LENGTH, 16)) else theirs
