"""Answer 64K prompts, against transformers' `generate` on the same weights."""

import time
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from ablate.infer.engine import Engine
from ablate.model.initialisation import build_model
from ablate.model.weights import to_transformers
from benchmarks.gpu.models import MODELS, clear_gpu, peak_gigabytes, random_weights
from benchmarks.measure import Options, Row, ratio_row, timed

_PROMPT_TOKENS, _QUESTION_TOKENS, _NEW_TOKENS = 65_400, 30, 50

Tick = Callable[..., bool]


def answering(name: str, contexts: int, questions: int, options: Options) -> Row:
    """Seconds for an item. The peer shares no context, so it is timed on one item."""
    clear_gpu()
    config, random = MODELS[name], np.random.default_rng(0)
    model = build_model(config, lambda *which: random_weights(*which).to(options.dtype))
    prompts = [
        [*context, *random.integers(config.vocab_size, size=_QUESTION_TOKENS).tolist()]
        for context in random.integers(config.vocab_size, size=(contexts, _PROMPT_TOKENS)).tolist()
        for _ in range(questions)
    ]
    engine = Engine(model, options.device, options.dtype, options.kernel, compile=options.compile)

    def ours(tick: Tick, count: int) -> list[int]:
        return sorted(engine.complete(prompts[:count], [[]] * count, _NEW_TOKENS, tick))[0][1]

    ours(lambda _: False, min(2, len(prompts)))
    seconds, step, tokens = _measure(lambda tick: ours(tick, len(prompts)), len(prompts))
    peak = peak_gigabytes()
    clear_gpu()
    peer_model = to_transformers(model).to(options.device)

    def peer(tick: Tick) -> list[int]:
        """cuDNN is the fastest for the prompt, and would plan anew for each later token."""
        torch.backends.cuda.enable_cudnn_sdp(True)

        def after_token(*_: Any, **__: Any) -> bool:
            torch.backends.cuda.enable_cudnn_sdp(False)
            return tick()

        inputs = torch.tensor(prompts[:1], device=options.device)
        lengths = {"max_new_tokens": _NEW_TOKENS, "min_new_tokens": _NEW_TOKENS}
        return peer_model.generate(
            inputs, do_sample=False, stopping_criteria=[after_token], pad_token_id=0, **lengths
        )[0, -_NEW_TOKENS:].tolist()

    peer(lambda: False)
    peer_seconds, peer_step, peer_tokens = _measure(peer, 1)
    return ratio_row(seconds / len(prompts), peer_seconds, "s an item") | {
        "items": len(prompts),
        "step_ms": 1000 * step,
        "peer_step_ms": 1000 * peer_step,
        "peak_gb": peak,
        "peer_peak_gb": peak_gigabytes(),
        # Random weights make many near ties, so later tokens part ways in bf16.
        "same_first_token": tokens[0] == peer_tokens[0],
    }


def _measure(generate: Callable[[Tick], list[int]], rows: int) -> tuple[float, float, list[int]]:
    """The whole time, a decoding step's, and the first row's tokens."""
    times: list[float] = []

    def tick(*_: Any) -> bool:
        torch.cuda.synchronize()
        times.append(time.perf_counter())
        return False

    seconds, tokens = timed(lambda: generate(tick))
    return seconds, float(np.median(np.diff(times[::rows]))), tokens
