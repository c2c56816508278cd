"""A setting that changes a result changes the key, and no other does."""

from dataclasses import asdict, dataclass, replace

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from ablate.model.config import ModelConfig
from ablate.study.settings.config import Config
from ablate.study.settings.parsing import flattened
from ablate.study.store.keys import key_of


def affecting(kinds, changes):
    return dict.fromkeys(changes.split(), kinds)


PRETRAIN, EXTEND, EVAL, NOTHING = (
    {"pretrain", "extend", "eval"},
    {"extend", "eval"},
    {"eval"},
    set(),
)
STAGE_CHANGES = {
    "tokens": 2048, "batch_tokens": 256, "lr": 0.01, "warmup_steps": 0, "final_lr_share": 0.5,
    "betas": "[0.8,0.9]", "weight_decay": 0, "clip_norm": 2, "z_loss": 0,
    "mixture": "[toy_short,toy_long]",
}  # fmt: skip
CHANGES = {
    **{f"pretrain.{key}={value}": PRETRAIN for key, value in STAGE_CHANGES.items()},
    **{f"extend.{key}={value}": EXTEND for key, value in STAGE_CHANGES.items()},
    **affecting(
        PRETRAIN,
        """
        code_label=a
        seed=1 precision=bf16 model.vocab_size=640 model.width=64 model.layers=4 model.heads=4
        model.head_dim=8 model.kv_heads=1 model.mlp_width=32 model.window_ratio=1 model.window=8
        model.qk_norm=headwise model.norm_order=post model.norm_eps=1e-5 model.tie_embeddings=true
        model.rope.theta=100 model.local_rope.theta=100 model.latent_rank=8 match.parameters=70000
        init.std=0.1 init.paired=false pretrain.length=64 pretrain.document_masking=true
        pretrain.decay=linear extend.after=50% sources.toy_short.toy.documents=100
        tokenizer.add_bos=true
        """,
    ),
    **affecting(
        EXTEND,
        """
        extend.length=128 extend.document_masking=false extend.decay=cosine extend.via=[32]
        extend.rope.method=yarn extend.rope.theta=2e6 extend.rope.layers=global uptrain.kv_heads=1
        sources.toy_long.validation_share=0.2
        """,
    ),
    **affecting(
        EVAL,
        """
        eval.samples=6 eval.lengths=[64] eval.cache_bits=8 eval.validation_tokens=64
        eval.probes=true eval.speed=true eval.lm_eval=[piqa] eval.before_extension=false
        eval.define.toy_recall.new_tokens=2 eval.tasks=[]
        """,
    ),
    **affecting(
        NOTHING,
        """
        name=other root=elsewhere data_root=shared wandb.project=p runtime.processes=2
        runtime.compile=true runtime.deterministic=true
        runtime.micro_batch_tokens=32 runtime.kernel=blockwise
        runtime.activation_checkpointing=full runtime.checkpoint_minutes=1 hydra/launcher=joblib
        match.tolerance=5% model.latent_rope_dim=4 extend.rope.factor=8 uptrain.method=first
        sources.unused.files=nowhere eval.chat=true runtime.extend.compile=true
        pretrain.usual_warmup_steps=1 extend.usual_warmup_steps=2
        """,
    ),
}
BASE = ("model.window_ratio=0.5", "pretrain.decay=cosine")


def keys_by_kind(ablate, *overrides):
    keys = {}
    for stage in ablate("plan", "micro", *BASE, *overrides, "--json").json["stages"]:
        keys.setdefault(stage["kind"], []).append(stage["key"])
    return keys


def changed_kinds(before, after):
    return {kind for kind in before if before[kind] != after[kind]}


def test_each_setting_changes_the_stages_that_it_affects(ablate):
    base = keys_by_kind(ablate)
    assert {
        change: changed_kinds(base, keys_by_kind(ablate, change)) for change in CHANGES
    } == CHANGES


def test_every_setting_of_the_model_and_the_training_stages_is_covered():
    covered = {change.partition("=")[0] for change in CHANGES}
    tested_elsewhere = {"model.windowed_layers", "model.latent_query_rank", "extend.enabled"}
    for key, _ in flattened(asdict(Config())):
        if key.split(".")[0] in ("model", "init", "pretrain", "extend") and ".rope." not in key:
            assert any(each.startswith(key) for each in covered | tested_elsewhere), key


@settings(max_examples=15, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
@given(
    changes=st.lists(
        st.sampled_from(
            [
                c
                for c in CHANGES
                if c.startswith(("seed", "init", "pretrain.l", "extend.w", "eval.s"))
            ]
        ),
        max_size=3,
        unique=True,
    ),
    neutral=st.lists(
        st.sampled_from([c for c, kinds in CHANGES.items() if not kinds]), max_size=5, unique=True
    ),
)
def test_settings_without_effect_never_combine_into_one(ablate, changes, neutral):
    assert keys_by_kind(ablate, *neutral, *changes) == keys_by_kind(ablate, *reversed(changes))


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (["model.window_ratio=0.5"], ["model.window_ratio=0", "model.windowed_layers=[0]"]),
        (["model.window_ratio=0"], ["model.window_ratio=off", "model.window=7"]),
        (["pretrain.tokens=1000"], ["pretrain.tokens=1024"]),
        (["extend.after=512"], ["extend.after=50%"]),
    ],
)
def test_equivalent_settings_share_their_keys(ablate, first, second):
    assert ablate.keys("micro", *first) == ablate.keys("micro", *second)


def test_a_corpus_is_keyed_by_its_contents_and_not_its_place(ablate):
    def keys(name, text):
        (ablate.folder / name).write_text(text)
        return ablate.keys("micro", f"sources.own.files={name}", "pretrain.mixture=[own]")

    assert keys("a.txt", "one") == keys("b.txt", "one") != keys("a.txt", "two")


def test_a_key_survives_a_release_that_adds_a_setting():
    @dataclass(frozen=True)
    class Later(ModelConfig):
        sinks: int | None = None
        gated: bool = False

    assert key_of(Later()) == key_of(ModelConfig()) != key_of(replace(Later(), gated=True))
