"""The settings of one run, as typed data. Imports without torch."""

import re
from dataclasses import dataclass, field, fields, replace
from typing import Annotated, Any, Literal

from ablate.data.config import Source, TokenizerConfig
from ablate.model.config import ModelConfig
from ablate.model.matching import MatchConfig
from ablate.train.config import Precision, Runtime, StageConfig
from ablate_base.errors import require, require_positive
from ablate_base.spelling import (
    CHOICE,
    OPTIONAL,
    Count,
    Length,
    Lengths,
    Share,
    Spelled,
    parse_choice,
    parse_count,
    parse_list,
    parse_share,
)
from evals.graders.judge import JudgeConfig
from evals.key_tokens import KeyTokenRule
from evals.sources.helmet_checkout import Checkout

TOY = "toy"
MAX_EVAL_LENGTH = 1 << 22
MAX_SAMPLES = 100_000

Names = Annotated[tuple[str, ...], Spelled(parse_list)]


def _parse_point(value: Any) -> int | float:
    if str(value).endswith("%") or re.fullmatch(r"0?\.\d+|1(\.0*)?", str(value)):
        return float(parse_share(value))
    return parse_count(value)


def _parse_bits(value: Any) -> Any:
    return {"4": 4, "8": 8, "16": 16, "none": 16}.get(parse_choice(value), value)


@dataclass(frozen=True)
class Init:
    std: float = 0.02
    paired: bool = True
    """Cells of one seed share their initial values wherever their shapes overlap."""

    def __post_init__(self) -> None:
        require_positive(self, "std")


@dataclass(frozen=True)
class Start:
    model: Annotated[str | None, OPTIONAL] = None
    """A hub name or a folder whose weights stand in for pretraining."""
    revision: str | None = None
    trust_code: bool = False
    """Run the model's own Python code and pickled weights. Only for evaluation."""


