"""Our decoder as a transformers causal LM, for architectures that no stock class expresses.

Importing this module registers it with the Auto classes.
"""

from itertools import count
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from transformers import (
    AutoConfig,
    AutoModelForCausalLM,
    DynamicCache,
    GenerationMixin,
    PreTrainedConfig,
    PreTrainedModel,
)
from transformers.modeling_outputs import CausalLMOutputWithPast

from ablate.model.attention.contract import Spans
from ablate.model.attention.select import select_kernel
from ablate.model.config import ModelConfig
from ablate.model.decoder import Decoder
from ablate.model.families import OWN_MODEL_TYPE


class LongablateConfig(PreTrainedConfig):
    model_type = OWN_MODEL_TYPE

    def __init__(self, architecture: dict[str, Any] | None = None, **options: Any) -> None:
        self.architecture = architecture or {}
        model = ModelConfig.from_dict(self.architecture)
        self.vocab_size, self.hidden_size = model.vocab_size, model.width
        self.num_hidden_layers, self.use_cache = model.layers, True
        super().__init__(**options)


class LongablateForCausalLM(PreTrainedModel, GenerationMixin):
    config_class = LongablateConfig
    base_model_prefix = "decoder"

    def __init__(self, config: LongablateConfig) -> None:
        super().__init__(config)
        self.decoder = Decoder(ModelConfig.from_dict(config.architecture))
        self.post_init()

    def get_input_embeddings(self) -> torch.nn.Module:
        return self.decoder.embedding

    def forward(
        self,
        input_ids: Tensor,
        attention_mask: Tensor | None = None,
        position_ids: Tensor | None = None,
        cache: Any = None,
        labels: Tensor | None = None,
        use_cache: bool | None = None,
        logits_to_keep: int = 0,
        return_dict: bool = True,
    ) -> CausalLMOutputWithPast:
        """Padding is dropped and the rows are packed, which is what our kernels take."""
        rows, new = input_ids.shape
        cache = DynamicCache() if use_cache and cache is None else cache
        total = new + (cache.get_seq_length() if cache is not None else 0)
        is_key = (
            input_ids.new_ones(rows, total).bool()
            if attention_mask is None
            else attention_mask.bool()
        )
        is_query = is_key[:, -new:]
        is_key = is_key & is_query.any(1, keepdim=True)
        positions = (
            (is_key.cumsum(1) - 1)[:, -new:]
            if position_ids is None
            else position_ids.expand(rows, new)
        )
        if (positions.diff() != 1)[is_query[:, 1:] & is_query[:, :-1]].any():
            raise ValueError("position_ids must rise by one; give each document a row of its own")
        lengths = (tuple(filter(None, mask.sum(1).tolist())) for mask in (is_query, is_key))
        spans, layers = Spans(*lengths, input_ids.device), count()  # type: ignore[call-arg, arg-type]

        def padded(packed: Tensor) -> Tensor:
            return packed.new_zeros(rows, new, *packed.shape[1:]).index_put((is_query,), packed)

        def attend(query: Tensor, key: Tensor, value: Tensor, window: int | None) -> Tensor:
            if cache is not None:
                stored = cache.update(
                    padded(key).transpose(1, 2), padded(value).transpose(1, 2), next(layers)
                )
                key, value = (tensor.transpose(1, 2)[is_key] for tensor in stored)
            kernel = select_kernel("auto", query.device, query.dtype, query.shape[-1])
            return kernel.attend(query, key, value, spans, window)

        def readout(hidden: Tensor, weight: Tensor) -> Tensor:
            return F.linear(padded(hidden)[:, -logits_to_keep:], weight)

        logits = self.decoder(input_ids[is_query], positions[is_query], attend, readout)
        loss = (
            None
            if labels is None
            else F.cross_entropy(logits[:, :-1].flatten(0, 1).float(), labels[:, 1:].flatten())
        )
        return CausalLMOutputWithPast(loss=loss, logits=logits, cache=cache)


AutoConfig.register(OWN_MODEL_TYPE, LongablateConfig, exist_ok=True)
AutoModelForCausalLM.register(LongablateConfig, LongablateForCausalLM, exist_ok=True)
