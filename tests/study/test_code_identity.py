"""An edit that changes the numbers is never reused or pooled, and no other edit retrains."""

import json
import os
import shutil
import subprocess
import sys
import zlib
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
import torch.nn.functional as F

import ablate as package
import evals.kinds.replies
import evals.sources.toy
from ablate.data import mixture
from ablate.data.building import whole
from ablate.data.tokenizer import Tokenizer
from ablate.infer.engine import Engine
from ablate.model import conversion, initialisation, layers, projections, rope
from ablate.model.config import ModelConfig
from ablate.study.identity.editions import Editions, difference, released_problems
from ablate.study.identity.problems import Learning
from ablate.train import trainer
from ablate.train.config import StageConfig
from analysis import Analysis
from tests.studies import outcomes, start


@pytest.mark.parametrize(
    "kind", sorted({row["kind"] for row, _ in released_problems()} - {"Reading"})
)
def test_todays_code_computes_as_the_release_did(kind):
    """The table's numbers come from the code of 0.2.0."""
    for row, problem in released_problems():
        if row["kind"] == kind:
            assert difference(row["witness"], problem.solve()) is None, row["when"]


def test_the_table_knows_todays_sources():
    """After an edit that changes no score, put the new digest in released.jsonl."""
    for row, problem in released_problems():
        if row["kind"] == "Reading":
            found = problem.solve()
            assert {m: found[m] for m in problem.modules}.items() <= row["witness"].items()


def wrapped(owner, name, change):
    original = getattr(owner, name)
    return owner, name, lambda *args, **options: change(original(*args, **options))


def decay_everything(model, stage):
    return torch.optim.AdamW(model.parameters(), stage.lr, stage.betas, 1e-8, stage.weight_decay)


def spare_the_norms(model, stage):
    kept = [w for w in model.parameters() if w.ndim == 1 or w is model.embedding.weight]
    rest = [w for w in model.parameters() if all(w is not each for each in kept)]
    groups = [{"params": rest}, {"params": kept, "weight_decay": 0}]
    return torch.optim.AdamW(groups, stage.lr, stage.betas, 1e-8, stage.weight_decay)


EDITS = {
    "gelu": ((F, "silu", F.gelu), "the model"),
    "a soft cap of 30": (wrapped(layers, "project", lambda x: 30 * (x / 30).tanh()), "the model"),
    "a clamp at 20": (
        wrapped(projections.GroupedAttention, "queries", lambda q: q.clamp(-20, 20)),
        "the model",
    ),
    "rope 1% faster": (wrapped(rope, "frequencies", lambda f: f * 1.01), "the model"),
    "queries 1% larger": (
        wrapped(projections.GroupedAttention, "queries", lambda q: q * 1.01),
        "the model",
    ),
    "no clipping": (
        (
            torch.nn.utils,
            "clip_grad_norm_",
            lambda weights, _, clip=torch.nn.utils.clip_grad_norm_: clip(weights, 1e9),
        ),
        "the optimiser",
    ),
    "adam's epsilon": (
        (torch.optim, "AdamW", partial(torch.optim.AdamW, eps=1e-7)),
        "the optimiser",
    ),
    "a decaying embedding": ((trainer, "_adamw", decay_everything), "the optimiser"),
    "norms without decay": ((trainer, "_adamw", spare_the_norms), "the optimiser"),
    "a late drop in the rate": (
        (
            StageConfig,
            "learning_rate",
            lambda self, n, old=StageConfig.learning_rate: old(self, n) / (1 + (n > 900)),
        ),
        "the schedule",
    ),
    "a cut at two deviations": ((initialisation, "_TRUNCATION", 2.0), "the initial values"),
    "another order": (
        (mixture.Mixture, "_row", lambda self, n, row=mixture.Mixture._row: row(self, n ^ 1)),
        "the batches",
    ),
}


@pytest.mark.parametrize("edit", EDITS)
def test_a_witness_names_a_small_edit(tmp_path, monkeypatch, edit):
    problem = Learning.of(ModelConfig(layers=32), StageConfig(), is_fresh=True)
    patch, part = EDITS[edit]
    monkeypatch.setattr(*patch)
    [edition] = Editions(tmp_path).of(problem)
    assert edition.others == {"released": part}


