"""Estimates from labels, against weighted regressions that know the true form."""

import numpy as np
import pandas as pd
import pytest
from measured import EFFECT, QUICK, ROLES, calls, hidden, labels_of
from scipy.special import expit
from support import assert_recovers, assert_same

import nos_dask as nos


def measure(frame, **options):
    plan = nos.select(hidden(frame), **QUICK | options)
    return plan, plan.fit(labels_of(plan, frame), y="y")


def weighted_regression(frame, plan, instrument="d"):
    """The effect and its robust standard error, on the labelled rows weighted by 1 / chance."""
    rows = frame.merge(plan.rows, on="id")
    rows = rows.assign(one=1.0, weight=rows.get("w", 1) / rows["chance"])
    x, z = (rows[[own, "x0", "x1", "one"]].to_numpy() for own in ("d", instrument))
    z = z * rows[["weight"]].to_numpy()
    bread = np.linalg.inv(z.T @ x)
    beta = bread @ z.T @ rows["y"].to_numpy()
    errors = bread[0] @ z.T * (rows["y"] - x @ beta)
    return beta[0], np.sqrt(errors @ errors)


def assert_near(result, coef, se):
    assert abs(result.coef.iloc[0] - coef) < 0.4 * se
    assert result.se.iloc[0] == pytest.approx(se, rel=0.1)


@pytest.mark.parametrize("method", ["optimal", "uniform"])
@pytest.mark.parametrize("n", [6_000, 60_000])
def test_the_estimate_is_that_of_the_weighted_regression(method, n):
    frame = calls(n)
    plan, result = measure(frame, r=1_500, method=method)
    assert_near(result, *weighted_regression(frame, plan))
    assert (result.n, result.r, result.method) == (n, 1_500, method)
    assert (1 / plan.rows["chance"]).sum() == pytest.approx(n, rel=0.1)


def test_instruments_and_weights():
    frame = calls(20_000).rename(columns={"d": "z"})
    frame["d"] = frame["z"] + frame["u"] + np.random.default_rng(1).normal(size=len(frame))
    frame["y"] = EFFECT * frame["d"] + 2 * frame["x0"] + frame["u"]
    frame["w"] = 1 + frame["id"] % 3
    plan, result = measure(frame, z="z", weights="w", r=2_000)
    coef, se = weighted_regression(frame, plan, "z")
    # Every row's d - z tells half of the noise's variance, which the regression cannot use.
    assert 0.65 * se < result.se.iloc[0] < 0.85 * se
    assert abs(result.coef.iloc[0] - coef) < 2.5 * se
    assert_recovers(result, EFFECT, 0.02)
    assert result.first_stage["F"].iloc[0] > 1_000


def test_measuring_every_row_is_the_ordinary_analysis():
    frame = calls(3_000)
    plan, result = measure(frame, r=3_000)
    whole = nos.fit(frame, y="y", d="d", x="x*", learner="lasso", seed=1)
    assert_near(result, whole.coef.iloc[0], whole.se.iloc[0])
    assert (plan.rows["chance"] == 1).all()
    assert result.shares["sampling"].iloc[0] == 0


def test_a_rare_treatment_and_a_binary_outcome():
    frame, rng = calls(40_000), np.random.default_rng(1)
    frame["d"] = np.where(rng.random(len(frame)) < expit(0.4 * frame["x0"] - 3), "new", "a script")
    chance = 0.3 + 0.15 * np.tanh(frame["x0"]) + 0.2 * (frame["d"] == "new")
    frame["y"] = np.where(rng.random(len(frame)) < chance, "yes", "no")
    (plan, best), (_, even) = (measure(frame, r=1_500, method=m) for m in ("optimal", "uniform"))
    assert_recovers(best, 0.2, 0.03)
    assert (best.se / even.se).iloc[0] ** 2 < 1 / 3
    assert (frame.merge(plan.rows)["d"] == "new").mean() == pytest.approx(0.5, abs=0.05)
    assert best.facts.coded_as_one == {"y": "yes", "d": "new"}
    assert "extend the plan" in best.advice


