"""What today's code makes of a tiny model, in fp32 on the CPU."""

import json
import tempfile
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from ablate.data.config import Ingredient
from ablate.data.mixture import Mixture
from ablate.data.store import TokenStore
from ablate.data.validation import validation_pieces
from ablate.infer.engine import Engine
from ablate.infer.quantise import Codec
from ablate.model.config import ModelConfig
from ablate.model.conversion import converted_weights
from ablate.model.initialisation import build_model, initial_weights
from ablate.study.identity.problems import Answering, Converting, Learning, Witness
from ablate.study.store.keys import key_of
from ablate.train.config import Runtime
from ablate.train.loop import Metrics, train
from ablate.train.trainer import Trainer

_CPU = torch.device("cpu")
_RUNTIME = Runtime(device="cpu", peak_tflops=1)


@contextmanager
def _plain_torch() -> Iterator[None]:
    """Whatever modes the caller has set. On a busy node, one thread is also by far the fastest."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with torch.inference_mode(False), torch.autocast("cpu", enabled=False):
            yield
    finally:
        torch.set_num_threads(threads)


@_plain_torch()
def learning(problem: Learning) -> Witness:
    model, settings = problem.model, problem.settings
    long_run = replace(settings, tokens=1000 * settings.batch_tokens, warmup_steps=100)
    witness: Witness = {
        "the schedule": [100 * long_run.learning_rate(n) for n in range(0, 1000, 37)]
    }
    if problem.is_fresh:
        fresh = build_model(model, initial_weights("witness", 0.5))
        witness["the initial values"] = _summary(fresh.parameters())

    def new_trainer() -> Trainer:
        # With larger weights, steps would magnify rounding to more than the tolerance.
        return Trainer(
            model, partial(_weights, scale=0.15), settings, _RUNTIME, _CPU, torch.float32
        )

    def note_gradients(*_: object) -> None:
        """As the optimiser gets them. Adam's steps would hide their scale, and so any clipping."""
        gradients = (weight.grad for weight in trainer.model.parameters())
        sizes.append(_summary(100 * each for each in gradients if each is not None)[0])

    steps: list[Metrics] = []
    sizes: list[float] = []
    with _store() as (store, scratch), torch.random.fork_rng([]):
        torch.default_generator.manual_seed(0)  # For a user's dropout.
        mixture = Mixture(settings.mixture, {"a": store}, 32, settings.document_masking, "witness")
        batch = mixture.batch(range(40))
        trainer = new_trainer()
        trainer.optimizer.register_step_pre_hook(note_gradients)
        train(trainer, mixture, settings.steps, scratch, steps.append)
        logits = _logits(model)
    first, *later = ([step["loss"], step["grad_norm"]] for step in steps)
    return witness | {
        "the batches": key_of(
            batch.tokens.tolist(), batch.targets.tolist(), batch.positions.tolist()
        ),
        "the model": [*first, *logits],
        "the optimiser": [*sizes, *(loss for loss, _ in later), *_updates(new_trainer())],
    }


def _logits(model: ModelConfig) -> list[float]:
    """Also of one layer with activations as large as a trained model's, which clamps act on."""
    shallow = replace(model, layers=1, windowed_layers=None, local_rope=None)
    tokens = torch.arange(64)
    usual = build_model(model, _weights)(tokens)
    large = build_model(shallow, partial(_weights, scale=4))(tokens) / 300  # Its rounding is too.
    return [value for part in (*usual.split(16), large) for value in _summary([part])]


def _updates(trainer: Trainer) -> list[float]:
    """For gradients of every size, since real ones would hide a change to Adam's epsilon."""
    parameters = dict(trainer.model.named_parameters())
    before = {name: weight.detach().clone() for name, weight in parameters.items()}
    for step in range(2):
        for name, weight in parameters.items():
            sizes = 10 ** (5 * _uniform(name, weight.shape) - 5)
            weight.grad = sizes * _uniform(f"{name} {step}", weight.shape)
        trainer.optimizer.step()
    changes = [100 * (weight.detach() - before[name]) for name, weight in parameters.items()]
    return _summary(changes) + _summary(change for change in changes if change.ndim == 1)


@_plain_torch()
def converting(problem: Converting) -> Witness:
    before = replace(problem.model, kv_heads=4, mlp_width=32)
    fresh = initial_weights("witness", 0.5)
    weights = converted_weights(_weights, before, problem.model, problem.method, fresh)
    return {"the conversion": _summary(build_model(problem.model, weights).parameters())}


@_plain_torch()
def answering(problem: Answering) -> Witness:
    engine = Engine(build_model(problem.model, _weights), _CPU, torch.float32, chunk_tokens=16)
    with _store() as (store, _):
        pieces = validation_pieces([Ingredient("a")], {"a": store}, 24, 100)
        prompts = [tokens.tolist() for tokens, _ in pieces]
    questions = [[*prompts[0], token] for token in (1, 2)]
    answers = sorted(engine.complete(questions, [[3, 4]] * 2, 6, lambda tokens: tokens[-1] < 8))
    losses = engine.token_losses(prompts)
    witness: Witness = {
        "the validation text": key_of(prompts),
        "the model": [*(float(each.mean()) for each in losses), *_logits(problem.model)],
        "the engine": [log_likelihood for _, _, log_likelihood, _ in answers],
        "decoding": key_of([tokens for _, tokens, _, _ in answers]),
    }
    if problem.cache_bits < 16:  # Apart, since rounding would magnify the last bit of a product.
        codec, keys = Codec(problem.cache_bits), _uniform("keys", (16, 2, 64))
        [restored] = codec.decode(codec.encode((keys,)), torch.float32)
        witness["the cache's rounding"] = _summary([100 * (restored - keys)])
    return witness


def _uniform(name: str, shape: Sequence[int]) -> Tensor:
    """From -1 to 1, by the raw bit stream, which NumPy keeps fixed."""
    bits = np.random.PCG64(zlib.crc32(name.encode())).random_raw(int(np.prod(shape)))
    return torch.from_numpy(bits / 2**63 - 1).float().reshape(tuple(shape))


def _weights(name: str, shape: Sequence[int], rows: range, scale: float = 0.3) -> Tensor:
    """Far larger than initial values, so that every nonlinearity acts."""
    return (scale * _uniform(name, shape) + (len(shape) == 1))[rows.start : rows.stop]


def _summary(tensors: Iterable[Tensor]) -> list[float]:
    """Their size, and a projection that any change of order or sign moves."""
    values = torch.cat([tensor.detach().flatten() for tensor in tensors]).double()
    projection = values @ _uniform("projection", values.shape).double() / len(values) ** 0.5
    return [values.square().mean().sqrt().item(), projection.item()]


@contextmanager
def _store() -> Iterator[tuple[TokenStore, Path]]:
    """Written here in format 1, so that a change to tokenising is no change to training."""
    offsets = np.cumsum([0, *(5 + 13 * n % 70 for n in range(16))])
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (np.random.PCG64(0).random_raw(offsets[-1]) % 64).astype("<u2").tofile(
            folder / "tokens.bin"
        )
        (np.arange(offsets[-1]) % 9 > 0).tofile(folder / "loss_mask.bin")
        np.save(folder / "offsets.npy", offsets)
        np.save(folder / "held_out.npy", np.arange(16) % 4 == 3)
        record = {"format": 1, "dtype": "<u2", "has_loss_mask": True, "digest": ""}
        (folder / "store.json").write_text(json.dumps(record))
        yield TokenStore(folder), folder
