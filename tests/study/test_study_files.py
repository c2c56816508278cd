import re
from dataclasses import asdict

import pytest

from ablate import Study
from ablate.data.tokenizer import Tokenizer
from ablate.study.settings.bundled import SWEEPS, names_in
from ablate.study.settings.config import Config
from ablate.study.settings.parsing import flattened
from ablate_base.files import read_lines

CLEAN = """defaults: [micro]
extend: {length: 1024, batch_tokens: 1024}
model: {layers: 4}
sweep:
  factors:
    model.window_ratio: [0, 0.75]
    model.qk_norm: [none, headwise]
"""


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", "\r\n"),
        "# My study\n---\n" + CLEAN.replace("\n", "\n\n"),
        CLEAN.replace("0.75", "3:1").replace("[0,", "[off,"),
        CLEAN.replace("0.75", "75%"),
        CLEAN.replace("none, headwise", "off, Headwise"),
        CLEAN.replace("none, headwise", "null, HEADWISE"),
        CLEAN.replace("1024", "1k"),
        CLEAN.replace("1024", "'1,024'"),
        CLEAN.replace("model: {layers: 4}", "model.layers: 4"),
    ],
)
def test_a_study_as_people_type_it_gives_the_clean_result(ablate, text):
    (ablate.folder / "study.yaml").write_text(CLEAN)
    expected = ablate("plan", "study.yaml", "--json").json
    (ablate.folder / "study.yaml").write_bytes(text.encode())
    assert ablate("plan", "study.yaml", "--json").json == expected


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("model: {kv_head: 1}", "did you mean model.kv_heads?"),
        ("kv_heads: 1", "did you mean model.kv_heads?"),
        (
            "sweep: {factors: {model.kv_heads: [2, 3]}}",
            "must divide heads (2) (in the cell model.kv_heads=3)",
        ),
        ("sweep: {factors: {model.window: [1k, 1024]}}", "twice"),
        ("sweep: {factors: {model.mlp_width: [32, 64]}}", "match.enabled=false"),
        ("factors: {model.kv_heads: [1]}", "belongs under `sweep`"),
        ("extend: {warmup_steps: 200}", "ends after 4 steps, within its warm-up of 200"),
        ("runtime: {eval: {proceses: 2}}", "did you mean runtime.eval.processes?"),
        ("runtime: {extend: {processes: 3, shards: 2}}", "must divide"),
        ("model: {window_ratio: 3}", "write 0.75"),
        ("model: {qk_norm: true}", "'layerwise'"),
        ("eval: {lengths: [8]}", "write 32k"),
        ("eval: {tasks: [toy_recal]}", "did you mean toy_recall?"),
        (
            "match: {multiple: 48, tolerance: 0.1%}\nsweep: {factors: {model.kv_heads: [1]}}",
            "over match.tolerance",
        ),
        ("runtime: {processes: 3, shards: 2}", "must divide"),
        ("model:\n\tlayers: 2", "line 3 is not valid YAML"),
        ("seed: 1\nseed: 2", "duplicate key"),
        ("seed: " + "[" * 5000, "nests deeper"),
        (
            "a: &a [1,1,1,1,1,1,1,1,1]\n"
            + "".join(
                f"{b}: &{b} [{f'*{a},' * 9}]\n" for a, b in zip("abcdefgh", "bcdefghi", strict=True)
            ),
            "expands to over",
        ),
    ],
    ids=lambda value: value[:30],
)
def test_a_bad_study_is_refused_in_one_line_before_anything_is_written(ablate, text, cause):
    message = ablate("run", ablate.study("bad", text), code=2).err
    assert cause in message
    assert message.count("\n") == 1
    assert not (ablate.folder / "runs").exists()


def test_a_million_cells_are_refused_without_expanding_them(ablate):
    names = ("model.window", "pretrain.tokens", "extend.tokens")
    factors = "".join(f"    {name}: {list(range(1, 101))}\n" for name in names)
    reply = ablate("plan", ablate.study("huge", f"sweep:\n  factors:\n{factors}"), code=2)
    assert "1,000,000 runs" in reply.err


