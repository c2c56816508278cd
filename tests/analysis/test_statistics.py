from dataclasses import replace
from itertools import product

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from scipy import stats
from statsmodels.stats.multitest import multipletests
from statsmodels.stats.power import TTestPower

from analysis import Analysis, AnalysisError, Results, load
from analysis.report.figures.cells import depth_means
from analysis.results import score_table
from analysis.sources.olmpool import TABLE
from tests.analysis.simulation import PLANTED, simulated


@pytest.fixture
def analyse(tmp_path):
    def of(table, **options):
        pd.DataFrame(table).to_csv(tmp_path / "table.csv", index=False)
        return Analysis(load(tmp_path / "table.csv", options.get("factors", ())), **options)

    return of


def noisy(levels, seeds, random_seed=0):
    table = pd.DataFrame(product(*levels.values(), range(seeds)), columns=[*levels, "seed"])
    return table.assign(value=np.random.default_rng(random_seed).normal(50 + table["seed"], 3))


def test_an_interaction_is_the_difference_of_differences(analyse):
    analysis = analyse({"a": [0, 1, 0, 1], "b": [0, 0, 1, 1], "score": [50, 48, 47, 35]})
    assert dict(analysis.effects[["term", "estimate"]].to_numpy()) == {"a": -7, "b": -8, "a:b": -10}
    both = analysis.conditional.query("factor == 'a' and level == '1'").iloc[0]
    assert list(both[["estimate", "observed", "additive"]]) == [-12, 35, 45]
    assert "by -2.0 with b=0 and by -12.0 with b=1" in analysis.findings()[-1]


@pytest.mark.parametrize("dropped", [[], [0, 4, 13]])
def test_effects_equal_least_squares_with_seed_blocks(analyse, dropped):
    table = noisy({"a": "xyz", "b": "uv"}, 3).drop(dropped).sort_values(["a", "b"])
    effects = analyse(table).effects.set_index(["term", "contrast"])
    model = smf.ols("value ~ a * b + C(seed)", table).fit()
    for row, hypothesis in {
        ("a:b", "(z vs x) x (v vs u)"): {"a[T.z]:b[T.v]": 1},
        ("a", "y vs x"): {"a[T.y]": 1, "a[T.y]:b[T.v]": 1 / 2},
        ("b", "v vs u"): {"b[T.v]": 1, "a[T.y]:b[T.v]": 1 / 3, "a[T.z]:b[T.v]": 1 / 3},
    }.items():
        weights = [hypothesis.get(name, 0) for name in model.params.index]
        pooled, own = model.t_test(weights), model.t_test(weights, model.cov_HC2)
        actual = effects.loc[row]
        assert actual["estimate"] == pytest.approx(pooled.effect[0])
        assert actual["std_error"] == pytest.approx(max(pooled.sd.item(), own.sd.item()))
        assert model.df_resid / 2 < actual["df"] <= model.df_resid + 1e-9
        margin = stats.t.ppf(0.975, actual["df"]) * actual["std_error"]
        assert actual["ci_high"] - actual["estimate"] == pytest.approx(margin)
        assert actual["estimate"] - actual["ci_low"] == pytest.approx(margin)
        assert actual["p_value"] == pytest.approx(
            2 * stats.t.sf(abs(actual["estimate"]) / actual["std_error"], actual["df"])
        )
    holm = multipletests(effects["p_value"], method="holm")[1]
    assert list(effects["p_adjusted"]) == pytest.approx(holm)


def test_two_cells_are_a_paired_test_if_they_share_seeds_and_an_unpaired_one_if_not(analyse):
    table = noisy({"a": "xy"}, 6)
    first, second = (rows["value"] for _, rows in table.groupby("a"))
    assert analyse(table).effects["p_value"][0] == pytest.approx(
        stats.ttest_rel(first, second).pvalue
    )
    apart = analyse(table.assign(seed=table.index))
    assert apart.effects["p_value"][0] == pytest.approx(stats.ttest_ind(first, second).pvalue)
    assert "share no seeds" in " ".join(apart.caveats())


