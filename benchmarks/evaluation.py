"""Generation and gold log-likelihood against lm-eval's `hf` back end, through one interface."""

import copy
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from lm_eval.api.instance import Instance
from lm_eval.models.huggingface import HFLM
from transformers import AutoModelForCausalLM

from ablate.data.tokenizer import Tokenizer
from ablate.infer.engine import Engine
from ablate.model.initialisation import build_model, initial_weights
from ablate.model.weights import from_transformers, to_transformers
from benchmarks.measure import Options, Row, race, ratio_row
from benchmarks.training import SMALL
from evals.catalog import resolve_tasks
from evals.items import Item
from evals.kinds import kind_of
from evals.kinds.base import Order
from evals.prompts import Prompter
from evals.task import Task

MODEL = "HuggingFaceTB/SmolLM2-135M"
_DECODED_TOKENS = 50


class Pair(NamedTuple):
    engine: Engine
    peer: Any
    tokenizer: Tokenizer


def _pair(model: Any, tokenizer: Tokenizer, length: int, options: Options, batch: int) -> Pair:
    model = model.to(options.device)
    peer = HFLM(model, tokenizer=tokenizer.backend, max_length=length, batch_size=batch)
    return Pair(Engine(from_transformers(model), options.device, options.dtype), peer, tokenizer)


def _smol_pair(options: Options, batch: int) -> Pair:
    model = AutoModelForCausalLM.from_pretrained(MODEL, dtype=options.dtype)
    return _pair(model, Tokenizer.load(MODEL), 4096, options, batch)


def _items(
    tokenizer: Tokenizer, length: int, contexts: int, questions: int
) -> tuple[Task, list[tuple[Item, str]]]:
    name = "synthetic_json_kv" if questions > 1 else "synthetic_multikey"
    [task] = resolve_tasks([name], {name: {"new_tokens": 20}}, samples=6 * contexts)
    by_context: dict[str, list[tuple[Item, str]]] = {}
    for item, text in kind_of(task).build(Order(Prompter(task, tokenizer, length), Path())):
        # Without the room that a long answer gets, so that both sides decode as many tokens.
        by_context.setdefault(item.cluster, []).append((replace(item, new_tokens=None), text))
    return task, [
        each for group in list(by_context.values())[:contexts] for each in group[:questions]
    ]


def _requests(kind: str, arguments: list[tuple[Any, ...]]) -> list[Instance]:
    return [Instance(kind, {}, each, 0) for each in arguments]


def peer_outputs(
    peer: Any, task: Task, prompts_and_golds: list[tuple[str, str]]
) -> tuple[list[str], list[float]]:
    rule = {"until": list(task.stop), "max_gen_toks": task.new_tokens}
    texts = peer.generate_until(
        _requests("generate_until", [(text, rule) for text, _ in prompts_and_golds]), True
    )
    return texts, [
        value
        for value, _ in peer.loglikelihood(_requests("loglikelihood", prompts_and_golds), True)
    ]


def _score(pair: Pair, length: int, contexts: int, questions: int, options: Options) -> Row:
    task, items = _items(pair.tokenizer, length, contexts, questions)
    assert len(items) == contexts * questions

    def ours() -> tuple[list[str], list[float]]:
        outputs = dict(
            kind_of(task).ask(pair.engine, pair.tokenizer, task, [item for item, _ in items])
        )
        return tuple(
            [outputs[i][name] for i in range(len(items))] for name in ("text", "log_likelihood")
        )

    def peer() -> tuple[list[str], list[float]]:
        return peer_outputs(
            pair.peer, task, [(text, pair.tokenizer.decode(item.gold)) for item, text in items]
        )

    return race(ours, peer, _same_scores, options) | {"items": len(items)}


def _same_scores(ours: Any, peer: Any) -> Row:
    """bf16 can tip a near tie, and lm-eval sums in bf16. Tests compare in fp32."""
    np.testing.assert_allclose(ours[1], peer[1], atol=0.5, rtol=0.03)
    return {
        "same_generations": float(np.mean([a == b for a, b in zip(ours[0], peer[0], strict=True)]))
    }


def _peer_batch(options: Options) -> int:
    """On a CPU one 4K row already fills the cores."""
    return 4 if options.device.type == "cuda" else 1


def smol_items(contexts: int, questions: int, options: Options) -> Row:
    return _score(_smol_pair(options, _peer_batch(options)), 4096, contexts, questions, options)


def windowed_items(options: Options) -> Row:
    tokenizer = Tokenizer.of_bytes()
    decoder = build_model(replace(SMALL, window_ratio=0.75), initial_weights("0"))
    model = to_transformers(decoder.to(options.dtype))
    return _score(_pair(model, tokenizer, 32_768, options, 1), 32_768, 1, 1, options)


def decoding(options: Options) -> Row:
    """Each side's clock runs from its first new token to its last, so prefill is left out."""
    pair = _smol_pair(options, 4)
    context = _items(pair.tokenizer, 4096, 1, 1)[1][0][0].prompt[-4000:]
    prompts = [[*context, last] for last in range(100, 104)]
    with torch.no_grad():  # One prefill serves all four. Each decodes from its own cache.
        cache = pair.peer.model(
            torch.tensor([context], device=options.device), logits_to_keep=1
        ).cache
    cache.batch_repeat_interleave(4)
    times: list[float] = []

    def tick(*_: Any, **__: Any) -> Any:
        times.append(time.perf_counter())
        return False

    def ours() -> list[list[int]]:
        return [
            tokens
            for _, tokens, *_ in sorted(
                pair.engine.complete(prompts, [[]] * 4, _DECODED_TOKENS + 1, tick)
            )
        ]

    def peer() -> list[list[int]]:
        lengths = {"max_new_tokens": _DECODED_TOKENS, "min_new_tokens": _DECODED_TOKENS}
        inputs = torch.tensor(prompts, device=options.device)
        return pair.peer.model.generate(
            inputs,
            attention_mask=torch.ones_like(inputs),
            cache=copy.deepcopy(cache),
            do_sample=False,
            stopping_criteria=[tick],
            pad_token_id=0,
            **lengths,
        )[:, -_DECODED_TOKENS:].tolist()

    def step_seconds(generate: Callable[[], list[list[int]]]) -> tuple[float, list[int]]:
        times.clear()
        first_tokens = [tokens[0] for tokens in generate()]
        return (times[-1] - times[0]) / (_DECODED_TOKENS - 1), first_tokens

    rounds = [(step_seconds(ours), step_seconds(peer)) for _ in range(options.repeats + 1)]
    assert rounds[0][0][1] == rounds[0][1][1], "the first tokens differ"
    our_step, peer_step = np.median([(a[0], b[0]) for a, b in rounds[1:]], axis=0)
    return ratio_row(our_step, peer_step, "s a step") | {"tokens_per_second": 4 / our_step}
