"""Several gloo processes against one."""

from dataclasses import replace
from functools import partial
from itertools import product

import pytest
import torch
import torch.multiprocessing as mp
from torch.distributed.elastic.utils.distributed import get_free_port

from ablate.data.config import Ingredient
from ablate.data.mixture import Mixture
from ablate.data.store import TokenStore
from ablate.model.config import ModelConfig
from ablate.model.initialisation import initial_weights
from ablate.train.checkpoints import load_newest_checkpoint, save_checkpoint
from ablate.train.config import Runtime, StageConfig
from ablate.train.loop import train
from ablate.train.trainer import Trainer
from ablate.train.world import ALONE, World
from tests.reference import store_of

CPU = torch.device("cpu")
GQA = ModelConfig(
    layers=2, kv_heads=2, mlp_width=43, window_ratio=0.5, window=8, qk_norm="layerwise"
)
MODELS = {
    "gqa": GQA,
    "mqa": replace(GQA, kv_heads=1, tie_embeddings=True),
    "latent": replace(GQA, kv_heads=4, qk_norm="none", latent_rank=16),
}
# Three rows a step, so the ranks get unequal shares.
STAGE = StageConfig(
    length=32, batch_tokens=96, tokens=384, lr=1e-3, warmup_steps=1, document_masking=True
)
LAYOUTS = {
    2: {
        "sharded": {"context_parallel": 1, "micro_batch_tokens": 32},
        "replicated": {"context_parallel": 1, "shards": 1},
        "context": {"context_parallel": 2, "activation_checkpointing": "selective"},
    },
    4: {
        "hybrid": {"context_parallel": 2, "shards": 2, "activation_checkpointing": "full"},
        "context": {"context_parallel": 4},
    },
}


def run(
    folder, model, world=ALONE, steps=4, resume=None, dtype=torch.float32, device=CPU, **layout
):
    mixture = Mixture([Ingredient("a")], {"a": TokenStore(folder / "store")}, 32, True, "0")
    runtime = Runtime(peak_tflops=1, **layout)
    trainer = Trainer(MODELS[model], initial_weights("0"), STAGE, runtime, device, dtype, world)
    assert not resume or load_newest_checkpoint(trainer, folder / resume)
    rows = []
    train(trainer, mixture, steps, folder / "unused", rows.append)
    return trainer, {"losses": [row["loss"] for row in rows], "weights": trainer.weights()}


def rank_main(rank, size, folder, port):
    torch.set_num_threads(1)
    world = World.join(rank, size, CPU, f"tcp://127.0.0.1:{port}")
    results = {
        (model, name): run(folder, model, world, **LAYOUTS[size][name])[1]
        for model, name in product(MODELS, LAYOUTS[size])
    }
    results["bf16"] = run(folder, "gqa", world, dtype=torch.bfloat16, context_parallel=2)[1]
    results["resumed"] = run(folder, "gqa", world, resume="from one")[1]
    save_checkpoint(run(folder, "gqa", world, steps=2)[0], folder / "from many")
    if world.is_first:
        torch.save(results, folder / "results.pt")
    world.leave()


@pytest.mark.parametrize("size", [2, pytest.param(4, marks=pytest.mark.slow)])
def test_many_processes_match_one_and_checkpoints_pass_between_them(size, tmp_path):
    texts = [f"{n} times {n} is {n * n}; " * (1 + n % 3) for n in range(50)]
    store_of(tmp_path / "store", texts, [[[0, 1 + n % len(text)]] for n, text in enumerate(texts)])
    save_checkpoint(run(tmp_path, "gqa", steps=2)[0], tmp_path / "from one")
    mp.start_processes(rank_main, (size, tmp_path, get_free_port()), size, start_method="spawn")
    results = torch.load(tmp_path / "results.pt")
    alone = {model: run(tmp_path, model)[1] for model in MODELS}

    for model, name in product(MODELS, LAYOUTS[size]):
        torch.testing.assert_close(results[model, name], alone[model], atol=2e-5, rtol=1e-5)
    assert results["bf16"]["losses"] == pytest.approx(alone["gqa"]["losses"], abs=0.02)
    second_half = alone["gqa"] | {"losses": alone["gqa"]["losses"][2:]}
    for resumed in (results["resumed"], run(tmp_path, "gqa", resume="from many")[1]):
        torch.testing.assert_close(resumed, second_half, atol=2e-5, rtol=1e-5)


def gpu_rank_main(rank, folder, port):
    """NCCL refuses two ranks on one card, where gloo carries the tensors instead."""
    cards = torch.cuda.device_count()
    torch.cuda.set_device(device := torch.device("cuda", rank % cards))
    world = World.join(rank, 2, device if cards > 1 else CPU, f"tcp://127.0.0.1:{port}")
    on_gpu = partial(run, folder, "gqa", world, dtype=torch.bfloat16, device=device)
    losses = {name: on_gpu(**layout)[1]["losses"] for name, layout in LAYOUTS[2].items()}
    save_checkpoint(on_gpu(steps=2)[0], folder / "half")
    losses["resumed"] = on_gpu(resume="half", compile=True)[1]["losses"]
    if world.is_first:
        torch.save(losses, folder / "losses.pt")
    world.leave()


@pytest.mark.gpu
def test_two_gpu_processes_match_one_cpu_process(tmp_path):
    store_of(tmp_path / "store", [f"{n} times {n} is {n * n}; " * 2 for n in range(50)])
    mp.start_processes(gpu_rank_main, (tmp_path, get_free_port()), 2, start_method="spawn")
    expected = run(tmp_path, "gqa")[1]["losses"]
    for name, losses in torch.load(tmp_path / "losses.pt").items():
        assert losses == pytest.approx(expected[2 * (name == "resumed") :], abs=0.02), name