def test_one_seed_gives_no_significance_however_many_items_agree():
    analysis = Analysis(simulated(np.random.default_rng(0), seeds=1, clusters=500))
    assert analysis.effects["item_error"].between(0.1, 2).all()
    assert analysis.effects[["std_error", "ci_low", "p_value", "p_adjusted"]].isna().all(axis=None)
    assert "With one seed, noise is unknown" in " ".join(analysis.caveats())


def test_rows_of_one_question_count_once():
    results = simulated(np.random.default_rng(0), seeds=2)
    repeated = replace(results, load_items=lambda: pd.concat([results.items] * 10))
    pd.testing.assert_frame_equal(Analysis(repeated).effects, Analysis(results).effects)


@pytest.mark.slow
@pytest.mark.parametrize(("seeds", "shared"), [(2, None), (5, None), (3, "b")])
def test_intervals_cover_the_planted_effects(seeds, shared):
    random, planted = np.random.default_rng(seeds), list(PLANTED.values())
    tables = (Analysis(simulated(random, seeds, shared=shared)).effects for _ in range(1000))
    coverage = np.mean([(t["ci_low"] <= planted) & (t["ci_high"] >= planted) for t in tables], 0)
    print(dict(zip(PLANTED, coverage, strict=True)))
    assert ((coverage >= 0.93) & (coverage <= 0.97)).all(), coverage


@pytest.mark.slow
@pytest.mark.parametrize("seeds", [2, 5])
def test_intervals_cover_where_half_the_cells_are_at_a_ceiling(seeds):
    random, covered = np.random.default_rng(seeds), []
    for _ in range(500):
        results = simulated(random, seeds, clusters=2, rows=1)
        spread = np.where(results.design["a"] == 1, 5, 0.5)
        scores = results.scores.assign(value=random.normal(50, spread))
        study = Analysis(replace(results, scores=scores, load_items=pd.DataFrame))
        noisy_half = study.conditional.query("given == 'a' and level == '1'")
        means = study.cells.query("a == 1")[["ci_low", "ci_high"]] - 50
        tables = (study.effects, noisy_half, means)
        covered.append([(table["ci_low"] * table["ci_high"] <= 0).mean() for table in tables])
    print("Effects, and the noisy half's effects and means:", coverage := np.mean(covered, 0))
    assert (coverage >= 0.9).all()


def two_checkpoints(first, second):
    results = simulated(np.random.default_rng(0), seeds=1, clusters=len(first), rows=1)
    items = results.items.head(2 * len(first)).assign(value=[*first, *second])
    means = [np.mean(first), np.mean(second)]
    scores = results.scores.head(2).assign(value=means, weights=["given-1", "given-2"])
    design, runs = results.design[["c"]].head(2), results.runs.head(2)
    return Analysis(Results("two", design, runs, scores, load_items=lambda: items))


def test_given_checkpoints_get_a_paired_test_over_their_items():
    first, second = np.random.default_rng(0).normal(50, 9, (2, 40))
    analysis = two_checkpoints(first, second)
    assert analysis.effects["p_value"][0] == pytest.approx(stats.ttest_rel(first, second).pvalue)
    assert "items alone" in " ".join(analysis.caveats())
    fitted = Analysis(analysis.results, formula="c").effects
    assert fitted["p_value"][0] == pytest.approx(analysis.effects["p_value"][0])


def test_six_wins_and_no_losses_have_an_exact_p_of_one_in_32():
    analysis = two_checkpoints([100] * 50 + [0] * 50, [100] * 56 + [0] * 44)
    assert list(analysis.effects.loc[0, ["estimate", "p_value"]]) == pytest.approx([6, 0.03125])


def test_runs_that_share_a_pretraining_are_not_independent_evidence():
    results = simulated(np.random.default_rng(0), seeds=4, shared="b")
    effects = Analysis(replace(results, load_items=pd.DataFrame)).effects.set_index("term")
    table = results.long_form().astype(dict.fromkeys("abc", int))
    pretrainings = table.groupby(["a", "c", "seed"], as_index=False)["value"].mean()
    model = smf.ols("value ~ I(a - 0.5) * I(c - 0.5) + C(seed)", pretrainings).fit()
    assert effects.loc["a", "std_error"] == pytest.approx(model.bse["I(a - 0.5)"])
    assert effects.loc["a", "df"] == pytest.approx(model.df_resid)
    assert effects.loc["b", "std_error"] < effects.loc["a", "std_error"]


