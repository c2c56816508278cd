"""A damaged file is named, and what can be rebuilt is."""

import os

import pytest
import torch

from analysis.report import page
from tests.studies import outcomes

MORE = "eval.samples=18"


def damage(path, how):
    if how == "missing":
        path.unlink()
    else:
        os.truncate(path, path.stat().st_size // 2 * (how == "cut"))


@pytest.mark.parametrize(
    ("pattern", "how"),
    [
        ("study.json", "cut"),
        ("studies/*.json", "empty"),
        ("code/*/*.json", "cut"),
        ("launches/*/launch.json", "cut"),
        ("stages/pretrain-*/result.json", "empty"),
        ("stages/extend-*/attempt.json", "cut"),
        ("stages/eval-*/result.json", "cut"),
        ("stages/eval-*/items.parquet", "cut"),
        ("stages/eval-*/items.parquet", "missing"),
        ("stages/eval-*/replies.jsonl", "cut"),
        ("data/tokens/*/tokens.bin", "empty"),
        ("data/tokens/*/loss_mask.bin", "cut"),
        ("data/tokens/*/offsets.npy", "cut"),
        ("data/items/*.arrow", "cut"),
        ("data/tokenizers/*/tokenizer.json", "cut"),
    ],
)
def test_running_again_repairs_it_without_training(ablate, pattern, how):
    table = ablate("run", "micro").out
    whole = outcomes("runs/micro")
    paths = list(ablate.folder.glob(f"runs/micro/{pattern}"))
    for path in paths:
        damage(path, how)
    again = ablate("run", "micro")
    if (
        pattern.startswith(("stages", "data"))
        and "attempt" not in pattern
        and "izer" not in pattern
    ):
        assert f"{paths[0]} is {'missing' if how == 'missing' else 'damaged'}" in again.err
    assert "step " not in again.err
    assert again.out == table
    torch.testing.assert_close(outcomes("runs/micro"), whole, atol=0, rtol=0)
    assert set(ablate.states()) == {"done"}
    assert "step " not in ablate("run", "micro", MORE).err


@pytest.mark.parametrize(
    "pattern", ["study.json", "stages/eval-*/result.json", "stages/eval-*/items.parquet"]
)
def test_a_report_names_it(ablate, pattern):
    ablate("run", "micro")
    paths = list(ablate.folder.glob(f"runs/micro/{pattern}"))
    for path in paths:
        damage(path, "cut")
    assert f"{paths[0].name} is damaged; run" in ablate("report", "runs/micro", code=2).err


def test_status_names_it(ablate):
    ablate("run", "micro")
    damage(ablate.stage("extend") / "result.json", "empty")
    assert ablate.states() == ["done", "done", "damaged", "done"]


def test_cut_weights_are_named_and_trained_again_once_a_stage_needs_them(ablate):
    ablate("run", "micro", MORE, "root=whole")
    ablate("run", "micro")
    weights = ablate.stage("extend") / "model/weights.safetensors"
    damage(weights, "cut")
    assert f"{weights} is damaged" in ablate("export", ablate.stage("extend"), "out", code=2).err
    unneeded = ablate("run", "micro").err
    assert f"{weights} is damaged" in unneeded
    assert "Launching" not in unneeded
    ablate("run", "micro", MORE)
    whole, repaired = outcomes("whole"), outcomes("runs/micro")
    torch.testing.assert_close({key: repaired[key] for key in whole}, whole, atol=1e-6, rtol=0)


@pytest.mark.parametrize("reader", [MORE, "extend.lr=0.01"])
def test_weights_with_a_changed_byte_are_never_used(ablate, reader):
    ablate("run", "micro", reader, "root=whole")
    ablate("run", "micro")
    weights = ablate.stage("pretrain") / "model/weights.safetensors"
    weights.write_bytes(weights.read_bytes()[:-1] + b"\x42")
    assert f"{weights} is damaged" in ablate("run", "micro", reader, code=1).err
    ablate("run", "micro", reader)
    whole, repaired = outcomes("whole"), outcomes("runs/micro")
    torch.testing.assert_close({key: repaired[key] for key in whole}, whole, atol=1e-6, rtol=0)


@pytest.mark.parametrize("writes", [0, 1])
def test_a_report_that_a_full_disk_cut_short_does_not_block_the_next(ablate, monkeypatch, writes):
    allowed = iter(range(writes))

    def write_text(path, text, write=page.Path.write_text, **options):
        if "report.html" in path.name and next(allowed, None) is None:
            write(path, "")
            raise OSError(28, "No space left on device")
        return write(path, text, **options)

    with monkeypatch.context() as patch:
        patch.setattr(page.Path, "write_text", write_text)
        assert "free some space" in ablate("report", "olmpool", code=2).err
    assert "Wrote" in ablate("report", "olmpool").out