def test_clusters_count_the_shocks_that_they_share():
    frame, rng = calls(20_000), np.random.default_rng(1)
    frame["shop"] = shop = rng.integers(200, size=len(frame))
    v, shock = rng.normal(size=(2, 200))[:, shop]
    frame["d"] = 0.7 * frame["x0"] + v
    frame["y"] = EFFECT * frame["d"] + frame["x0"] + shock + frame["u"]
    plan, result = measure(frame, r=3_000, cluster="shop")
    weight = 1 / frame["id"].map(plan.rows.set_index("id")["chance"]).fillna(np.inf)
    errors = np.bincount(shop, v * (shock + frame["u"]) * weight) / (v @ v)
    assert result.se.iloc[0] == pytest.approx(np.linalg.norm(errors), rel=0.15)
    assert result.se.iloc[0] > 2 * measure(frame.drop(columns="shop"), r=3_000)[1].se.iloc[0]
    assert_recovers(result, EFFECT, 0.1)


def test_groups_get_their_own_effects_and_small_ones_enough_rows():
    frame = calls(20_000)
    frame["site"] = np.where(frame["id"] % 10 == 0, "small", "large")
    frame["y"] += 2 * frame["d"] * (frame["site"] == "small")
    plan, result = measure(frame, r=2_000, by="site")
    assert_recovers(result.groups, [EFFECT, EFFECT + 2], 0.04)
    for site, own in frame.groupby("site"):
        se = weighted_regression(own, plan)[1]
        assert result.groups.se[site, "d"] == pytest.approx(se, rel=0.15)
    with pytest.raises(nos.IdentificationError, match="0 rows have labels where 'site' is 'small'"):
        plan.fit(labels_of(plan, frame).query("id % 10 > 0"), y="y")


def test_a_criterion_favours_its_treatment():
    frame = calls(20_000).assign(e=np.random.default_rng(1).normal(size=20_000))
    first, second = (measure(frame, d=["d", "e"], r=2_000, criterion=c)[1] for c in "de")
    assert first.se["d"] < 0.85 * second.se["d"]
    assert second.se["e"] < 0.85 * first.se["e"]
    assert_recovers(first, [EFFECT, 0], 0.04)


class TestProxy:
    frame = calls(40_000)
    junk = np.random.default_rng(1).normal(size=len(frame))

    @pytest.fixture(scope="class")
    @classmethod
    def without(cls):
        return measure(cls.frame, r=1_000)[1]

    def test_a_good_one_shortens_the_interval_though_biased_by_arm(self, without):
        score = 1e6 + 30 * (self.frame["y"] + 0.5 * self.junk + 3 * self.frame["d"])
        result = measure(self.frame.assign(x_score=score), r=1_000, proxy="x_score")[1]
        assert (result.se / without.se).iloc[0] ** 2 < 0.3
        assert result.facts.controls == 2  # the pattern leaves the proxy out
        assert_recovers(result, EFFECT, 0.02)

    @pytest.mark.parametrize(
        "score",
        [junk, junk + 2 * frame["d"], frame["x0"], frame["d"], 7.0, 1 / junk],
        ids=["noise", "biased", "a control", "the treatment", "constant", "wild"],
    )
    def test_a_useless_one_costs_nothing(self, without, score):
        result = measure(self.frame.assign(score=score), r=1_000, proxy="score")[1]
        assert (result.se / without.se).iloc[0] < 1.05
        assert_recovers(result, EFFECT, 0.04)
        assert "The proxy 'score' tells nothing" in repr(result)


