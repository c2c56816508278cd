"""Run an evaluation stage. The model is loaded only if an output is not stored yet."""

import logging
import time
from collections.abc import Iterator, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np

from ablate.data.validation import validation_pieces
from ablate.infer.engine import Engine
from ablate.infer.fallback import TransformersEngine
from ablate.infer.probes import attention_profile, find_span
from ablate.infer.speed import measured_speed
from ablate.model.devices import device_name, resolve_device
from ablate.study.execute.engines import outside_engine, own_engine, weights_of
from ablate.study.execute.scoresheet import ScoreSheet
from ablate.study.execute.workplace import Workplace, stored_tokenizer, verify_weights
from ablate.study.inputs.controls import Control
from ablate.study.inputs.questions import Questions
from ablate.study.plan.stages.evaluation import CONTROLS, PROBES, Evaluation, Exam, Validation
from ablate.study.plan.stages.weights import Given
from ablate.study.store.keys import key_of
from ablate.study.store.outputs import Outputs
from ablate.study.store.root import PROGRESS
from ablate_base.benchmarks import HarnessScore
from ablate_base.errors import UsageError
from ablate_base.files import write_record
from ablate_base.spelling import format_length
from evals.harness.controls import HarnessTask
from evals.kinds import kind_of
from evals.scoring import score_outputs

log = logging.getLogger(__name__)

_PROBED_ITEMS = 12
_VALIDATION_BLOCK_TOKENS = 1 << 17


def evaluate(stage: Evaluation, place: Workplace) -> None:
    _Evaluator(stage, place).run()


