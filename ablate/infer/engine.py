"""Generations and log-likelihoods from one prefill of each context."""

import gc
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import chain, product

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ablate.infer.batching import GPU_CHUNK_TOKENS, GPU_UNSPLIT_TOKENS, Batcher, Need, pass_bytes
from ablate.infer.caches.select import select_cache
from ablate.infer.decode import DecodeBatch, generate
from ablate.infer.prefill import Context, Extension, Prefiller
from ablate.infer.quantise import Codec
from ablate.infer.sharing import group_by_prefix
from ablate.model.attention.select import select_kernel
from ablate.model.compiling import compiled_half
from ablate.model.decoder import Decoder
from ablate.model.readout import target_log_probs
from ablate_base.errors import require

Tokens = Sequence[int]
Completion = tuple[int, list[int], float, bool]
"""The prompt's index, its generation, the gold's log-likelihood, and whether the gold is greedy."""

_CPU_CHUNK_TOKENS, _CPU_BATCH_BYTES = 4096, 5 << 29
_USABLE_SHARE = 0.92


def require_known_tokens(sequences: Sequence[Tokens], vocab_size: int) -> None:
    """A tokenizer may have more tokens than its model, which is harmless until one is used."""
    highest = max((np.max(tokens) for tokens in sequences if len(tokens)), default=0)
    require(
        highest < vocab_size,
        f"the text has the token {highest}, but the model knows only {vocab_size}; use the "
        "model's own tokenizer",
    )