def test_a_later_wave_goes_where_the_noise_is_and_reaches_its_target():
    frame = calls(40_000)
    loud = frame["x1"] > 1
    frame["y"] += 5 * frame["u"] * loud
    plan = nos.select(hidden(frame), **ROLES, r=1_000)
    more = plan.extend(labels_of(plan, frame), y="y", target_se=0.028)
    assert not set(more.rows["id"]) & set(plan.rows["id"])
    shares = [loud[wave["id"] - 100].mean() for wave in more.waves]
    assert shares[0] < 0.2 < 0.35 < shares[1]
    assert f"0.028 takes about {len(more.rows):,} more labels" in repr(more)
    result = more.fit(labels_of(more, frame), y="y")
    assert result.se.iloc[0] == pytest.approx(0.028, rel=0.15)
    assert_recovers(result, EFFECT, 0.04)
    assert (result.se < 0.9 * measure(frame, r=result.r)[1].se).all()

    done = more.extend(labels_of(more, frame), y="y", target_se=0.05)
    assert done.rows.empty
    assert "0.05 is met" in repr(done)
    assert_same(done.fit(labels_of(more, frame), y="y"), result)
    with pytest.raises(nos.OptionError, match=r"target_se = 0.005 is out of reach"):
        done.extend(labels_of(more, frame), y="y", target_se=0.005)


def test_work_that_stopped_partway_is_a_smaller_plan():
    frame = calls()
    plan = nos.select(hidden(frame), **QUICK, r=1_000)
    labels = labels_of(plan, frame)
    stopped = plan.fit(labels.assign(y=labels["y"].head(400)), y="y")
    assert_same(stopped, measure(frame, r=400)[1])
    assert "400 of the plan's 1,000 rows" in repr(stopped)
    assert "600 rows lie below the last label" in repr(stopped)
    assert "assumes" not in repr(stopped)


def test_gaps_that_depend_on_the_arm_are_weighted_back():
    frame, rng = calls(40_000), np.random.default_rng(1)
    frame["d"] = 1.0 * (rng.random(len(frame)) < 0.1)
    frame["y"] = EFFECT * frame["d"] + frame["x0"] + frame["u"]
    plan = nos.select(hidden(frame), **QUICK, r=4_000)
    rows = frame.merge(plan.rows)
    answered = rows[rng.random(len(rows)) < np.where(rows["d"], 0.2, 0.9)]
    with pytest.warns(nos.NosWarning, match="assumes that such gaps have nothing to do"):
        result = plan.fit(answered[["id", "y"]], y="y")
    se = np.sqrt(np.sum(1 / answered["d"].value_counts()))  # of a difference in means
    assert result.se.iloc[0] == pytest.approx(se, rel=0.15)
    assert_recovers(result, EFFECT, 0.07)


def test_a_rare_event_is_warned_of():
    frame = calls()
    plan = nos.select(hidden(frame), **QUICK, r=300)
    with pytest.warns(nos.NosWarning, match="A few labels make most of the variance"):
        plan.fit(plan.rows.assign(y=np.arange(300) % 100 == 0), y="y")


def test_neither_chunks_nor_threads_matter(batches_read):
    frame = calls(9_000).assign(score=lambda t: t["y"] + t["x1"] ** 2 - 0.5 * t["u"])
    frame["y"] += frame["u"] * np.abs(frame["x1"])
    found = []
    for threads, parts in ((1, 1), (2, 7)):
        data = pytest.importorskip("dask.dataframe").from_pandas(hidden(frame), npartitions=parts)
        where = "id < 3000 or id > 6000"  # some chunks have no usable row
        plan = nos.select(data, **ROLES, proxy="score", where=where, r=400, threads=threads)
        more = plan.extend(labels_of(plan, frame), y="y", r=200)
        found.append((pd.concat(more.waves), more.fit(labels_of(more, frame), y="y")))
    assert len(set(batches_read)) > 1
    pd.testing.assert_frame_equal(found[0][0], found[1][0])
    assert_same(found[0][1], found[1][1])


def programme():
    """The effect is 2 where x0 is 1 and else 0, so each estimand has a value of its own."""
    frame, rng = calls(30_000), np.random.default_rng(1)
    high = frame["x0"] = 1.0 * (frame["x0"] > 0)
    frame["chance"] = np.where(high, 0.5, 0.1)
    frame["d"] = 1.0 * (rng.random(len(frame)) < frame["chance"])
    frame["y"] = 50 + 2 * high * frame["d"] + high + 3 * frame["x1"] + 2 * frame["u"]
    return frame.assign(score=frame["y"] + rng.normal(size=len(frame)))