def test_listed_cells_named_levels_and_exclusions(ablate):
    study = ablate.study(
        "mixed",
        """
sweep:
  cells: [{model.kv_heads: 1}, {model.qk_norm: headwise}]
  factors:
    layout: {full: {}, local: {model.window_ratio: 0.5, model.window: 8}}
  exclude: [{model.kv_heads: 1, layout: local}]
  seeds: [3]
""",
    )
    cells = ablate("plan", study, "--json").json["cells"]
    assert [(*cell["factors"].values(), cell["seed"]) for cell in cells] == [
        (1, "none", "full", 3),
        (2, "headwise", "full", 3),
        (2, "headwise", "local", 3),
    ]
    assert len(ablate("plan", study, "layout=full", "seed=range(3)", "--json").json["cells"]) == 6


def test_hydras_own_sweep_syntax_flags_and_a_preset_beside_the_study(ablate):
    (ablate.folder / "model").mkdir()
    (ablate.folder / "model/mine.yaml").write_text("{qk_norm: headwise}")
    study = ablate.study("plain", "hydra: {sweeper: {params: {model.kv_heads: '1,2'}}}")
    assert len(ablate("plan", study, "-m", "model=tiny,mine", "--json").json["cells"]) == 4
    assert "qk_norm: headwise" in ablate("run", study, "model=mine", "--cfg", "job").out
    assert "JoblibLauncher" in ablate("run", "quickstart", "--cfg", "hydra").out


@pytest.mark.parametrize(
    "name",
    sorted(set(names_in(SWEEPS)) - {"smollm2_windows"}),
)
def test_bundled_studies_plan_offline_and_match_their_sizes(ablate, name):
    plan = ablate("plan", name, "--json").json
    is_for_gpus = plan["gpu_hours"] > 1
    assert max(abs(cell["residual"]) for cell in plan["cells"]) <= (0.001 if is_for_gpus else 0.005)
    assert not any("needs about" in warning for warning in plan["warnings"])
    assert not (ablate.folder / "runs").exists()


@pytest.mark.slow
@pytest.mark.download
def test_windows_cost_a_real_model_some_needles_that_lie_beyond_them(ablate):
    brief = ("seed=0", "extend.rope.theta=100000", "extend.tokens=2048", "eval.samples=6")
    study = Study("smollm2_windows", *brief, "eval.before_extension=false", "wandb.mode=disabled")
    full, windowed = study.run().cells["mean"]
    assert 0 < windowed < full == 100
    assert study.items(window_ratio=0.25)["ruler_recall"].mean() == pytest.approx(windowed)


def test_plan_gives_the_disk_that_a_token_store_will_take(ablate):
    assert "21B tokens and 42 GB" in ablate("plan", "kv_window_qknorm").out


def test_missing_data_is_named_by_plan_and_stops_a_run(ablate):
    study = (
        "micro",
        "data=local",
        "sources.train.files=nowhere",
        "eval=helmet",
        "eval.lengths=[8k]",
    )
    missing = " ".join(ablate("plan", *study, "--json").json["missing"])
    assert "nowhere" in missing
    assert "`ablate data`" in missing
    assert "data is missing" in ablate("run", *study, code=2).err
    assert not ablate.finished()


def test_an_explicit_kernel_that_cannot_run_is_refused_before_any_work(ablate):
    assert "runs only on cuda" in ablate("run", "micro", "runtime.kernel=flash", code=2).err
    assert not (ablate.folder / "runs").exists()


def test_the_toy_recipe_is_the_default_only_for_the_toy(ablate):
    assert "device: cpu" in ablate("run", "--cfg", "job").out
    for real in ("model=1b", "tokenizer=smollm2", "start.model=some/model"):
        assert "device: auto" in ablate("run", real, "--cfg", "job").out