class _Evaluator:
    def __init__(self, stage: Evaluation, place: Workplace) -> None:
        self._stage, self._place = stage, place
        self._sheet = ScoreSheet(stage)
        tokenizer = stored_tokenizer(stage.parent.vocabulary, place.root)
        self._tokenizer = tokenizer.ending_at(stage.parent.end_tokens)
        self._stored: dict[str, Outputs] = {}
        self._last_shown = time.monotonic()

    def run(self) -> None:
        stage = self._stage
        if stage.validation:
            self._validate(stage.validation)
        for done, exam in enumerate(stage.exams):
            self._run_task(exam, done)
        for control in stage.controls:
            self._run_control(control)
        if stage.settings.probes:
            self._probe()
        for length in stage.lengths if stage.settings.speed else ():
            self._time(length)
        engine = self._engine_name()
        if self._place.world.is_first:
            stage.grading.verify()
            self._sheet.save(self._place.root.stage(stage.id), engine)

    def _engine_name(self) -> str:
        """Of outside weights it is known only once they are loaded, so it is kept as an output."""
        if not isinstance(self._stage.parent, Given):
            return Engine.name
        return self._outputs(None).one("engine", lambda: self._engine.name)

    @cached_property
    def _engine(self) -> Engine | TransformersEngine:
        stage, weights, runtime = self._stage, self._stage.parent, self._place.runtime
        root, bits = self._place.root, stage.settings.cache_bits
        if isinstance(weights, Given):
            return outside_engine(weights.outside, weights.model, weights.precision, runtime, bits)
        read = weights_of(weights, root)
        engine = own_engine(read, weights.architecture, weights.precision, runtime, bits)
        verify_weights(weights, root)
        return engine

    def _outputs(self, length: int | None) -> Outputs:
        subject = self._stage.subject(length)
        if subject not in self._stored:
            # Weights that were pruned and trained again on a GPU are not quite the same.
            digest = self._place.root.result(self._stage.parent.id).get("weights")
            folder = self._place.root.path / "outputs" / key_of(subject, digest)
            self._stored[subject] = Outputs(folder, self._place.world)
        return self._stored[subject]

    def _validate(self, validation: Validation) -> None:
        stores, length = validation.data.stores(self._place.root), validation.length
        seen = [tokens.open(self._place.root) for tokens in validation.trained_before]
        mixture, most = validation.data.mixture, validation.tokens
        pieces = list(validation_pieces(mixture, stores, length, most, seen))
        size = max(1, _VALIDATION_BLOCK_TOKENS // length)
        blocks = [pieces[start : start + size] for start in range(0, len(pieces), size)]

        def summed(indices: Sequence[int]) -> Iterator[tuple[int, list[float]]]:
            for index in self._place.until_stopped(indices):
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

    def _run_task(self, exam: Exam, sets_done: int) -> None:
        asked = exam.items.questions
        task, kind, items = asked.task, kind_of(asked.task), exam.items.open(self._place.root)

        def generated(indices: Sequence[int]) -> Iterator[tuple[int, Any]]:
            chosen = [items[index] for index in indices]
            outputs = kind.ask(self._engine, self._tokenizer, task, chosen)
            for count, (place, output) in enumerate(self._place.until_stopped(outputs), 1):
                yield indices[place], output
                self._show_progress(asked, sets_done, count, len(chosen))

        # A prompt that another tool has made may pass its length, and a window then matters.
        longest = [len(item.prompt) + max(task.new_tokens, len(item.gold)) for item in items]
        store = self._outputs(max([asked.length, *longest * task.verbatim]))
        if outputs := store.get([kind.key(task, item) for item in items], generated):
            result = score_outputs(task, items, outputs, self._stage.grading.graders, asked.is_chat)
            self._sheet.add_task(exam, items, outputs, result)

    def _show_progress(self, asked: Questions, sets_done: int, done: int, total: int) -> None:
        stage, place = self._stage, self._place
        is_due = time.monotonic() - self._last_shown >= place.runtime.progress_seconds
        if is_due and place.world.is_first:
            self._last_shown = time.monotonic()
            task = f"{asked.task.name} at {format_length(asked.length)}"
            after = "" if isinstance(stage.parent, Given) else f" after {stage.parent.name}"
            log.info("%s, scoring%s: %s, item %d/%d", place.label, after, task, done, total)
            progress = {"done": sets_done + done / total, "of": len(stage.exams)}
            write_record(place.root.stage(stage.id) / PROGRESS, progress)

    def _run_control(self, control: Control) -> None:
        stage, weights = self._stage, self._stage.parent
        protocol = stage.keyed(control.protocol, CONTROLS)
        task = HarnessTask(control.name, control.folder, self._tokenizer)
        longest = max(weights.trained_length or 0, *stage.lengths)

        def scored(length: int | None) -> list[HarnessScore]:
            window = weights.trained_length or longest
            scores = task.scores(self._engine, length, window, longest, control.limit)
            control.verify()
            return scores

        for length in task.lengths(stage.lengths):
            request = (
                f"lm_eval {protocol} {weights.vocabulary.key} {weights.trained_length} {length}"
            )
            for score in self._outputs(None).one(request, partial(scored, length)) or ():
                self._sheet.add_control(HarnessScore(*score), protocol)

    def _probe(self) -> None:
        every = (exam.items for exam in self._stage.exams)
        prompted = (each for each in every if kind_of(each.questions.task).has_prompt)
        for longest in sorted(prompted, key=lambda each: -each.questions.length):
            if items := longest.open(self._place.root)[:_PROBED_ITEMS]:
                break
        else:
            return
        asked = longest.questions

        def profile() -> list[dict[str, Any]]:
            if not isinstance(self._engine, Engine):
                raise UsageError("transformers runs this model, so it has no probes; drop them")
            spellings = [self._tokenizer.encode([i.needle, f" {i.needle}"]) for i in items]
            needles = [find_span(i.prompt, s) for i, s in zip(items, spellings, strict=True)]
            return attention_profile(self._engine, [item.prompt for item in items], needles)

        rows = self._outputs(asked.length).one(
            f"probes {self._stage.keyed(longest.key, PROBES)}", profile
        )
        self._sheet.probes = [{"length": asked.length, **row} for row in rows or []]

    def _time(self, length: int) -> None:
        device = device_name(resolve_device(self._place.runtime.device))
        speeds = self._outputs(length).one(
            f"speed {length} {device}", lambda: measured_speed(self._engine, length)
        )
        self._sheet.add_plain("speed", "speed", length, device, speeds or {})
