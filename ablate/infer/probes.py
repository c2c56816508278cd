"""Where each head looks. Only a few queries are expanded, so there is no T x T matrix."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ablate.infer.engine import Engine, Tokens
from ablate.model.attention.contract import Spans

MEASURES = ("sink_mass", "local_mass", "entropy", "needle_mass")
_QUERIES = 16
_NEAR_TOKENS = 100


def find_span(prompt: Tokens, spellings: Sequence[Tokens]) -> range | None:
    """Where the first of these token sequences that the prompt holds lies."""
    for tokens in spellings:
        if 0 < len(tokens) <= len(prompt):
            windows = np.lib.stride_tricks.sliding_window_view(np.asarray(prompt), len(tokens))
            if len(starts := np.flatnonzero((windows == tokens).all(1))):
                return range(starts[0], starts[0] + len(tokens))
    return None


@torch.inference_mode()
def attention_profile(
    engine: Engine, prompts: Sequence[Tokens], needles: Sequence[range | None]
) -> list[dict[str, Any]]:
    """One row for each layer and head, with each measure's mean over the prompts."""
    each = [_measure_prompt(engine, *pair) for pair in zip(prompts, needles, strict=True)]
    means = torch.stack(each).nanmean(0).tolist()
    return [
        {"layer": layer, "head": head, "is_windowed": spec.window is not None}
        | {name: None if np.isnan(v) else v for name, v in zip(MEASURES, values, strict=True)}
        for layer, spec in enumerate(engine.model.config.layer_specs)
        for head, values in enumerate(means[layer])
    ]


def _measure_prompt(engine: Engine, prompt: Tokens, needle: range | None) -> Tensor:
    device, layers = engine.model.output_weight.device, []
    spans = Spans.of((len(prompt),), device)
    rows = torch.linspace(len(prompt) // 2, len(prompt) - 1, _QUERIES).long().to(device)

    def attend(query: Tensor, key: Tensor, value: Tensor, window: int | None) -> Tensor:
        layers.append(_measure_layer(query[rows], key, rows, window, needle))
        return engine.kernel.attend(query, key, value, spans, window)

    tokens = torch.tensor(prompt, dtype=torch.long, device=device)
    engine.model(tokens, torch.arange(len(prompt), device=device), attend, lambda hidden, _: hidden)
    return torch.stack(layers)


def _measure_layer(
    queries: Tensor, keys: Tensor, rows: Tensor, window: int | None, needle: range | None
) -> Tensor:
    """(heads, MEASURES). The sink is the first tokens that a query can see, as in OlmPool."""
    grouped = queries.float().unflatten(1, (keys.shape[1], -1))
    scores = torch.einsum("qkgd,tkd->kgqt", grouped, keys.float()).flatten(0, 1)
    distance = rows[:, None] - torch.arange(len(keys), device=keys.device)
    reach = (rows[:, None] + 1).clamp(max=window or len(keys))
    is_hidden = (distance < 0) | (distance >= reach)
    weights = (scores * keys.shape[2] ** -0.5).masked_fill(is_hidden, -torch.inf).softmax(-1)
    near = min(_NEAR_TOKENS, max(1, len(keys) // 32))
    sink = (weights * (distance >= reach - near)).sum(-1).mean(-1)
    local = (weights * (distance < near)).sum(-1).mean(-1)
    entropy = torch.special.entr(weights).sum(-1).mean(-1)
    on_needle = weights[:, -1, needle.start : needle.stop].sum(-1) if needle else sink * torch.nan
    return torch.stack([sink, local, entropy, on_needle], -1).cpu()
