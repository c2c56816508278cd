"""Run an evaluation stage. The model is loaded only if an output is not stored yet."""

import logging
import time
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from ablate.data.mixture import validation_pieces
from ablate.infer.engine import Engine
from ablate.infer.fallback import TransformersEngine
from ablate.infer.probes import attention_profile, find_span
from ablate.infer.speed import measured_speed
from ablate.model.devices import device_name, resolve_device
from ablate.study.execute.engines import outside_engine, stored_engine
from ablate.study.execute.scoresheet import ScoreSheet
from ablate.study.execute.workplace import Workplace
from ablate.study.inputs.fingerprints import ItemSet
from ablate.study.plan.stages import Evaluation, Given, Validation
from ablate.study.store.keys import key_of
from ablate.study.store.outputs import Outputs
from ablate.study.store.root import PROGRESS, RESULT
from ablate_base.files import write_record
from ablate_base.spelling import format_length
from evals.items import load_items
from evals.runner import request_key, run_items
from evals.scoring import score_outputs

log = logging.getLogger(__name__)

_PROBED_ITEMS = 12
_VALIDATION_BLOCK_TOKENS = 1 << 17


def run_evaluation(stage: Evaluation, place: Workplace) -> None:
    _Evaluator(stage, place).run()


class _Evaluator:
    def __init__(self, stage: Evaluation, place: Workplace) -> None:
        self._stage, self._place = stage, place
        self._sheet = ScoreSheet(stage)
        self._tokenizer = place.data.tokenizer(stage.parent.vocabulary)
        self._stored: dict[str, Outputs] = {}
        self._last_shown = time.monotonic()

    def run(self) -> None:
        stage = self._stage
        if stage.validation:
            self._validate(stage.validation)
        for done, item_set in enumerate(stage.item_sets):
            self._run_task(item_set, done)
        for name, protocol in stage.controls.items():
            self._run_control(name, protocol)
        if stage.settings.probes:
            self._probe()
        for length in stage.lengths if stage.settings.speed else ():
            self._time(length)
        if self._place.world.is_first:
            self._sheet.save(self._place.root.stage(stage.id))

    @cached_property
    def _engine(self) -> Engine | TransformersEngine:
        stage, weights, runtime = self._stage, self._stage.parent, self._place.runtime
        if isinstance(weights, Given) and not weights.model:
            return outside_engine(weights.outside, None, stage.precision, runtime)
        folder, bits = self._place.model_folder(weights), stage.settings.cache_bits
        return stored_engine(folder, weights.architecture, stage.precision, runtime, bits)

    def _outputs(self, length: int | None) -> Outputs:
        subject = self._stage.subject(length)
        if subject not in self._stored:
            # Weights that were pruned and trained again on a GPU are not quite the same.
            digest = self._place.root.read(self._stage.parent.id, RESULT).get("weights")
            folder = self._place.root.path / "outputs" / key_of(subject, digest)
            self._stored[subject] = Outputs(folder, self._place.world)
        return self._stored[subject]

    def _validate(self, validation: Validation) -> None:
        stores, length = self._place.data.stores(validation.data), validation.length
        pieces = list(validation_pieces(validation.data.mixture, stores, length, validation.tokens))
        size = max(1, _VALIDATION_BLOCK_TOKENS // length)
        blocks = [pieces[start : start + size] for start in range(0, len(pieces), size)]

        def summed(indices: Sequence[int]) -> Iterator[tuple[int, list[float]]]:
            for index in indices:
                tokens, masks = zip(*blocks[index], strict=True)
                losses = np.concatenate(self._engine.token_losses(tokens))
                kept = losses[np.concatenate([mask[1:] for mask in masks])]
                yield index, [float(kept.sum(dtype=float)), len(kept)]

        requests = [f"validation {validation.key} {index}" for index in range(len(blocks))]
        sums = self._outputs(length).get(requests, summed)
        if targets := sum(count for _, count in sums):
            loss = sum(total for total, _ in sums) / targets
            self._sheet.add_plain(
                "validation", "validation", length, validation.key[:8], {"validation_loss": loss}
            )

    def _run_task(self, item_set: ItemSet, sets_done: int) -> None:
        task, items = item_set.task, load_items(self._place.data.items_file(item_set))

        def generated(indices: Sequence[int]) -> Iterator[tuple[int, Any]]:
            chosen = [items[index] for index in indices]
            outputs = run_items(self._engine, self._tokenizer, task, chosen)
            for count, (place, output) in enumerate(outputs, 1):
                yield indices[place], output
                self._show_progress(item_set, sets_done, count, len(chosen))

        requests = [request_key(task, item) for item in items]
        if outputs := self._outputs(item_set.length).get(requests, generated):
            result = score_outputs(task, items, outputs, self._stage.graders, item_set.is_chat)
            self._sheet.add_task(item_set, items, outputs, result)

    def _show_progress(self, item_set: ItemSet, sets_done: int, done: int, total: int) -> None:
        stage, place = self._stage, self._place
        is_due = time.monotonic() - self._last_shown >= place.runtime.progress_seconds
        if is_due and place.world.is_first:
            self._last_shown = time.monotonic()
            task = f"{item_set.task.name} at {format_length(item_set.length)}"
            after = "" if isinstance(stage.parent, Given) else f" after {stage.parent.name}"
            log.info("%s, scoring%s: %s, item %d/%d", place.label, after, task, done, total)
            progress = {"done": sets_done + done / total, "of": len(stage.item_sets)}
            write_record(place.root.stage(stage.id) / PROGRESS, progress)

    def _run_control(self, name: str, protocol: str) -> None:
        from evals.harness.controls import run_control

        settings, weights = self._stage.settings, self._stage.parent
        scores = self._outputs(None).one(
            f"lm_eval {protocol} {weights.vocabulary.key} {weights.trained_length}",
            lambda: run_control(
                name,
                self._engine,
                self._tokenizer,
                weights.trained_length or max(self._stage.lengths),
                settings.lm_eval_limit,
                settings.lm_eval_path,
            ),
        )
        for task, values in (scores or {}).items():
            self._sheet.add_plain(task, "control", None, protocol, values)

    def _probe(self) -> None:
        candidates = [s for s in self._stage.item_sets if s.task.kind != "perplexity"]
        if not candidates:
            return
        item_set = max(candidates, key=lambda candidate: candidate.length)
        items = load_items(self._place.data.items_file(item_set))[:_PROBED_ITEMS]

        def profile() -> list[dict[str, Any]]:
            assert isinstance(self._engine, Engine)
            spellings = [self._tokenizer.encode([i.needle, f" {i.needle}"]) for i in items]
            needles = [find_span(i.prompt, s) for i, s in zip(items, spellings, strict=True)]
            return attention_profile(self._engine, [item.prompt for item in items], needles)

        rows = self._outputs(item_set.length).one(f"probes {item_set.key}", profile)
        self._sheet.probes = [{"length": item_set.length, **row} for row in rows or []]

    def _time(self, length: int) -> None:
        device = device_name(resolve_device(self._place.runtime.device))
        speeds = self._outputs(length).one(
            f"speed {length} {device}", lambda: measured_speed(self._engine, length)
        )
        self._sheet.add_plain("speed", "speed", length, device, speeds or {})