@pytest.mark.parametrize(("estimand", "truth"), [("ate", 1), ("att", 2 * 0.5 / 0.6)])
def test_average_effects(estimand, truth):
    frame = programme()
    plain, helped = (
        measure(frame, r=2_000, estimand=estimand, learner="auto", proxy=proxy)[1]
        for proxy in (None, "score")
    )
    d, m = frame["d"], frame["chance"]
    contrast = (d - m) / (1 - m) / (m if estimand == "ate" else d.mean())
    best = 2 * np.abs(contrast).mean() / np.sqrt(2_000)  # with true nuisances and best chances
    assert plain.se.iloc[0] == pytest.approx(best, rel=0.15)
    assert_recovers(plain, truth, 0.13)
    assert_recovers(helped, truth, 0.65 * best)


def test_the_effect_on_compliers():
    frame = programme().rename(columns={"d": "z"}).drop(columns="score")
    complies = frame["id"] % 3 > 0
    frame["d"] = frame["z"] * complies
    frame["y"] = 1.5 * frame["d"] + 2 * complies + frame["x0"] + frame["u"]
    assert_recovers(measure(frame, r=2_000, estimand="late", z="z", learner="auto")[1], 1.5, 0.12)


@pytest.mark.filterwarnings("ignore::nos_dask.NosWarning")
def test_poor_overlap_costs_what_it_costs_with_every_outcome():
    frame = calls(6_000)
    frame["d"] = 1.0 * (np.random.default_rng(1).random(6_000) < expit(2.5 * frame["x0"] - 1))
    frame["y"] = 1_000 * (frame["d"] + frame["x1"] + frame["u"])
    whole = nos.fit(frame, y="y", d="d", x="x*", estimand="ate", seed=1)
    result = measure(frame, r=2_000, estimand="ate", learner="auto")[1]
    doubts = [np.sqrt(own.shares["pilot"].iloc[0]) * own.se.iloc[0] for own in (result, whole)]
    assert whole.shares["pilot"].iloc[0] > 0.2
    assert doubts[0] == pytest.approx(doubts[1], rel=0.3)


def test_several_arms_and_a_criterion_for_one():
    frame = calls(20_000)
    frame["d"] = np.random.default_rng(1).choice(list("abc"), len(frame), p=[0.8, 0.1, 0.1])
    frame["y"] = (frame["d"] == "b") + 2 * (frame["d"] == "c") + frame["x0"] + frame["u"]
    both, one = (measure(frame, r=1_500, criterion=own)[1] for own in (None, "d[b]"))
    assert_recovers(both, [1, 2], 0.07)
    assert one.se["d[b]"] < both.se["d[b]"] < one.se["d[c]"]


def test_a_trial_without_controls_is_a_difference_in_means():
    frame = calls(20_000)
    frame["d"] = frame["id"] % 8 == 0
    frame["y"] = EFFECT * frame["d"] + frame["u"]
    plan = nos.select(hidden(frame), **ROLES | {"x": []}, r=1_000)
    more = plan.extend(labels_of(plan, frame), y="y", r=500)
    arms = frame.merge(pd.concat(more.waves)).groupby("d")["y"]
    difference, se = arms.mean().diff().iloc[1], np.sqrt(np.sum(arms.sem() ** 2))
    assert_near(more.fit(labels_of(more, frame), y="y"), difference, se)


def test_absorbed_pairs_cost_the_labels_no_degrees_of_freedom():
    frame = calls(20_000).assign(xpair=lambda t: t["id"] // 2)
    plan, result = measure(frame, r=1_000, categorical="xpair", learner="auto")
    v = frame["d"] - 0.7 * frame["x0"]
    v -= v.groupby(frame["xpair"]).transform("mean")
    weight = 1 / frame["id"].map(plan.rows.set_index("id")["chance"]).fillna(np.inf)
    errors = v * frame["u"] * weight / (v @ v)
    assert result.se.iloc[0] == pytest.approx(np.linalg.norm(errors), rel=0.15)
    assert_recovers(result, EFFECT, 0.05)
