"""The size of any transformers model and of its cache, from a run that allocates nothing."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from ablate.model.accounting import vector_bytes
from ablate_base.errors import UsageError, first_line, require

_TRIAL_TOKENS = 3


class CachedVectors(NamedTuple):
    """The keys, or the values, that one layer keeps of a token."""

    heads: int
    dim: int
    window: int | None


@dataclass(frozen=True)
class Footprint:
    parameters: int
    vectors: tuple[CachedVectors, ...]
    state_bytes: int
    """Recurrent and convolution state, which does not grow. It is sized for a 16-bit model."""

    def cache_bytes(self, tokens: int, bits: int) -> int:
        return self.state_bytes + sum(
            min(each.window or tokens, tokens) * each.heads * vector_bytes(each.dim, bits)
            for each in self.vectors
        )


def footprint_of(config: Any) -> Footprint:
    try:
        model = _built(config)
        # Images would only add tokens, and their towers need real values to run.
        text = config.get_text_config()
        try:
            layers = _cache_layers(model)
        except Exception:
            layers = _cache_layers(_built(text))
    except Exception as error:  # Each model class fails in its own way.
        raise UsageError(
            f"transformers cannot run a {config.model_type} model without its weights "
            f"({first_line(error)}), so its cache cannot be sized"
        ) from error
    vectors = tuple(each for layer in layers for each in _vectors(layer))
    return Footprint(model.num_parameters(), vectors, sum(map(_state_bytes, layers)))


def _built(config: Any) -> Any:
    import torch
    from transformers import AutoModelForCausalLM

    with torch.device("meta"):
        model = AutoModelForCausalLM.from_config(
            config, dtype=torch.bfloat16, attn_implementation="eager", trust_remote_code=False
        )
    model.set_experts_implementation("batched_mm")  # The others route by the tokens' values.
    return model.eval()


def _cache_layers(model: Any) -> list[Any]:
    import torch

    tokens = torch.zeros(1, _TRIAL_TOKENS, dtype=torch.long, device="meta")
    with torch.no_grad():
        return model(tokens, use_cache=True).cache.layers


def _vectors(layer: Any) -> Iterator[CachedVectors]:
    import torch

    for name, held in vars(layer).items():
        if isinstance(held, torch.Tensor) and held.ndim > 1:
            require(
                name in ("keys", "values") and held.ndim == 4 and held.shape[2] == _TRIAL_TOKENS,
                f"this model's cache ({type(layer).__name__}) holds more than keys, values and a "
                "recurrent state, so it cannot be sized",
            )
            window = getattr(layer, "sliding_window", None)
            yield CachedVectors(held.shape[1], held.shape[3], window)


def _state_bytes(layer: Any) -> int:
    groups = (getattr(layer, name, {}) for name in ("conv_states", "recurrent_states"))
    return sum(state.nbytes for group in groups for state in group.values() if state is not None)
