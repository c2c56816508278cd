"""The stages of one run: pretrain or start, uptrain, extend, and an evaluation of each."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from ablate.model.accounting import parameter_count
from ablate.model.config import ModelConfig, Rope
from ablate.model.matching import match_parameters
from ablate.study.identity.editions import Editions
from ablate.study.identity.problems import Converting, Labelled, Learning, Problem, shrunk
from ablate.study.inputs.corpora import Vocabulary
from ablate.study.inputs.finder import Finder
from ablate.study.plan.stages.evaluation import Evaluation, Exam, Validation
from ablate.study.plan.stages.items import Items
from ablate.study.plan.stages.tokens import Data, Tokens
from ablate.study.plan.stages.weights import Conversion, Draw, Given, ModelStage, Training
from ablate.study.settings.config import TOY, Config
from ablate.study.store.keys import key_of
from ablate.train.config import StageConfig
from ablate_base.errors import require
from ablate_base.spelling import format_length


@dataclass(frozen=True)
class Pipeline:
    config: Config
    finder: Finder
    editions: Editions

    @cached_property
    def vocabulary(self) -> Vocabulary:
        return self.finder.vocabulary(self.config.tokenizer)

    @property
    def _labels(self) -> tuple[Problem, ...]:
        return (Labelled(label),) if (label := self.config.code_label) else ()

    def weights(self) -> list[ModelStage]:
        chain: list[ModelStage] = [
            self._given() if self.config.start.model else self._pretraining()
        ]
        if self.config.uptrain.kv_heads:
            chain += self._uptraining(chain[-1])
        if self.config.extend.enabled:
            chain += self._extension(chain[-1])
        return chain

    def _common(self, parent: ModelStage | None) -> dict[str, Any]:
        return {"parent": parent, "precision": self.config.precision, "vocabulary": self.vocabulary}

    def _given(self) -> Given:
        config, outside = self.config, self.finder.outside(self.config.start)
        needs_decoder = config.extend.enabled or config.uptrain.kv_heads
        needs_decoder = needs_decoder or config.eval.cache_bits < 16 or config.eval.probes
        require(
            outside.architecture or not needs_decoder,
            f"{config.start.model} can only be scored as it is, since {outside.why_not_ours}; "
            "turn off extend, uptrain, eval.cache_bits and eval.probes",
        )
        require(config.extend.after == 1, "start.model has no earlier point; drop extend.after")
        return Given(
            **self._common(None),
            name="pretrain",
            trained_length=outside.trained_length,
            model=outside.architecture and config.model,
            outside=outside,
        )

    def _pretraining(self) -> Training:
        settings, after = self.config.pretrain.fitted("pretrain"), self.config.extend.after
        is_share = isinstance(after, float)
        stop = (
            math.ceil(round(after * settings.steps, 6))
            if is_share
            else settings.steps_for(int(after))
        )
        require(
            stop <= settings.steps,
            f"extend.after ({after}) lies past pretrain.tokens ({settings.tokens}); lower it",
        )
        draw = self._draw(self.config.model.effective(settings.length))
        training = self._training("pretrain", "pretrain", None, self.config.model, settings)
        return replace(training, stop_step=stop, draw=draw)

    def _draw(self, model: ModelConfig, purpose: str = "") -> Draw:
        own = "" if self.config.init.paired else key_of(model)
        return Draw(f"{self.config.seed}{purpose}{own}", self.config.init.std)

    def _training(
        self,
        kind: str,
        name: str,
        parent: ModelStage | None,
        model: ModelConfig,
        settings: StageConfig,
    ) -> Training:
        reached = (parent and kind != "extend" and parent.trained_length) or 0
        return Training(
            **self._common(parent),
            kind=kind,
            code=self.editions.of(
                Learning.of(model.effective(settings.length), settings, not parent), *self._labels
            ),
            name=name,
            trained_length=max(settings.length, reached),
            model=model,
            settings=settings,
            stop_step=settings.steps,
            data=self._data(settings),
            batch_stream=f"{self.config.seed}/{name}",
        )

    def _data(self, settings: StageConfig) -> Data:
        sources, corpora = self.config.sources, {}
        for part in settings.mixture:
            require(
                part.source in sources,
                f"a mixture names the source {part.source}, but `sources` has only "
                f"{', '.join(sources)}; add it, or choose another `data` preset",
            )
            require(
                not sources[part.source].toy or self.vocabulary.is_toy,
                "the toy corpus needs tokenizer=toy; for your own text, add data=local "
                "sources.train.files=PATH",
            )
            if part.weight:
                corpora[part.source] = self._tokens(part.source)
        return Data(settings.mixture, corpora)

    def _tokens(self, name: str) -> Tokens:
        config, finder = self.config, self.finder
        stages = [config.pretrain] * (not config.start.model) + [
            config.extend
        ] * config.extend.enabled
        used = {name, *(part.source for stage in stages for part in stage.mixture)}
        sources = {each: config.sources[each] for each in sorted(used & config.sources.keys())}

        def stage() -> Tokens:
            corpora = {
                n: finder.corpus(n, source, self.vocabulary) for n, source in sources.items()
            }
            size = config.model.vocab_size
            return Tokens.of(corpora[name], corpora.values(), size, self.editions, finder.root)

        return finder.remembered((name, sources, self.vocabulary, config.model.vocab_size), stage)

    def _uptraining(self, parent: ModelStage) -> Iterator[ModelStage]:
        uptrain, pretrain, before = self.config.uptrain, self.config.pretrain, parent.architecture
        assert uptrain.kv_heads is not None
        require(
            before.kv_heads % uptrain.kv_heads == 0,
            f"uptrain.kv_heads ({uptrain.kv_heads}) must divide the model's {before.kv_heads}",
        )
        model = replace(before, kv_heads=uptrain.kv_heads)
        if model != before:
            if self.config.match.enabled:
                model = match_parameters(model, parameter_count(before), self.config.match)
            parent = Conversion(
                **self._common(parent),
                code=self.editions.of(Converting(shrunk(model), uptrain.method), *self._labels),
                name="convert",
                trained_length=parent.trained_length,
                model=model,
                method=uptrain.method,
                draw=self._draw(model.effective(), "/convert"),
            )
            yield parent
        if tokens := round(uptrain.share * pretrain.tokens):
            warmup = pretrain.steps_for(tokens) // 10
            settings = pretrain.fitted(
                "uptrain",
                tokens=tokens,
                lr=uptrain.lr or pretrain.lr,
                warmup_steps=warmup if uptrain.warmup_steps is None else uptrain.warmup_steps,
            )
            yield self._training("uptrain", "uptrain", parent, model, settings)

    def _extension(self, start: ModelStage) -> Iterator[ModelStage]:
        extend, parent = self.config.extend, start
        lengths = (*extend.via, extend.length)
        require(
            self.config.start.model or lengths[0] >= (start.trained_length or 0),
            f"the extension length ({lengths[0]}) is below pretrain.length; raise it",
        )
        for length in lengths:
            tokens = -(-extend.tokens // len(lengths))
            settings = extend.fitted("extend", length=length, tokens=tokens)
            # The name seeds the batches, so it says the length wherever that could be shared.
            stage = self._training(
                "extend",
                f"extend_{format_length(length)}",
                parent,
                self._stretched(start, length),
                settings,
            )
            parent = replace(stage, name="extend") if length == extend.length else stage
            yield parent

    def _stretched(self, start: ModelStage, length: int) -> ModelConfig:
        model, how = start.architecture, self.config.extend.rope

        def stretch(rope: Rope) -> Rope:
            if how.method == "none":
                return rope
            if how.method == "theta":
                require(
                    how.theta >= rope.theta,
                    f"extend.rope.theta ({how.theta:g}) is below the model's {rope.theta:g}; "
                    "raise it",
                )
                return replace(rope, theta=how.theta)
            original = start.trained_length
            require(
                rope.scaling == "none" and original and (how.factor or length >= original),
                f"{how.method} needs an unscaled model, trained at {length} tokens or fewer; "
                "use extend.rope.method=theta",
            )
            assert original is not None
            final_factor = how.factor or self.config.extend.length / original
            factor = max(1.0, final_factor * length / self.config.extend.length)
            return Rope(rope.theta, how.method, factor, original if how.method == "yarn" else None)

        local = model.local_rope or model.rope
        local = stretch(local) if how.layers == "all" else local
        return replace(model, rope=stretch(model.rope), local_rope=local)

    def evaluations(self, chain: list[ModelStage], lengths: tuple[int, ...]) -> list[Evaluation]:
        settings, grading = self.config.eval, self.finder.grading(self.config.eval)
        lengths = tuple(sorted(set(settings.lengths))) or lengths
        asked = self.finder.questions(settings, lengths, self.vocabulary)
        require(
            self.vocabulary.is_toy or all(each.task.source != TOY for each in asked),
            "the toy task needs tokenizer=toy; choose another suite, such as eval=recall",
        )
        if isinstance(chain[0], Given) and (limit := chain[0].outside.length_limit):
            require(
                max([*lengths, *(each.length for each in asked)]) <= limit,
                f"{self.config.start.model} has positions only up to {limit}; lower eval.lengths",
            )
        exams = self.finder.remembered(
            ("exams", settings, lengths, self.vocabulary),
            lambda: tuple(Exam.of(Items.of(each, self.editions), grading) for each in asked),
        )
        evaluations = []
        for place, stage in enumerate(chain):
            is_scored = stage is chain[-1] or (
                settings.before_extension and stage.kind != "convert"
            )
            evaluation = Evaluation(
                parent=stage,
                settings=settings if is_scored else replace(settings, probes=False, speed=False),
                grading=grading,
                labels=self._labels,
                lengths=lengths,
                exams=exams if is_scored else (),
                validation=self._validation(chain[:place], chain[place:]),
                controls=self.finder.controls(settings) if is_scored else (),
            )
            evaluations.append(replace(evaluation, code=self.editions.of(*evaluation.problems)))
        return evaluations

    def _validation(self, before: list[ModelStage], onward: list[ModelStage]) -> Validation | None:
        """Weights that were not trained here are validated on the data that trains them next."""
        training = next((stage for stage in onward if isinstance(stage, Training)), None)
        tokens = self.config.eval.validation_tokens
        if training and tokens:
            earlier = (stage.data for stage in before if isinstance(stage, Training))
            seen = tuple(
                each for data in earlier for each in data.sources.values() if not each.is_whole
            )
            return Validation(training.data, training.settings.length, tokens, seen)
        return None
