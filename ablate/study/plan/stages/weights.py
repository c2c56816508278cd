"""The stages whose result is a model."""

from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path

from ablate.data.summary import PartSummary, summarise
from ablate.model.accounting import parameter_count, training_flops
from ablate.model.config import ModelConfig
from ablate.model.folders import WEIGHTS_FILE, load_architecture, require_whole
from ablate.study.inputs.corpora import Vocabulary
from ablate.study.inputs.outside import OutsideModel
from ablate.study.plan.stages.base import Cost, Stage
from ablate.study.plan.stages.tokens import Data
from ablate.study.store.keys import key_of
from ablate.study.store.root import MODEL, RunRoot
from ablate.train.config import Runtime, StageConfig
from ablate.train.memory import fit_training
from ablate_base.files import Json
from ablate_base.spelling import format_length

WEIGHT_BYTES, _CHECKPOINT_BYTES = 4, 12


@dataclass(frozen=True)
class Draw:
    """Where fresh weights come from."""

    stream: str
    std: float


@dataclass(frozen=True, kw_only=True, eq=False)
class ModelStage(Stage):
    name: str
    """As result tables show it: pretrain, convert, uptrain, extend_32k or extend."""
    parent: "ModelStage | None"
    precision: str
    vocabulary: Vocabulary
    trained_length: int | None
    model: ModelConfig | None
    """The cell's architecture. Cells that share this stage may differ in an inert window."""

    @property
    def architecture(self) -> ModelConfig:
        assert self.model is not None
        return self.model

    @property
    def title(self) -> str:
        return self.name

    @property
    def as_need(self) -> tuple[Stage, ...]:
        """What a stage that reads these weights needs."""
        return (self,)

    @property
    def needs(self) -> tuple[Stage, ...]:
        return self.parent.as_need if self.parent else ()

    @property
    def end_tokens(self) -> tuple[int, ...]:
        """What ends its replies, beside the tokenizer's EOS."""
        return self.parent.end_tokens if self.parent else ()

    @property
    def parameters(self) -> int | None:
        return parameter_count(self.model) if self.model else None

    def folder(self, root: RunRoot) -> Path:
        return root.stage(self.id) / MODEL

    def cost(self, runtime: Runtime, start: int = 0) -> Cost:
        size = WEIGHT_BYTES * parameter_count(self.architecture)
        return Cost(disk_bytes=size, host_bytes=3 * size)

    def check_stored(self, root: RunRoot) -> None:
        if (weights := self.folder(root) / WEIGHTS_FILE).exists():  # Else pruned, or diverged.
            require_whole(weights, "`ablate run` trains it again once a stage needs it")
            load_architecture(weights.parent)

    def lineage(self) -> list[Json]:
        """Free of paths, since an exported model carries it."""
        return [*(self.parent.lineage() if self.parent else []), self._lineage_entry()]

    def _lineage_entry(self) -> Json:
        return {"id": self.id, "name": self.name}

    def lineage_record(self, add_bos: bool) -> Json:
        return {
            "trained_length": self.trained_length,
            "add_bos": add_bos,
            "end_tokens": self.end_tokens,
            "stages": self.lineage(),
        }


@dataclass(frozen=True, kw_only=True, eq=False)
class Given(ModelStage):
    """Outside weights. There is nothing to run, so no graph holds it."""

    kind: str = "given"
    outside: OutsideModel

    as_need = ()

    @property
    def settings_key(self) -> str:
        return self.outside.weights or key_of("not downloaded", self.outside.start)

    @property
    def end_tokens(self) -> tuple[int, ...]:
        return self.outside.end_tokens

    def to_fetch(self, root: RunRoot) -> list[str]:
        return [] if self.outside.weights else [f"the weights of {self.outside.start.model}"]

    def lineage(self) -> list[Json]:
        name = Path(str(self.outside.start.model))
        entry = self._lineage_entry() | {"model": name.name if name.is_absolute() else str(name)}
        return [*self.outside.lineage.get("stages", []), entry]


@dataclass(frozen=True, kw_only=True, eq=False)
class Conversion(ModelStage):
    kind: str = "convert"
    parent: ModelStage
    method: str
    draw: Draw

    runner = "training:convert"
    section = "uptrain"

    @property
    def settings_key(self) -> str:
        return key_of(self.parent.id, self.architecture.effective(), self.method, self.draw)

    def _lineage_entry(self) -> Json:
        return super()._lineage_entry() | {"method": self.method}


@dataclass(frozen=True, kw_only=True, eq=False)
class Training(ModelStage):
    settings: StageConfig
    stop_step: int
    data: Data
    batch_stream: str
    draw: Draw | None = None

    runner = "training:train_model"

    @property
    def trained_model(self) -> ModelConfig:
        return self.architecture.effective(self.settings.length)

    @property
    def settings_key(self) -> str:
        settings = vars(self.settings) | {"mixture": self.data.identity}
        settings["tokens"] = self.settings.steps
        if self.settings.decay == "constant":
            settings |= {"tokens": None, "final_lr_share": None}
        origin = self.parent.id if self.parent else self.draw
        return key_of(origin, self.trained_model, settings, self.batch_stream, self.precision)

    @cached_property
    def course(self) -> tuple[str, int]:
        return self.with_code(self.settings_key), self.stop_step

    @property
    def key(self) -> str:
        return "{}-{}".format(*self.course)

    @property
    def title(self) -> str:
        return f"{self.kind} at {format_length(self.settings.length)}"

    @property
    def needs(self) -> tuple[Stage, ...]:
        return (*super().needs, *self.data.sources.values())

    @property
    def can_continue(self) -> bool:
        """Whether a later study could train on from here, and so wants the optimiser's state."""
        is_unfinished = self.stop_step < self.settings.steps or self.settings.decay == "constant"
        return self.kind == "pretrain" and is_unfinished

    def cost(self, runtime: Runtime, start: int = 0) -> Cost:
        model, settings = self.trained_model, self.settings
        parameters, rows = parameter_count(model), (self.stop_step - start) * settings.rows_per_step
        return Cost(
            rows * training_flops(model, [settings.length]),
            fit_training(model, settings, runtime, self.precision, None).peak_bytes,
            (WEIGHT_BYTES + _CHECKPOINT_BYTES * self.can_continue) * parameters,
            _CHECKPOINT_BYTES * (runtime.keep_checkpoints + 1) * parameters,
            host_bytes=2 * WEIGHT_BYTES * parameters,  # The first rank gathers and saves them.
        )

    def gpu_bytes(self, runtime: Runtime, room: int) -> int:
        model, settings = self.trained_model, self.settings
        return fit_training(model, settings, runtime, self.precision, room).peak_bytes

    def runtime_within(self, offered: Runtime) -> Runtime:
        return offered

    def summary(self, root: RunRoot) -> list[PartSummary]:
        """Of its data. Empty until the sources are tokenised."""
        if not all(root.has_result(tokens.id) for tokens in self.data.sources.values()):
            return []
        tokens = self.stop_step * self.settings.batch_tokens
        return summarise(self.data.mixture, self.data.stores(root), self.settings.length, tokens)

    def _lineage_entry(self) -> Json:
        corpora = {name: tokens.key for name, tokens in self.data.sources.items()}
        steps = {"steps": self.stop_step, "batches": self.batch_stream}
        return super()._lineage_entry() | steps | asdict(self.settings) | {"corpora": corpora}
