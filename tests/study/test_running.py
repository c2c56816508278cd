import json
import shutil

import pytest
import torch

from ablate.infer.engine import Engine
from ablate.study.execute import training
from tests.studies import outcomes, start

SWEEP = ("micro", "model.kv_heads=2,1", "model.window_ratio=0,0.5")


def test_a_second_run_does_nothing_and_a_new_seed_or_level_only_what_is_new(ablate):
    factors = "{model.kv_heads: [2, 1], model.window_ratio: [0, 0.5]}"
    study = ablate.study("grid", f"name: micro\nsweep: {{factors: {factors}}}")
    table = ablate("run", study).out
    assert "kv_heads:window_ratio" in table
    first = ablate.finished()
    assert len(first) == 16
    assert ablate("run", study).out == table
    assert ablate.finished() == first

    assert "4 cells and 8 runs" in ablate("run", study, "seed=0,1").out
    assert len(ablate.finished(kind="pretrain")) == 8
    report = ablate("run", study, "model.window_ratio=1").out
    assert "6 cells and 10 runs" in report
    assert "1 vs 0 " in report
    assert first.items() <= ablate.finished().items()


def test_more_items_or_another_metric_need_no_training_and_no_repeated_output(ablate, monkeypatch):
    ablate("run", "micro")
    trained = ablate.finished(kind="pretrain") | ablate.finished(kind="extend")
    asked, complete = [], Engine.complete

    def counting(self, prompts, *rest):
        if self.model.config.vocab_size == 576:  # Not a witness.
            asked.extend(prompts)
        return complete(self, prompts, *rest)

    monkeypatch.setattr(Engine, "complete", counting)
    ablate("run", "micro", "eval.samples=18")
    assert len(asked) == 2 * 2 * 6
    assert trained.items() <= ablate.finished().items()

    ablate("prune", "runs/micro", "--weights")
    ablate("run", "micro", "eval.define.toy_recall.kind=qa", "eval.define.toy_recall.metrics=f1")
    assert len(asked) == 2 * 2 * 6
    assert "were pruned" in ablate("run", "micro", "eval.samples=24", code=1).out


def test_an_inert_window_shares_its_pretraining_and_acts_after_extension(ablate):
    ablate("run", "micro", "model.window=32", "model.window_ratio=0,0.5")
    assert len(ablate.finished(kind="pretrain")) == 1
    first, second = (value for key, value in outcomes("runs/micro").items() if "extend" in key)
    assert not torch.equal(first["embedding.weight"], second["embedding.weight"])
    assert (
        "is inert in pretrain"
        in ablate("plan", "micro", "model.window=32", "model.window_ratio=0.5").out
    )


@pytest.mark.parametrize("decay", ["cosine", "constant"])
def test_extension_points_branch_from_one_pretraining(ablate, decay):
    reply = ablate("run", "micro", f"pretrain.decay={decay}", "extend.after=25%,0.5,1")
    assert "resuming at step 2" in reply.err
    assert "resuming at step 4" in reply.err
    ablate("run", "micro", f"pretrain.decay={decay}", "root=whole")
    branched, whole = outcomes("runs/micro"), outcomes("whole")
    torch.testing.assert_close({key: branched[key] for key in whole}, whole, atol=0, rtol=0)


def test_a_failing_cell_is_reported_and_the_others_finish(ablate, monkeypatch):
    def failing(trainer, *rest):
        if trainer.model.config.kv_heads == 1:
            raise RuntimeError("a cosmic ray")
        return train(trainer, *rest)

    train = training.train
    monkeypatch.setattr(training, "train", failing)
    reply = ablate("run", "micro", "model.kv_heads=1,2", code=1)
    assert reply.err.index("FAILED: RuntimeError: a cosmic ray") < reply.err.index("kv_heads=2")
    assert "1 of 2 runs that lack this score" in reply.out
    stages = ablate("status", "--json").json
    assert [stage["state"] for stage in stages] == ["failed", *["pending"] * 3, *["done"] * 4]
    assert "Traceback" in (ablate.folder / stages[0]["log"]).read_text()

    monkeypatch.setattr(training, "train", train)
    ablate("run", "micro", "model.kv_heads=1,2")
    assert set(ablate.states()) == {"done"}