def test_one_pretraining_for_all_of_a_seeds_cells_is_that_seeds_block():
    results = simulated(np.random.default_rng(0), seeds=3)
    shared = Analysis(replace(results, runs=results.runs.assign(origin=results.runs["seed"])))
    pd.testing.assert_frame_equal(shared.effects, Analysis(results).effects)
    pd.testing.assert_frame_equal(shared.cells, Analysis(results).cells)


def test_terms_that_an_empty_cell_hides_are_named(analyse):
    table = noisy({"a": "xy", "b": "uv"}, 2).query("not (a == 'y' and b == 'v')")
    for analysis in (analyse(table), analyse(table, formula="a * b")):
        effects = analysis.effects.set_index("term")
        assert effects.loc["a:b", "note"] == "not estimable"
        assert np.isnan(effects.loc["a:b", "estimate"])
        means = table.query("b == 'u'").groupby("a")["value"].mean()
        assert effects.loc["a", "estimate"] == pytest.approx(means["y"] - means["x"])
        assert "a:b" in " ".join(analysis.caveats())


def test_a_factor_left_out_of_the_tables_is_averaged_over_and_is_not_noise(analyse):
    table = noisy({"a": "xy", "b": "uv"}, 1)
    assert analyse(table, factors=["a"]).effects["p_value"].isna().all()


def test_seeds_needed_agree_with_a_paired_power_analysis(analyse):
    table = noisy({"a": "xy"}, 4)
    spread = np.diff(table.pivot(index="seed", columns="a", values="value")).std(ddof=1)
    expected = TTestPower().solve_power(2 / spread, alpha=0.05, power=0.8)
    assert analyse(table).seeds_needed(2)["seeds_needed"][0] == np.ceil(expected)


def test_runs_under_another_protocol_are_named_and_never_pooled(analyse):
    table = noisy({"a": "xy"}, 3).assign(protocol=[*"ppppp", "q"])
    analysis = analyse(table)
    assert len(analysis.outcome.values) == 5
    assert "another protocol than the rest (a=y, seed 2)" in " ".join(analysis.caveats())


def test_the_score_weighs_categories_equally_and_needs_every_task(analyse):
    tasks = {"task": ["t1", "t2", "t3"], "category": ["c1", "c1", "c2"], "value": [10, 20, 45]}
    table = pd.concat([pd.DataFrame(tasks).assign(a=level, seed=0) for level in "xyz"]).iloc[:-1]
    analysis = analyse(table)
    assert list(analysis.outcome.values) == [30, 30]
    assert "lack this score (a=z" in " ".join(analysis.caveats())
    assert set(analysis.effects_by("category")["category"]) == {"c1", "c2"}


def test_the_pareto_front_and_the_ranking_of_an_early_extension(analyse):
    table = {"arch": [*"wxyz"], "kv_cache_bytes": [1, 2, 2, 8], "value": [30, 50, 40, 45]}
    analysis = analyse(table)
    assert list(analysis.pareto.query("on_front")["arch"]) == ["w", "x"]
    assert analysis.best_within(100)["arch"] == "x"
    table = {"extend.after": np.repeat([1, 0.1, 0.5], 3), "arch": [*"xyz"] * 3}
    ranking = analyse(table | {"value": [1, 2, 3, 3, 2, 1, 2, 4, 9]}).ranking
    assert list(ranking["kendall_tau"]) == pytest.approx([-1, 1, 1])


