"""A transformers folder, as transformers reads it. Imports without torch."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from ablate.model.families import OWN_MODEL_TYPE
from ablate_base.errors import UsageError, first_line

if TYPE_CHECKING:
    import torch

CONFIG = "config.json"
GENERATION_CONFIG = "generation_config.json"
ADAPTER_CONFIG = "adapter_config.json"
ADAPTER_WEIGHTS = "adapter_model.safetensors"


def read_config(path: Path, trust_code: bool = False) -> Any:
    """Of a folder, or of a config file."""
    from transformers import AutoConfig, PreTrainedConfig

    try:
        if PreTrainedConfig.get_config_dict(path)[0].get("model_type") == OWN_MODEL_TYPE:
            from ablate.model.own_class import LongablateConfig

            return LongablateConfig.from_pretrained(path)
        return AutoConfig.from_pretrained(path, trust_remote_code=trust_code)
    except Exception as error:  # Each config class validates in its own way.
        raise UsageError(
            f"transformers cannot read the config of {path} ({first_line(error)}); a model with "
            "its own code can be scored with start.trust_code=true"
        ) from error


def end_tokens(folder: Path, config: Any) -> tuple[int, ...]:
    """Where `generate` would stop."""
    from transformers import GenerationConfig

    try:
        if (folder / GENERATION_CONFIG).exists():
            ends = GenerationConfig.from_pretrained(folder).eos_token_id
        else:
            ends = GenerationConfig.from_model_config(config).eos_token_id
    except (OSError, ValueError) as error:
        raise UsageError(
            f"transformers cannot read the generation config of {folder} ({first_line(error)}); "
            "mend it"
        ) from error
    return (ends,) if isinstance(ends, int) else tuple(sorted(ends or ()))


def load_model(
    name: str | Path,
    dtype: "torch.dtype",
    revision: str | None = None,
    trust_code: bool = False,
    adapter: Path | None = None,
) -> Any:
    """On the CPU, where its weights may still be maps of the files."""
    from transformers import AutoModelForCausalLM

    try:
        model, report = AutoModelForCausalLM.from_pretrained(
            name,
            revision=revision,
            dtype=dtype,
            trust_remote_code=trust_code,
            use_safetensors=None if trust_code else True,
            output_loading_info=True,
        )
        missing = sorted(report["missing_keys"])
        if adapter:
            missing += sorted(model.load_adapter(str(adapter)).missing_keys)
    except (OSError, RuntimeError, ValueError) as error:
        problem = f"transformers cannot load {adapter or name} ({first_line(error)})"
    else:
        if not missing:  # transformers would fill them at random.
            return model.eval()
        problem = f"{adapter or name} lacks the weight {missing[0]}"
    if adapter or Path(name, ADAPTER_CONFIG).exists():
        raise UsageError(f"{problem}; merge the adapter with peft's merge_and_unload")
    raise UsageError(f"{problem}; is it a whole causal LM?")
