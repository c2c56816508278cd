import copy
import threading
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from ablate.data.config import Ingredient
from ablate.data.mixture import IGNORED, Mixture
from ablate.model.config import ModelConfig
from ablate.model.initialisation import initial_weights
from ablate.model.weights import from_transformers, to_transformers
from ablate.train import optimise
from ablate.train.checkpoints import load_newest_checkpoint, saved_checkpoints
from ablate.train.config import Runtime, StageConfig
from ablate.train.loop import train
from ablate.train.loss import chunked_cross_entropy
from ablate.train.trainer import Trainer
from tests.reference import initial_model, store_of

CPU = torch.device("cpu")
MODEL = ModelConfig(layers=2, kv_heads=2, window_ratio=0.5, window=8, qk_norm="headwise")
STAGE = StageConfig(
    length=32, batch_tokens=128, tokens=768, lr=1e-2, warmup_steps=2, document_masking=True
)


@pytest.fixture(scope="module")
def mixture(tmp_path_factory):
    texts = [f"{n} times {n} is {n * n}; " * (1 + n % 3) for n in range(50)]
    spans = [[[0, 1 + n % len(text)]] for n, text in enumerate(texts)]
    store = store_of(tmp_path_factory.mktemp("data") / "store", texts, spans)
    return Mixture([Ingredient("a")], {"a": store}, 32, True, "0")


def trainer_for(stage=STAGE, dtype=torch.float32, device=CPU, **runtime):
    runtime = Runtime(**{"peak_tflops": 1, **runtime})
    return Trainer(MODEL, initial_weights("0"), stage, runtime, device, dtype)


def losses_of(trainer, mixture, folder, steps=6):
    rows = []
    train(trainer, mixture, steps, folder, rows.append)
    return [row["loss"] for row in rows]


def test_the_next_steps_batch_is_read_while_a_step_runs(mixture, tmp_path):
    trainer, has_read = trainer_for(), [threading.Event() for _ in range(3)]
    read, step = trainer.batches_at, trainer.step

    def noted(number, mixture):
        has_read[number].set()
        return read(number, mixture)

    def waiting(batches):
        assert has_read[min(trainer.steps_done + 1, 2)].wait(60)
        return step(batches)

    trainer.batches_at, trainer.step = noted, waiting
    assert losses_of(trainer, mixture, tmp_path, 3) == losses_of(
        trainer_for(), mixture, tmp_path, 3
    )


def test_chunked_loss_and_gradients_equal_the_plain_ones():
    torch.manual_seed(0)
    leaves = [torch.randn(shape, requires_grad=True) for shape in [(20, 8), (50, 8)]]
    targets = torch.randint(50, (20,))
    logits = leaves[0] @ leaves[1].T
    plain = F.cross_entropy(logits, targets, reduction="sum")
    objective = plain + 0.01 * logits.logsumexp(1).square().sum()
    sums = chunked_cross_entropy(*leaves, targets, z_loss=0.01, chunk=7)
    torch.testing.assert_close(sums, torch.stack([objective, plain]))
    torch.testing.assert_close(
        torch.autograd.grad(sums[0] / 3, leaves), torch.autograd.grad(objective / 3, leaves)
    )


def test_training_equals_a_plain_loop_over_transformers(mixture, tmp_path):
    trainer = trainer_for(micro_batch_tokens=32)
    peer = to_transformers(copy.deepcopy(initial_model(MODEL, "0")))
    groups = [
        {"params": [weight], "weight_decay": 0 if "embed" in name else 0.1}
        for name, weight in peer.named_parameters()
    ]
    optimizer, expected = torch.optim.AdamW(groups, betas=(0.9, 0.95)), []
    for step in range(6):
        batch = mixture.batch(range(4 * step, 4 * step + 4))
        documents = torch.tensor(batch.tokens).split(batch.lengths)
        kept = torch.tensor(batch.targets != IGNORED)
        logits = torch.cat([peer(document[None]).logits[0] for document in documents])[kept]
        loss = F.cross_entropy(logits, torch.tensor(batch.targets)[kept])
        (loss + 1e-5 * logits.logsumexp(1).square().mean()).backward()
        torch.nn.utils.clip_grad_norm_(peer.parameters(), 1.0)
        for group in optimizer.param_groups:
            group["lr"] = STAGE.learning_rate(step)
        optimizer.step()
        optimizer.zero_grad()
        expected.append(loss.item())
    assert losses_of(trainer, mixture, tmp_path) == pytest.approx(expected, abs=1e-4)
    torch.testing.assert_close(
        trainer.model.state_dict(), from_transformers(peer).state_dict(), atol=1e-3, rtol=0
    )