def test_divergence_is_a_result_that_is_shown_and_not_retried(ablate):
    reply = ablate("run", "micro", "pretrain.lr=1e-3,1e30")
    assert "1 of 2 runs that diverged" in reply.out
    assert ablate.states()[4:] == ["diverged", "skipped", "skipped", "skipped"]
    assert "Launching" not in ablate("run", "micro", "pretrain.lr=1e-3,1e30").err


def test_a_moved_root_is_still_done(ablate):
    ablate("run", "micro")
    shutil.move("runs/micro", "else where's ${root}")
    assert (
        "Launching"
        not in ablate("run", "micro", r'root="else where\'s \${root}"'.replace("\\'", "'")).err
    )


def test_pruning_keeps_results_and_what_unfinished_stages_need(ablate):
    table = ablate("run", "micro").out
    assert (ablate.stage("pretrain") / "checkpoints").exists()
    shutil.rmtree(ablate.stage("extend"))
    ablate("prune", "runs/micro", "--weights")
    assert not (ablate.stage("pretrain") / "checkpoints").exists()
    assert ablate("run", "micro").out == table
    ablate("prune", "runs/micro", "--weights")
    assert not list(ablate.folder.rglob("*.safetensors"))
    assert ablate("run", "micro").out == table


def test_pruned_weights_are_named_by_plan_and_by_export(ablate):
    ablate("run", "micro")
    ablate("prune", "runs/micro", "--weights")
    assert "2 stages whose weights were pruned" in ablate("plan", "micro", "eval.samples=30").out
    assert "were pruned" in ablate("export", ablate.stage("extend"), "out", code=2).err


