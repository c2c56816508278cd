"""Counts at real size, for an H100 with 7B weights in bf16 on it."""

from dataclasses import replace

from ablate.infer.batching import Batcher, Need, pass_bytes
from ablate.model.config import ModelConfig

SEVEN_B = ModelConfig(100352, 4096, 32, 32, 128, 8, 13056)
ROOM = int(0.92 * (84.4e9 - 14.6e9)) - pass_bytes(SEVEN_B, 65_536)


def batch_sizes(needs, model=SEVEN_B, reads_in_place=True):
    return [len(batch) for batch in Batcher(model, 16, reads_in_place).batches(needs, ROOM)]


def test_six_unshared_rows_of_8_6_gb_fit_in_place_and_two_when_copied():
    needs = [Need(row, row, 0, 65_400, 100) for row in range(8)]
    assert batch_sizes(needs) == [6, 2]
    assert batch_sizes(needs, reads_in_place=False) == [2] * 4


def test_a_shared_context_counts_once():
    needs = [Need(row, row // 10, 65_000, 65_030, 100) for row in range(70)]
    assert batch_sizes(needs) == [60, 10]


def test_a_row_too_large_for_the_budget_goes_alone():
    needs = [Need(row, row, 0, 131_000, 100) for row in range(2)]
    assert batch_sizes(needs, replace(SEVEN_B, kv_heads=32)) == [1, 1]