def test_the_manual_names_every_setting():
    manual = (SWEEPS.parent / "docs/settings.md").read_text()
    for key, _ in flattened(asdict(Config())):
        assert re.search(rf"[`.]{key.rpartition('.')[2]}`", manual), key


@pytest.mark.parametrize(
    ("overrides", "message"),
    [(["precision=bf16", "runtime.processes=4"], "has 2 GPUs"), ([], "fp32 has no GPU kernel")],
)
def test_what_the_gpus_cannot_run_is_refused_before_any_work(
    ablate, monkeypatch, overrides, message
):
    monkeypatch.setattr("torch.cuda.device_count", lambda: 2)
    assert message in ablate("run", "micro", "runtime.device=auto", *overrides, code=2).err
    assert not (ablate.folder / "runs").exists()


@pytest.mark.parametrize(("usual", "warmup"), [(200, 4), (30, 30)])
def test_a_default_warm_up_fits_its_stage(ablate, usual, warmup):
    short = ("pretrain.tokens=5120", "pretrain.warmup_steps=null", "extend.enabled=false")
    ablate("run", "micro", *short, f"pretrain.usual_warmup_steps={usual}", "eval=none")
    rates = [row["lr"] for row in read_lines(ablate.stage("pretrain") / "metrics.jsonl")]
    assert len(rates) == 40
    assert rates.index(3e-3) == warmup - 1


@pytest.mark.parametrize("spelling", ["model=Tiny", "tokenizer=Toy", "start.model=off"])
def test_any_spelling_of_the_toy_gets_its_recipe(ablate, spelling):
    assert ablate.keys(spelling) == ablate.keys()


def test_a_job_smaller_than_trainings_takes_its_share_of_the_launchers_settings(ablate):
    slurm = ("hydra/launcher=submitit_slurm", "hydra.launcher.mem_gb=400", "runtime.processes=8")
    plan = ablate("plan", "uptrain", *slurm, "hydra.launcher.timeout_min=60", "--json").json
    asked = {
        (stage["kind"], *map(stage["resources"].get, ("gpus", "mem_gb", "timeout_min")))
        for stage in plan["stages"] + plan["data_stages"]
    }
    assert asked == {
        *((kind, 8, 400, 60) for kind in ("pretrain", "uptrain", "extend")),
        *((kind, 1, 50, 60) for kind in ("convert", "eval")),
        *((kind, 0, 50, 60) for kind in ("tokens", "items")),
    }


def test_a_users_model_preset_names_its_recipe(ablate):
    (ablate.folder / "model").mkdir()
    (ablate.folder / "model/mine.yaml").write_text("{recipe: 150m}")
    shown = ablate("run", "micro", "model=mine", "--cfg", "job", "--package", "extend.lr").out
    assert float(shown) == 6e-4


def test_widths_are_compared_as_sizes_or_as_shapes_only_once_the_study_says_which(ablate):
    study = ablate.study("sizes", "sweep: {factors: {size: {small: {}, large: {model.width: 40}}}}")
    assert "match.enabled=false to compare sizes" in ablate("plan", study, code=2).err

    def sizes(choice):
        return [
            cell["parameters"] for cell in ablate("plan", study, choice, "--json").json["cells"]
        ]

    assert sizes("match.enabled=false") == [57_504, 71_880]
    assert sizes("match.parameters=57504") == pytest.approx([57_504] * 2, rel=0.01)


def test_plan_reads_a_local_tokenizer_and_a_tasks_first_row(ablate):
    Tokenizer.of_bytes([f"<{n}>" for n in range(400)]).save(ablate.folder / "mine")
    assert "set it to" in ablate("plan", "micro", "tokenizer.name=mine", code=2).err
    (ablate.folder / "t.jsonl").write_text('{"context": "c", "query": "q", "answer": "a"}')
    assert "uses {question}" in ablate("plan", "micro", "eval.define.t.file=t.jsonl", code=2).err