def test_olmpool_gives_the_published_fits(analyse):
    analysis = Analysis(load("olmpool"))
    [count] = analysis.signals.to_dict("records")
    assert count["slope"] == pytest.approx(-5.70, abs=0.005)
    assert (count["r2"], count["leave_one_out_r2"]) == pytest.approx((0.676, 0.607), abs=0.0005)
    raw = Analysis(
        load(TABLE),
        formula="helmet_32k ~ swa*I(kv_heads < 32) + I(qk_norm != 'none') + pretrain_ctx",
    )
    for effects in (analysis.effects, raw.effects):
        [interaction] = effects[effects["term"].str.contains(":")].to_dict("records")
        assert (interaction["estimate"], interaction["std_error"]) == pytest.approx(
            (-6.109, 3.016), abs=0.0005
        )


def test_choosing_levels_is_analysing_a_table_without_the_others(analyse):
    table = noisy({"a": "xyz", "b": [8192, 4096]}, 3)
    chosen = analyse(table, where={"a": ["Z", "x"], "b": ["8k", 4096]})
    without = analyse(table[table["a"] != "y"].sort_values("a", ascending=False, kind="stable"))
    pd.testing.assert_frame_equal(chosen.effects, without.effects)
    assert chosen.caveats()[0].startswith("Only 12 of 18 runs are used: a=z or x;")
    one = analyse(table, where={"a": "y", "b": "4k"})
    values = table.query("a == 'y' and b == 4096")["value"]
    assert one.cells["ci_low"][0] == pytest.approx(
        stats.ttest_1samp(values, 0).confidence_interval()[0]
    )
    with pytest.raises(AnalysisError, match="no level of a called w"):
        analyse(table, where={"a": "w"})


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        ({0: 90, 0.4: 90}, {0.4: 10, 1: 10}, [50, 50, 50]),
        ({0: 100, 0.4: 60}, {0.4: 60, 1: 0}, [100, 60, 0]),
        ({0: 100, 0.2: 80}, {0.8: 20, 1: 0}, [100, 80, 20, 0]),
    ],
)
def test_the_depth_figure_tells_depths_from_tasks(first, second, expected):
    results = simulated(np.random.default_rng(0), seeds=1, clusters=2, rows=1)
    items = pd.concat(
        results.items.assign(task=task, depth=[*scores] * 8, value=[*scores.values()] * 8)
        for task, scores in (("t", first), ("u", second))
    ).astype({"task": "category"})
    scores = score_table(pd.concat([results.scores, results.scores.assign(task="u")]))
    means = depth_means(Analysis(replace(results, scores=scores, load_items=lambda: items)))
    assert list(means.query("run == 0")["value"]) == pytest.approx(expected, abs=1e-6)


def test_runs_whose_contexts_were_cut_differently_are_named():
    results = simulated(np.random.default_rng(0), seeds=1)
    for cuts, is_named in (([3] * 8, False), ([3] * 7 + [2], True)):
        scores = results.scores.assign(items=9, truncated=5, lost_answers=cuts)
        caveats = " ".join(Analysis(replace(results, scores=scores)).caveats())
        assert ("cut contexts differently" in caveats) == is_named


def test_a_cell_of_one_run_has_the_pooled_interval(analyse):
    table = noisy({"a": "xyz"}, 5).head(11).assign(seed=range(11))
    model = smf.ols("value ~ 0 + a", table).fit()
    cell = analyse(table, factors=["a"]).cells.iloc[-1]
    assert [cell["ci_low"], cell["ci_high"]] == pytest.approx(list(model.conf_int().iloc[-1]))


def test_tasks_add_their_item_noise_with_welchs_degrees_of_freedom():
    random = np.random.default_rng(0)
    many, few = random.normal(0, 1, 50), random.normal(0, 9, 3)
    one, other = (two_checkpoints(0 * each, each).results for each in (many, -few))
    items = pd.concat([one.items, other.items.assign(task="few")]).astype({"task": "category"})
    scores = score_table(pd.concat([one.scores, other.scores.assign(task="few")]))
    effect = Analysis(replace(one, scores=scores, load_items=lambda: items)).effects.iloc[0]
    welch = stats.ttest_ind(many, few, equal_var=False)
    assert list(effect[["df", "p_value"]]) == pytest.approx([welch.df, welch.pvalue])