def test_a_witness_is_the_same_without_this_machines_vector_instructions():
    """A job's node need not be like the login node."""
    code = """import json
from ablate.model.config import ModelConfig
from ablate.study.identity.problems import Learning
from ablate.train.config import StageConfig
model = ModelConfig(layers=32, kv_heads=1, norm_order="post", window_ratio=0.75)
print(json.dumps(Learning.of(model, StageConfig(), True).solve()))"""
    plain = os.environ | {"ATEN_CPU_CAPABILITY": "default", "MKL_CBWR": "COMPATIBLE"}
    there = json.loads(subprocess.check_output([sys.executable, "-c", code], env=plain))
    model = ModelConfig(layers=32, kv_heads=1, norm_order="post", window_ratio=0.75)
    assert difference(there, Learning.of(model, StageConfig(), True).solve()) is None


def test_other_code_is_neither_reused_nor_pooled_and_the_old_results_come_back(ablate, monkeypatch):
    table = ablate("run", "micro").out
    before = ablate.finished()
    with monkeypatch.context() as patch:
        patch.setattr(F, "silu", F.relu)
        said = "The code has changed (the model), so these stages are redone: 1 pretrain, 2 eval"
        assert said in ablate("plan", "micro").out
        assert "Other code trained 1 earlier runs" in ablate("run", "micro", "seed=1").err
        assert list(Analysis("runs/micro").results.runs["seed"]) == [1]
        assert said in ablate("run", "micro").err
        assert len(ablate.finished(kind="pretrain")) == 3
        ablate("run", "micro", "root=fresh")
        fresh, edited = outcomes("fresh"), outcomes("runs/micro")
        torch.testing.assert_close({key: edited[key] for key in fresh}, fresh, atol=0, rtol=0)
        assert not fresh.keys() & before.keys()
    again = ablate("run", "micro")
    assert "Launching" not in again.err
    assert again.out == table
    assert before.items() <= ablate.finished().items()


def test_an_edit_redoes_only_the_cells_that_run_it(ablate, monkeypatch):
    study = ("micro", "model.latent_rank=off,8")
    ablate("run", *study)
    monkeypatch.setattr(projections, "_LATENT_EPS", 0.1)
    states = [stage["state"] for stage in ablate("plan", *study, "--json").json["stages"]]
    assert states == ["done"] * 4 + ["pending"] * 4


def harsher(kind, *rest, score=evals.kinds.replies.score_reply):
    return {name: value / 2 for name, value in score(kind, *rest).items()}