@pytest.mark.parametrize(
    "runtime",
    [
        {"micro_batch_tokens": 96},
        {"activation_checkpointing": "selective"},
        {"activation_checkpointing": "full"},
        pytest.param(
            {"compile": True, "activation_checkpointing": "selective"}, marks=pytest.mark.slow
        ),
    ],
)
def test_runtime_settings_leave_the_losses_alone(mixture, tmp_path, runtime):
    expected = losses_of(trainer_for(), mixture, tmp_path)
    assert losses_of(trainer_for(**runtime), mixture, tmp_path) == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize(
    ("device", "compiled"),
    [
        ("cpu", False),
        pytest.param("cuda:0", False, marks=pytest.mark.gpu),
        pytest.param("cuda:0", True, marks=pytest.mark.gpu),
    ],
)
def test_bf16_tracks_fp32_and_keeps_fp32_weights(mixture, tmp_path, device, compiled):
    expected = losses_of(trainer_for(), mixture, tmp_path)
    trainer = trainer_for(dtype=torch.bfloat16, device=torch.device(device), compile=compiled)
    actual = losses_of(trainer, mixture, tmp_path)
    assert actual != expected
    assert actual == pytest.approx(expected, rel=0.02)
    assert {weight.dtype for weight in trainer.model.parameters()} == {torch.float32}


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda:0", marks=pytest.mark.gpu)])
def test_deterministic_mode_repeats_bit_for_bit(tmp_path, device):
    # Rows of many tiles, whose gradients a GPU would otherwise add in any order.
    stage = replace(STAGE, length=2048, batch_tokens=2048, document_masking=False, tokens=1 << 14)
    store = store_of(tmp_path / "store", [f"{n * n} " * 99 for n in range(50)])
    rows = Mixture([Ingredient("a")], {"a": store}, 2048, False, "0")
    dtype = torch.float32 if device == "cpu" else torch.bfloat16
    trainers = [trainer_for(stage, dtype, torch.device(device), deterministic=True) for _ in "ab"]
    for trainer in trainers:
        losses_of(trainer, rows, tmp_path, steps=3)
    torch.testing.assert_close(*(trainer.weights() for trainer in trainers), atol=0, rtol=0)
    assert not torch.are_deterministic_algorithms_enabled()


def test_passes_with_losses_of_4_and_0_0_0_average_to_1_and_not_2(mixture, monkeypatch):
    trainer, batch = trainer_for(), mixture.batch([0])
    passes = [replace(batch, targets=np.where(np.arange(32) < n, 1, IGNORED)) for n in (1, 3)]
    sums = iter([4.0, 0.0])
    monkeypatch.setattr(
        trainer, "_summed_losses", lambda _: torch.full((2,), next(sums), requires_grad=True)
    )
    assert trainer.step(passes).loss == 1


@pytest.mark.parametrize(
    ("decay", "rates"),
    [
        ("constant", [0.5, 1, 1, 1, 1, 1]),
        ("linear", [0.5, 1, 1, 0.8, 0.6, 0.4]),
        ("cosine", [0.5, 1, 1, 0.8828, 0.6, 0.3172]),
    ],
)
def test_schedules(decay, rates):
    stage = replace(STAGE, lr=1, decay=decay, final_lr_share=0.2)
    assert [stage.learning_rate(step) for step in range(6)] == pytest.approx(rates, abs=1e-4)


def test_olmpools_extension_budget_is_2385_steps():
    assert StageConfig(length=65536, tokens=10**10, batch_tokens=4_194_304).steps == 2385


@pytest.mark.parametrize("is_damaged", [False, True])
def test_resuming_is_exact_and_passes_over_a_damaged_checkpoint(mixture, tmp_path, is_damaged):
    unbroken = trainer_for(checkpoint_minutes=0)
    losses_of(unbroken, mixture, tmp_path)
    assert [path.name[-1] for path in saved_checkpoints(tmp_path)] == ["4", "5"]
    if is_damaged:
        [shard] = saved_checkpoints(tmp_path)[-1].glob("*.distcp")
        content = bytearray(shard.read_bytes())
        content[len(content) // 2] ^= 1
        shard.write_bytes(content)
    resumed = trainer_for()
    assert load_newest_checkpoint(resumed, tmp_path)
    assert resumed.steps_done == (4 if is_damaged else 5)
    losses_of(resumed, mixture, tmp_path)
    torch.testing.assert_close(
        resumed.model.state_dict(), unbroken.model.state_dict(), atol=0, rtol=0
    )


def test_divergence_is_an_outcome(mixture, tmp_path):
    trainer = trainer_for(replace(STAGE, lr=1e3, tokens=128 * 100))
    outcome = train(trainer, mixture, 100, tmp_path, lambda _: None)
    assert outcome.divergence
    assert outcome.steps < 100


@pytest.mark.parametrize("checkpointing", ["none", "selective"])
def test_running_a_block_in_chunks_leaves_the_losses_alone(
    mixture, tmp_path, monkeypatch, checkpointing
):
    expected = losses_of(trainer_for(), mixture, tmp_path)
    monkeypatch.setattr("ablate.train.optimise._CHUNK_VALUES", 0)
    monkeypatch.setattr("ablate.train.optimise._SMALLEST_CHUNK", 23)
    chunked = trainer_for(activation_checkpointing=checkpointing)
    assert losses_of(chunked, mixture, tmp_path) == pytest.approx(expected, abs=1e-4)


def test_a_twelfth_shape_is_compiled_and_does_not_fall_back_to_eager(monkeypatch):
    graphs = []
    recording = partial(torch.compile, backend=lambda graph, _: graphs.append(graph) or graph)
    monkeypatch.setattr(torch, "compile", recording)
    compiled, block = (
        optimise.compiled_half.__wrapped__("after_attention"),
        trainer_for().model.blocks[0],
    )
    for length in range(2, 14):
        compiled(block, torch.zeros(length, 64), torch.zeros(length, 4, 16))
    torch.compiler.reset()
    assert len(graphs) == 12