def test_a_stopped_run_says_where_it_goes_on_and_is_pruned_only_once_abandoned(ablate, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(training, "_save_model", interrupt)
        ablate("run", "micro", code=130)
    assert "goes on from step 8" in ablate("status").out
    checkpoints = ablate.stage("pretrain") / "checkpoints"
    ablate("prune", "runs/micro", "--abandoned")
    ablate("run", "micro", "pretrain.lr=0.02")
    assert "--abandoned frees" in ablate("prune", "runs/micro").out
    assert checkpoints.exists()
    ablate("prune", "runs/micro", "--abandoned")
    assert not checkpoints.exists()


def test_stepped_extension_uptraining_probes_and_speed(ablate):
    study = ablate.study(
        "everything",
        """
uptrain: {kv_heads: 1, share: 25%}
extend: {via: [48], batch_tokens: 192, rope: {method: yarn}}
eval: {probes: true, speed: true}
sweep: {factors: {eval.cache_bits: [16, 4]}}
""",
    )
    ablate("run", study)
    assert len(ablate.finished("runs/everything", "extend")) == 2
    ablate("report", "runs/everything")
    report = ablate.folder / "runs/everything/report"
    results = (report / "results.csv").read_text()
    for word in ("convert", "uptrain", "extend_48", "decode_tokens_per_second"):
        assert word in results
    assert {"probes.png", "pareto.pdf", "depths.png"} <= {
        path.name for path in report.glob("figures/*")
    }
    assert "needle_mass" in (report / "tables/probes.csv").read_text()


def test_a_stored_checkpoint_its_export_and_a_copy_score_as_in_their_study(ablate):
    ablate("run", "micro", "model.window_ratio=0.5", "model.qk_norm=layerwise")
    last = ablate("status", "--json").json[-1]["key"]
    expected = json.loads((ablate.folder / "runs/micro/stages" / last / "result.json").read_text())
    expected = [row for row in expected["scores"] if row["category"] != "validation"]
    options = ("eval=toy", "eval.lengths=[32,64]", "eval.samples=12", "precision=fp32", "--json")
    assert "Longablate" in ablate("export", ablate.stage("extend"), "exported").out
    shutil.copytree("exported", "copied")
    for model in (ablate.stage("extend"), "exported", "copied"):
        reply = ablate("eval", model, *options)
        assert reply.json == [{"start.model": str(model)} | row for row in expected]
    assert "Launching" not in reply.err


@pytest.mark.slow
def test_a_study_launched_twice_at_once_computes_each_stage_once(ablate):
    launches = [start("run", *SWEEP, "hydra/launcher=joblib") for _ in range(2)]
    outputs = [launch.communicate()[0] for launch in launches]
    assert [launch.returncode for launch in launches] == [0, 0], outputs
    assert "".join(outputs).count("step 8/8") == 4
    assert all("kv_heads:window_ratio" in output for output in outputs)


@pytest.mark.slow
@pytest.mark.parametrize("layout", ["runtime.context_parallel=2", "runtime.shards=1"])
def test_a_job_of_two_processes_gives_the_results_of_one(ablate, layout):
    ablate("run", "micro", "model.window_ratio=0.5", "model.kv_heads=1", "root=one")
    ablate(
        "run", "micro", "model.window_ratio=0.5", "model.kv_heads=1", "runtime.processes=2", layout
    )
    assert json.loads((ablate.stage("extend") / "result.json").read_text())["processes"] == 2
    torch.testing.assert_close(outcomes("runs/micro"), outcomes("one"), atol=1e-4, rtol=1e-4)


def test_a_redefined_level_does_not_pool_its_old_runs_with_the_new(ablate):
    text = "sweep: {{factors: {{attention: {{mha: {{}}, latent: {{model.latent_rank: {}}}}}}}}}"
    ablate("run", ablate.study("named", text.format(16)))
    assert (
        "2 cells and 3 runs" in ablate("run", ablate.study("named", text.format(8)), "seed=1").out
    )


def test_a_partial_rerun_keeps_the_other_cells_and_the_reference_levels(ablate):
    study = ablate.study(
        "lengths",
        """
eval: {lengths: []}
sweep:
  factors: {extend.length: [128, 64], model.kv_heads: [2, 1]}
  exclude: [{extend.length: 128, model.kv_heads: 2}]
""",
    )
    table = ablate("run", study).out
    assert "1 vs 2" in table
    assert ablate("run", study, "extend.length=64").out == table


@pytest.mark.slow
def test_stages_take_their_own_runtime_and_siblings_run_side_by_side(ablate):
    study = ("micro", "-m", "extend.lr=1e-3,2e-3", "extend.tokens=64000", "hydra/launcher=joblib")
    ablate("run", *study, "hydra.launcher.n_jobs=2", "runtime.pretrain.processes=2")
    assert json.loads((ablate.stage("pretrain") / "result.json").read_text())["processes"] == 2
    spans = []
    for folder in ablate.folder.glob("runs/micro/stages/extend-*"):
        assert json.loads((folder / "result.json").read_text())["processes"] == 1
        spans.append([(folder / name).stat().st_mtime for name in ("attempt.json", "result.json")])
    (_, first_end), (second_start, _) = sorted(spans)
    assert second_start < first_end


def test_yarn_on_global_layers_leaves_the_windowed_ones_alone_also_after_export(ablate):
    olmo = ("model.window_ratio=0.5", "model.qk_norm=layerwise", "model.norm_order=post")
    ablate("run", "micro", *olmo, "extend.rope.method=yarn", "extend.rope.layers=global")
    assert "Olmo3" in ablate("export", ablate.stage("extend"), "out").out
    ropes = json.loads((ablate.folder / "out/config.json").read_text())["rope_parameters"]
    assert ropes["sliding_attention"] == {"rope_type": "default", "rope_theta": 10_000}
    assert (ropes["full_attention"]["rope_type"], ropes["full_attention"]["factor"]) == ("yarn", 2)
