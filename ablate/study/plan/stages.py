"""The units of work. Each is stored once, under a key that covers what changes its result."""

from dataclasses import dataclass
from functools import cached_property

from ablate.data.config import Ingredients
from ablate.data.mixture import shares
from ablate.model.config import ModelConfig
from ablate.study.inputs.fingerprints import Corpus, ItemSet, Vocabulary
from ablate.study.inputs.outside import OutsideModel
from ablate.study.settings.config import Eval
from ablate.study.store.keys import key_of
from ablate.train.config import StageConfig
from evals.graders import Graders


@dataclass(frozen=True)
class Data:
    mixture: Ingredients
    corpora: dict[str, Corpus]

    @property
    def identity(self) -> object:
        return [
            [self.corpora[part.source].key, share, part.min_length or 0, part.max_length]
            for part, share in shares(self.mixture).items()
        ]


@dataclass(frozen=True)
class Draw:
    """Where fresh weights come from."""

    stream: str
    std: float


@dataclass(frozen=True, kw_only=True, eq=False)
class Stage:
    kind: str
    parent: "Weights | None"
    precision: str

    @property
    def key(self) -> str:
        raise NotImplementedError

    @property
    def id(self) -> str:
        return f"{self.kind}-{self.key}"


@dataclass(frozen=True, kw_only=True, eq=False)
class Weights(Stage):
    """A stage whose result is a model."""

    name: str
    """As result tables show it: pretrain, convert, uptrain, extend_32k or extend."""
    vocabulary: Vocabulary
    trained_length: int | None
    model: ModelConfig | None
    """The cell's architecture. Cells that share this stage may differ in an inert window."""

    @property
    def architecture(self) -> ModelConfig:
        assert self.model is not None
        return self.model


@dataclass(frozen=True, kw_only=True, eq=False)
class Given(Weights):
    """Outside weights. There is nothing to run."""

    outside: OutsideModel

    @property
    def key(self) -> str:
        return self.outside.weights or key_of("not downloaded", self.outside.start)


@dataclass(frozen=True, kw_only=True, eq=False)
class Conversion(Weights):
    method: str
    draw: Draw

    @cached_property
    def key(self) -> str:
        assert self.parent is not None
        return key_of(self.parent.id, self.architecture.effective(), self.method, self.draw)


@dataclass(frozen=True, kw_only=True, eq=False)
class Training(Weights):
    settings: StageConfig
    stop_step: int
    data: Data
    batch_stream: str
    draw: Draw | None = None

    @property
    def trained_model(self) -> ModelConfig:
        return self.architecture.effective(self.settings.length)

    @cached_property
    def trajectory(self) -> str:
        """Stages that share this differ only in where they stop."""
        settings = vars(self.settings) | {"mixture": self.data.identity}
        settings["tokens"] = self.settings.steps
        if self.settings.decay == "constant":
            settings |= {"tokens": None, "final_lr_share": None}
        origin = self.parent.id if self.parent else self.draw
        return key_of(origin, self.trained_model, settings, self.batch_stream, self.precision)

    @property
    def key(self) -> str:
        return f"{self.trajectory}-{self.stop_step}"

    @property
    def can_continue(self) -> bool:
        """Whether a later study could train on from here, and so wants the optimiser's state."""
        is_unfinished = self.stop_step < self.settings.steps or self.settings.decay == "constant"
        return self.kind == "pretrain" and is_unfinished


@dataclass(frozen=True)
class Validation:
    data: Data
    length: int
    tokens: int

    @property
    def key(self) -> str:
        return key_of(self.data.identity, self.length, self.tokens)


@dataclass(frozen=True, kw_only=True, eq=False)
class Evaluation(Stage):
    parent: Weights
    settings: Eval
    graders: Graders
    lengths: tuple[int, ...]
    item_sets: tuple[ItemSet, ...]
    validation: Validation | None
    controls: dict[str, str]
    """The protocol of each stock lm-eval task."""

    def subject(self, length: int | None = None) -> str:
        """Evaluations that share this get the same outputs, for inputs up to `length`."""
        model = self.parent.model and self.parent.model.effective(length)
        return key_of(self.parent.id, model, self.precision, self.settings.cache_bits)

    @cached_property
    def key(self) -> str:
        return key_of(
            self.subject(),
            {
                "tasks": sorted(
                    (s.task.name, s.task.category, s.key, s.protocol) for s in self.item_sets
                ),
                "validation": self.validation and self.validation.key,
                "controls": self.controls and [self.controls, self.parent.vocabulary.key],
                "trained_length": self.parent.trained_length,
                "probes": self.settings.probes,
                "speed": self.settings.speed and self.lengths,
            },
        )