class Engine:
    name = "longablate"

    def __init__(
        self,
        model: Decoder,
        device: torch.device,
        dtype: torch.dtype,
        kernel: str = "auto",
        cache_bits: int | None = None,
        chunk_tokens: int | None = None,
        batch_bytes: int | None = None,
        compile: bool = False,
    ) -> None:
        self.model = model.to(device, dtype).requires_grad_(False)
        # With all five arguments, as training calls it, so that the cache spares a second trial.
        self.kernel = select_kernel(kernel, device, dtype, model.config.key_dim, False)
        self._codec, self._batch_bytes = Codec(cache_bits), batch_bytes
        self._device = device
        chunk, unsplit = chunk_tokens or _CPU_CHUNK_TOKENS, 0
        if device.type == "cuda":
            # cuDNN plans anew for each key length, and so for each token of the padded cache.
            torch.backends.cuda.enable_cudnn_sdp(False)
            if not chunk_tokens:
                chunk, unsplit = GPU_CHUNK_TOKENS, GPU_UNSPLIT_TOKENS
            if compile:
                for block, name in product(model.blocks, ("queries_and_memory", "after_attention")):
                    setattr(block, name, partial(compiled_half(name, True), block))
            gc.collect()  # What a training stage left would count as used.
        self._prefiller = Prefiller(self.model, self.kernel.attend, chunk, self._codec, unsplit)
        self._cache = select_cache(model.config, self._codec, device, dtype)
        bits = cache_bits or 8 * dtype.itemsize
        self._batcher = Batcher(model.config, bits, self._cache.reads_in_place)

    @torch.inference_mode()
    def complete(
        self,
        prompts: Sequence[Tokens],
        golds: Sequence[Tokens],
        new_tokens: int,
        is_finished: Callable[[list[int]], bool] = lambda _: False,
    ) -> Iterator[Completion]:
        """Yield each prompt's results when they are ready, in any order. A gold may be empty."""
        require_known_tokens([*prompts, *golds], self.model.config.vocab_size)
        groups = group_by_prefix(prompts)
        group_of = {member: i for i, group in enumerate(groups) for member in group.members}
        needs = [
            Need(i, group, groups[group].shared, len(prompts[i]), max(new_tokens, len(golds[i])))
            for i, group in group_of.items()
        ]
        prefixes: dict[int, Context] = {}
        for batch in self._batcher.batches(needs, self._room(max(map(len, prompts), default=0))):
            needed = dict.fromkeys(group_of[index] for index in batch)
            prefixes = {i: prefixes[i] for i in needed if i in prefixes}
            missing = [i for i in needed if i not in prefixes]
            fresh = [prompts[groups[i].members[0]][: groups[i].shared] for i in missing]
            prefixes.update(zip(missing, self._start(fresh)[0], strict=True))
            starts = [prefixes[group_of[index]] for index in batch]
            yield from self._complete_batch(batch, starts, prompts, golds, new_tokens, is_finished)
            del starts  # The next prefixes need this room.

    def _room(self, longest: int) -> int:
        """Bytes for a batch's caches. Other models, such as a judge, may have come or gone."""
        if self._batch_bytes or self._device.type != "cuda":
            return self._batch_bytes or _CPU_BATCH_BYTES
        torch.cuda.empty_cache()
        free = torch.cuda.mem_get_info(self._device)[0]
        return int(_USABLE_SHARE * free) - pass_bytes(self.model.config, longest)

    def _complete_batch(
        self,
        batch: list[int],
        starts: list[Context],
        prompts: Sequence[Tokens],
        golds: Sequence[Tokens],
        new_tokens: int,
        is_finished: Callable[[list[int]], bool],
    ) -> Iterator[Completion]:
        contexts, states = self._prefiller.extend(
            [Extension(s, prompts[i][s.length :], 1) for i, s in zip(batch, starts, strict=True)]
        )
        if not states.isfinite().all():
            raise FloatingPointError("the model's outputs are not finite, so it cannot be scored")
        scores = self._score_golds(contexts, states, [golds[index] for index in batch])
        if not new_tokens:
            yield from ((index, [], *scores[row]) for row, index in enumerate(batch))
            return
        start = partial(DecodeBatch, self.model, contexts, new_tokens - 1, self._codec, self._cache)
        for row, tokens in generate(self.model, start, states, new_tokens, is_finished):
            yield batch[row], tokens, *scores[row]

    @torch.inference_mode()
    def token_losses(self, sequences: Sequence[Tokens]) -> list[NDArray[np.float32]]:
        """For each sequence, the loss in nats of every token after the first."""
        require_known_tokens(sequences, self.model.config.vocab_size)
        losses = []
        rows = max(1, self._prefiller.chunk_tokens // max(map(len, sequences), default=1))
        for first in range(0, len(sequences), rows):
            batch = sequences[first : first + rows]
            states = self._start([tokens[:-1] for tokens in batch], with_states=True)[1]
            targets = [tokens[1:] for tokens in batch]
            losses += [-log_probs.numpy() for log_probs, _ in self._read(states, targets)]
        return losses

    def _start(
        self, sequences: Sequence[Tokens], with_states: bool = False
    ) -> tuple[list[Context], Tensor]:
        empty = Context.empty(self.model)
        return self._prefiller.extend(
            [Extension(empty, tokens, len(tokens) * with_states) for tokens in sequences]
        )

    def _score_golds(
        self, contexts: list[Context], states: Tensor, golds: list[Tokens]
    ) -> list[tuple[float, bool]]:
        fed = [gold[:-1] for gold in golds]
        extensions = [Extension(c, t, len(t)) for c, t in zip(contexts, fed, strict=True)]
        later = self._prefiller.extend(extensions)[1].split([len(tokens) for tokens in fed])
        first = [state[None][: len(gold)] for state, gold in zip(states, golds, strict=True)]
        predicting = torch.cat(list(chain(*zip(first, later, strict=True))))
        return [
            (log_probs.sum().item(), bool(is_greedy.all()))
            for log_probs, is_greedy in self._read(predicting, golds)
        ]

    def _read(self, states: Tensor, targets: Sequence[Tokens]) -> Iterator[tuple[Tensor, Tensor]]:
        flat = torch.cat([torch.tensor(tokens, dtype=torch.long) for tokens in targets])
        results = target_log_probs(states, self.model.output_weight, flat.to(states.device))
        sizes = [len(tokens) for tokens in targets]
        log_probs, is_greedy = (result.cpu().split(sizes) for result in results)
        return zip(log_probs, is_greedy, strict=True)