@dataclass(frozen=True)
class Train(StageConfig):
    """A training stage as a study writes it, before its warm-up is fitted to its length."""

    warmup_steps: Count | None = None  # type: ignore[assignment]
    usual_warmup_steps: Count = 200
    """A recipe's warm-up. A stage too short for it warms up over a tenth of its steps."""

    def fitted(self, section: str, **changes: Any) -> StageConfig:
        values = {each.name: getattr(self, each.name) for each in fields(StageConfig)} | changes
        stage, usual = StageConfig(**values), self.usual_warmup_steps
        if values["warmup_steps"] is None:
            return replace(stage, warmup_steps=usual if usual <= stage.steps else stage.steps // 10)
        require(
            stage.warmup_steps <= stage.steps,
            f"{section} ends after {stage.steps} steps, within its warm-up of "
            f"{stage.warmup_steps}; lower {section}.warmup_steps, or leave it out",
        )
        return stage


@dataclass(frozen=True)
class Uptrain:
    """Convert to fewer KV heads, then train on with pretraining's length, batch and data."""

    kv_heads: Annotated[int | None, OPTIONAL] = None
    method: Annotated[Literal["mean", "first", "random"], CHOICE] = "mean"
    share: Share = 0.05
    """The budget, as a share of `pretrain.tokens`."""
    lr: float | None = None
    """By default pretraining's."""
    warmup_steps: Count | None = None
    """By default a tenth of the steps."""

    def __post_init__(self) -> None:
        require_positive(self, "kv_heads", "lr")
        require(0 <= self.share <= 1, "share is a share of pretrain.tokens, from 0 to 1")


@dataclass(frozen=True)
class RopeExtension:
    method: Annotated[Literal["theta", "yarn", "linear", "none"], CHOICE] = "theta"
    theta: float = 8e6
    factor: float | None = None
    """For yarn and linear. By default the new length over the pretraining length."""
    layers: Annotated[Literal["all", "global"], CHOICE] = "all"


@dataclass(frozen=True)
class Extend(Train):
    length: Length = 65_536
    document_masking: bool = True
    decay: Annotated[Literal["constant", "cosine", "linear"], CHOICE] = "linear"
    final_lr_share: Share = 0.0
    enabled: bool = True
    after: Annotated[int | float, Spelled(_parse_point)] = 1.0
    """The point of pretraining to extend from: tokens, or a share such as 25%."""
    via: Lengths = ()
    """Shorter lengths to pass through. The steps divide `tokens` evenly."""
    rope: RopeExtension = field(default_factory=RopeExtension)

    def __post_init__(self) -> None:
        super().__post_init__()
        require_positive(self, "after")
        lengths = [0, *self.via, self.length]
        require(lengths == sorted(set(lengths)), "via must rise, and stay below length")


@dataclass(frozen=True)
class Eval:
    tasks: Names = ()
    define: dict[str, dict[str, Any]] = field(default_factory=dict)
    """New tasks, or changes to bundled ones, by name."""
    lengths: Lengths = ()
    """By default every length that the study trains at."""
    samples: Count | None = None
    before_extension: bool = True
    """Also run the tasks on the stages before the last."""
    validation_tokens: Count = 1_000_000
    chat: bool = False
    cache_bits: Annotated[Literal[4, 8, 16], Spelled(_parse_bits)] = 16
    judge: JudgeConfig | None = None
    nli: Annotated[str | None, OPTIONAL] = None
    key_tokens: KeyTokenRule = field(default_factory=KeyTokenRule)
    helmet: Checkout | None = None
    ruler: str | None = None
    """A folder of the files that RULER's generator writes."""
    lm_eval: Names = ()
    """lm-eval tasks, outside the headline score."""
    lm_eval_limit: Count | None = None
    lm_eval_path: str | None = None
    """A folder of further lm-eval task files."""
    probes: bool = False
    speed: bool = False
    data: str | None = None
    """The folder of benchmark files. By default `benchmarks` under `data_root`."""

    def __post_init__(self) -> None:
        require_positive(self, "samples", "lm_eval_limit")
        require((self.samples or 0) <= MAX_SAMPLES, f"samples is limited to {MAX_SAMPLES:,}")
        for length in self.lengths:
            require(
                16 <= length <= MAX_EVAL_LENGTH,
                f"lengths are in tokens, from 16 to {MAX_EVAL_LENGTH:,}, not {length}; write 32k",
            )


@dataclass(frozen=True)
class StudyRuntime(Runtime):
    """Each section changes the runtime of some stages, and under `launcher` their Slurm jobs."""

    data: dict[str, Any] = field(default_factory=dict)
    pretrain: dict[str, Any] = field(default_factory=dict)
    uptrain: dict[str, Any] = field(default_factory=dict)
    extend: dict[str, Any] = field(default_factory=dict)
    eval: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Wandb:
    mode: Annotated[Literal["auto", "online", "offline", "disabled", "none"], CHOICE] = "auto"
    """`auto` follows WANDB_MODE if it is set; else it is online if you are logged in."""
    project: str = "longablate"
    entity: str | None = None
    tags: Names = ()


@dataclass(frozen=True)
class Config:
    name: str | None = None
    """By default the study file's name."""
    root: str | None = None
    """By default runs/<name>."""
    data_root: str | None = None
    """Token stores and evaluation items, which studies can share. By default <root>/data."""
    seed: int = 0
    code_label: str | None = None
    """Any new text redoes all training and scoring, after an edit that no witness can see."""
    precision: Precision = "bf16"
    model: ModelConfig = field(default_factory=ModelConfig)
    match: MatchConfig = field(default_factory=MatchConfig)
    init: Init = field(default_factory=Init)
    tokenizer: TokenizerConfig = field(default_factory=TokenizerConfig)
    sources: dict[str, Source] = field(default_factory=dict)
    start: Start = field(default_factory=Start)
    pretrain: Train = field(default_factory=Train)
    uptrain: Uptrain = field(default_factory=Uptrain)
    extend: Extend = field(default_factory=Extend)
    eval: Eval = field(default_factory=Eval)
    runtime: StudyRuntime = field(default_factory=StudyRuntime)
    wandb: Wandb = field(default_factory=Wandb)