@pytest.mark.parametrize(
    ("patch", "part", "redone"),
    [
        (wrapped(Tokenizer, "decode", str.upper), "the replies", {"eval"}),
        ((evals.kinds.replies, "score_reply", harsher), "the metrics", {"eval"}),
        ((evals.sources.toy, "DEPTHS", (0.5,) * 6), "the task source toy", {"eval"}),
        (
            wrapped(Engine, "token_losses", lambda losses: [2 * each for each in losses]),
            "the model",
            {"eval"},
        ),
        (
            (whole, "zlib", SimpleNamespace(crc32=zlib.adler32)),
            "tokenising",
            {"pretrain", "convert", "uptrain", "extend", "eval"},
        ),
        (
            (conversion, "_KV_WEIGHTS", ()),
            "the conversion",
            {"convert", "uptrain", "extend", "eval"},
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_each_kind_of_code_redoes_the_stages_that_it_reaches(
    ablate, monkeypatch, patch, part, redone
):
    study = ("micro", "uptrain.kv_heads=1", "uptrain.method=random")
    ablate("run", *study)
    before = ablate.finished()
    monkeypatch.setattr(*patch)
    assert f"The code has changed ({part})" in ablate("run", *study).err
    assert {key.partition("-")[0] for key in ablate.finished().keys() - before} == redone
    assert before.items() <= ablate.finished().items()


def test_a_new_metric_is_another_protocol_and_asks_the_model_nothing(ablate, monkeypatch):
    ablate("run", "micro")
    ablate("prune", "runs/micro", "--weights")
    old = Analysis("runs/micro")
    monkeypatch.setattr(evals.kinds.replies, "score_reply", harsher)
    ablate("run", "micro")
    new = Analysis("runs/micro")
    assert (old.cells["mean"][0], new.cells["mean"][0]) == pytest.approx((100 / 6, 100 / 12))
    assert set(new.outcome.rows["protocol"]).isdisjoint(old.outcome.rows["protocol"])


def test_an_edit_to_decoding_does_not_reuse_stored_replies(ablate, monkeypatch):
    package.Study("micro").run()
    monkeypatch.setattr(*wrapped(Tokenizer, "decode", lambda text: f"{text}!"))
    package.Study("micro").run()
    assert package.Study("micro").items()["reply"].str.endswith("!").all()


def test_a_label_redoes_what_no_witness_can_see(ablate):
    ablate("run", "micro")
    said = ablate("run", "micro", "code_label=fp8").err
    assert "(code_label), so these stages are redone: 1 pretrain, 2 eval, 1 extend" in said
    assert len(list(ablate.folder.glob("runs/micro/outputs/*"))) == 4


@pytest.mark.parametrize("mode", [torch.no_grad, partial(torch.autocast, "cpu")])
def test_the_callers_torch_modes_are_no_edit(ablate, mode):
    with mode():
        keys = ablate.keys("micro")
    assert keys == ablate.keys("micro")


def test_code_that_cannot_run_shrunk_is_told_apart_by_its_source(ablate, monkeypatch):
    def picky(self, x, forward=layers.SwiGLU.forward):
        assert x.shape[1] % 32 == 0, "needs a multiple of 32"
        return forward(self, x)

    stock = ablate.keys("micro")
    monkeypatch.setattr(layers.SwiGLU, "forward", picky)
    assert "needs a multiple of 32" in ablate("run", "micro").err
    assert not ablate.finished().keys() & set(stock)
    assert "Launching" not in ablate("run", "micro").err


@pytest.mark.slow
@pytest.mark.parametrize("elsewhere", ["runtime.processes=2", "hydra/launcher=joblib"])
def test_workers_that_lack_a_patch_fail_and_store_nothing(ablate, monkeypatch, elsewhere):
    monkeypatch.setattr(trainer, "_adamw", decay_everything)
    reply = ablate("run", "micro", elsewhere, code=1)
    assert "runs other code than was planned (the optimiser)" in reply.out
    assert not ablate.finished()


@pytest.mark.slow
def test_edits_to_the_files_between_commands(ablate):
    code = ablate.folder / "code"
    for name in ("ablate", "ablate_base", "evals", "analysis", "conf", "sweeps"):
        shutil.copytree(Path(package.__path__[0]).with_name(name), code / name)
    environment = os.environ | {"PYTHONPATH": str(code), "PYTHONDONTWRITEBYTECODE": "1"}

    def newly_run(file=None, old="", new=""):
        if file:
            assert old in (code / file).read_text()
            (code / file).write_text((code / file).read_text().replace(old, new))
        before = ablate.finished()
        process = start("run", "micro", env=environment)
        output = process.communicate()[0]
        assert process.returncode == 0, output
        assert ("set code_label" in output) == new.startswith("(g :=")
        return {key.partition("-")[0] for key in ablate.finished().keys() - before}

    def planned_as_done():
        plan = start("plan", "micro", "--json", env=environment, stderr=None).communicate()[0]
        return {stage["state"] for stage in json.loads(plan)["stages"]} == {"done"}

    assert newly_run() == {"pretrain", "extend", "eval"}
    assert not newly_run("evals/metrics.py", "\nScores =", '\n# A note.\n"""More."""\nScores =')
    assert not newly_run(
        "ablate/model/layers.py", "F.silu(self.gate(x))", "(g := self.gate(x)) * g.sigmoid()"
    )
    assert newly_run("evals/metrics.py", "gold.lower() in text.lower()", "gold in text") == {"eval"}
    assert newly_run("ablate/model/layers.py", "g.sigmoid()", "(g > 0)") == {
        "pretrain",
        "extend",
        "eval",
    }
    assert not newly_run("ablate/model/layers.py", "(g > 0)", "g.sigmoid()")
    assert planned_as_done()
    (code / "ablate/model/rope.py").write_text(
        (code / "ablate/model/rope.py").read_text().replace("base = 1.0 /", "base = 1.1 /")
    )
    assert not planned_as_done()
