"""Instruments, weights, groups, clusters, joint inference and the logistic model."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import expit
from sklearn.linear_model import LinearRegression, LogisticRegression
from support import QUICK, ROLES, THETA, assert_recovers, assert_same, table

import nos_dask as nos
from nos_dask.simulation.designs import design_named
from nos_dask.spec import Simulation

METHODS = ["optimal", "uniform", "scan", "full"]


def normals(count, n, seed=0):
    return np.random.default_rng(seed).normal(size=(count, n))


@pytest.mark.parametrize("method", METHODS)
def test_an_asymmetric_first_stage(method):
    z1, z2, x, u, e1, e2, e = normals(7, 30_000)
    d1, d2 = z1 + x + u + e1, z2 + 0.5 * z1 + u + e2
    data = {"y": d1 - d2 + x + 2 * u + e, "d1": d1, "d2": d2, "z1": z1, "z2": z2, "x": x}
    result = nos.fit(data, y="y", d=["d1", "d2"], z=["z1", "z2"], x="x", method=method, seed=1)
    assert_recovers(result, [1, -1], 0.04)
    assert not result.first_stage["weak"].any()
    assert "First stage" in str(result)


@pytest.mark.parametrize("method", METHODS)
def test_a_weak_instrument_is_reported_with_its_set(method):
    z, x, u, e = normals(4, 30_000)
    d = 0.005 * z + u + e
    with pytest.warns(nos.NosWarning, match="weak"):
        result = nos.fit(
            {"y": d + u, "d": d, "z": z, "x": x}, y="y", d="d", z="z", x="x", method=method, seed=1
        )
    found = result.anderson_rubin()
    assert any(low <= 1 <= high for low, high in found)
    assert np.isinf(found).any()
    assert "Anderson-Rubin 95% set: [-inf" in str(result)


def test_a_strong_instruments_set_is_the_usual_interval_and_bad_ones_are_caught():
    z1, z2, x, u, e = normals(5, 20_000)
    d = z1 + z2 + u + e
    data, roles = {"d": d, "z1": z1, "z2": z2, "x": x}, {"y": "y", "d": "d", "x": "x", "seed": 1}
    exact = nos.fit(data | {"y": d + u}, **roles, z="z1")
    np.testing.assert_allclose(
        exact.anderson_rubin(), exact.confint(), atol=0.05 * exact.se.iloc[0]
    )
    assert nos.fit(data | {"y": d + u}, **roles, z=["z1", "z2"]).test_overidentification().p > 0.01
    assert (
        nos.fit(data | {"y": d + u + 0.1 * z2}, **roles, z=["z1", "z2"]).test_overidentification().p
        < 1e-6
    )


def two_groups(n=40_000):
    x, v, e = normals(3, n)
    group, d = np.arange(n) % 2, x + v
    y = (1 + 2 * group) * d + x + e
    return pd.DataFrame(
        {"y": y, "d": d, "x": x, "g": np.array(["a", "b"])[group], "w": 3.0 - 2 * group}
    )


@pytest.mark.parametrize("method", METHODS)
def test_weights_at_any_scale(method):
    frame, options = two_groups(), {"y": "y", "d": "d", "x": ["x", "g"], "weights": "w", "seed": 1}
    result = nos.fit(frame, **options, method=method)
    assert_recovers(result, 1.5, 0.03)
    assert_same(nos.fit(frame.assign(w=frame.w * 1e-7), **options, method=method), result)


@pytest.mark.parametrize("method", METHODS)
def test_effects_by_group(method):
    result = nos.fit(two_groups(), y="y", d="d", x="x", by="g", method=method, seed=1)
    assert_recovers(result, 2, 0.03)
    assert_recovers(result.groups, [1, 3], 0.03)
    assert list(result.groups.coef.index) == [("a", "d"), ("b", "d")]
    assert result.test_equal_groups().p < 1e-10
    same = nos.fit(table().assign(g=np.arange(8_000) % 3), **ROLES, by="g", method=method, seed=1)
    assert same.test_equal_groups().df == 4
    assert same.test_equal_groups().p > 0.001


def test_a_small_group_gets_its_share_of_the_draws():
    frame = table(60_000).assign(g=np.arange(60_000) % 100 == 0)
    result = nos.fit(frame, **ROLES, by="g", r=1_000, seed=1)
    assert result.sample["draws"][frame.g[result.sample.index].to_numpy()].sum() > 400


def clustered(seed, n=6_000, clusters=100):
    rng = np.random.default_rng(seed)
    cluster, (x, v, e) = rng.integers(clusters, size=n), rng.normal(size=(3, n))
    d = x + v + rng.normal(size=clusters)[cluster]
    return {"y": d + x + e + rng.normal(size=clusters)[cluster], "d": d, "x": x, "c": cluster}


@pytest.mark.parametrize(
    "options",
    [
        {"method": "optimal", "r0": 1_000, "r": 1_000},
        {"method": "scan", "r0": 1_000},
        {"method": "full", "learner": LinearRegression()},
    ],
    ids=lambda options: options["method"],
)
def test_clustered_intervals_cover(options):
    def covers(seed, **extra):
        roles = {"y": "y", "d": "d", "x": "x", "threads": 1}
        interval = nos.fit(clustered(seed), **roles, **options, **extra, seed=seed).confint()
        return interval["lower"].iloc[0] <= 1 <= interval["upper"].iloc[0]

    assert 0.93 <= np.mean([covers(seed, cluster="c") for seed in range(400)]) <= 0.98
    assert np.mean([covers(seed) for seed in range(40)]) < 0.85


def test_clusters_carry_into_groups_and_warn_when_few():
    data = clustered(0, clusters=20) | {"g": np.arange(6_000) % 2}
    with pytest.warns(nos.NosWarning, match="only 20 clusters"):
        result = nos.fit(data, y="y", d="d", x="x", by="g", cluster="c", seed=1)
    covariance = result.groups.vcov.to_numpy()
    assert covariance[0, 1] > 0.7 * covariance[0, 0]
    half_width = (result.confint()["upper"] - result.coef) / result.se
    assert 12 < result.dof["d"] <= 19
    assert half_width.iloc[0] == pytest.approx(stats.t.ppf(0.975, result.dof["d"]))


@pytest.mark.parametrize("method", ["optimal", "full"])
def test_fixed_effects_of_the_clusters_themselves_are_still_removed(method):
    rng = np.random.default_rng(1)
    firm = rng.integers(80, size=20_000)
    effect = rng.normal(size=80)[firm]
    d = effect + rng.normal(size=20_000)
    data = {"y": d + 2 * effect + rng.normal(size=20_000), "d": d, "firm": firm}
    result = nos.fit(
        data, y="y", d="d", x="firm", categorical="firm", cluster="firm", method=method, seed=1
    )
    assert_recovers(result, 1, 0.07)
    assert result.facts.absorbed == {"firm": 80}


def test_joint_intervals_adjusted_p_values_and_tests():
    frame = table()
    result = nos.fit(frame.assign(y=frame.y - 0.95 * frame.d1 + 0.45 * frame.d2), **QUICK)
    theta, covariance, z = (
        result.coef.to_numpy(),
        result.vcov.to_numpy(),
        (result.coef / result.se).abs(),
    )
    normal = stats.multivariate_normal(cov=covariance / np.outer(result.se, result.se))

    def inside(c):
        return normal.cdf([c, c], lower_limit=[-c, -c])

    critical = ((result.confint(joint=True)["upper"] - result.coef) / result.se).iloc[0]
    assert inside(critical) == pytest.approx(0.95, abs=0.003)
    np.testing.assert_allclose(result.pvalues("max-t"), [1 - inside(c) for c in z], atol=0.006)
    raw = result.pvalues()
    np.testing.assert_allclose(result.pvalues("bh"), stats.false_discovery_control(raw))
    np.testing.assert_allclose(result.pvalues("bonferroni"), np.minimum(2 * raw, 1))
    holm = min(1, 2 * raw.min())
    np.testing.assert_allclose(sorted(result.pvalues("holm")), [holm, max(holm, raw.max())])

    gap = np.array([1, -1])
    statistic = (gap @ theta - 0.2) ** 2 / (gap @ covariance @ gap)
    assert result.test({"d1": 1, "d2": -1}, 0.2) == pytest.approx(
        (statistic, 1, stats.chi2.sf(statistic, 1))
    )
    assert result.test(np.eye(2), theta).p == pytest.approx(1)


def logistic(n=40_000, intercept=0.0):
    x0, x1, v = normals(3, n)
    d = np.sin(x0) + 0.5 * x1 + v
    y = np.random.default_rng(1).random(n) < expit(intercept + 0.7 * d + np.cos(2 * x0) - x1)
    return pd.DataFrame({"y": y, "d": d, "x0": x0, "x1": x1})


LOGISTIC = {"y": "y", "d": "d", "x": "x*", "model": "logistic", "seed": 1}


@pytest.mark.parametrize("method", METHODS)
def test_the_logistic_model(method):
    result = nos.fit(logistic(), **LOGISTIC, method=method)
    assert_recovers(result, 0.7, 0.05)
    np.testing.assert_allclose(
        result.odds_ratios(), np.exp(result.summary[["coef", "lower", "upper"]])
    )
    assert result.nuisances.loc["y", "metric"] == "log loss"


@pytest.mark.parametrize("learner", ["lasso", "gbm", "rf", {"y": LogisticRegression(), "d": "gbm"}])
def test_the_logistic_model_with_other_learners(learner):
    assert_recovers(nos.fit(logistic(), **LOGISTIC, learner=learner, r=2_000), 0.7, 0.07)


def test_the_logistic_estimate_ignores_the_origin_of_d_and_the_coding_of_y():
    frame = logistic(10_000)
    moved = frame.assign(d=frame.d + 1_000, y=np.where(frame.y, "yes", "no"))
    assert_same(nos.fit(moved, **LOGISTIC), nos.fit(frame, **LOGISTIC), tolerance=1e-4)


def test_logistic_effects_by_group():
    frame = logistic().assign(g=np.arange(40_000) % 2)
    frame["d"] = frame.d * (1 + frame.g)
    for method in ("optimal", "scan"):
        assert_recovers(nos.fit(frame, **LOGISTIC, by="g", method=method).groups, [0.7, 0.35], 0.08)


@pytest.mark.parametrize("method", ["optimal", "scan"])
def test_a_rare_outcome(method):
    design = design_named("logistic-rare")
    data = design.generate(Simulation(n=400_000, q=10), 0, 400_000).columns()
    assert 0.004 < data["y"].mean() < 0.006
    assert_recovers(nos.fit(data, **design.roles, method=method, seed=1), 1, 0.06)


@pytest.mark.parametrize("method", ["optimal", "full"])
@pytest.mark.parametrize(
    "change",
    [
        lambda f: f.assign(y=f.d > 0),
        lambda f: f.assign(y=f.d + f.x1 > 0),
        lambda f: f.assign(d=f.d > 0, y=f.y & (f.d > 0)),
        lambda f: f.assign(y=np.arange(len(f)) % 1_500 == 0),
    ],
    ids=["by d", "by d and x", "an empty cell", "seven events"],
)
def test_separation_is_an_error(change, method):
    with pytest.raises(nos.ConvergenceError):
        nos.fit(change(logistic(10_000)), **LOGISTIC, method=method)


def test_a_logistic_outcome_must_be_binary():
    with pytest.raises(nos.DataError, match="must be 0 or 1, but holds 2"):
        nos.fit(logistic(1_000).assign(y=lambda f: f.y + 1), **LOGISTIC)


def test_sensitivity_bounds_reach_the_truth_when_told_the_confounders_strength():
    x, hidden, v, e = normals(4, 40_000)
    d = x + 0.5 * hidden + v
    data = {"y": d + x + hidden + e, "d": d, "x": x}
    # hidden explains 0.2 of d's residual variance, and 0.8 / 1.8 of y's.
    for method in ("optimal", "full"):
        result = nos.fit(data, y="y", d="d", x="x", method=method, seed=1)
        bounds = result.sensitivity(cf_y=0.8 / 1.8, cf_d=0.2).loc["d"]
        assert bounds["lower"] == pytest.approx(1, abs=0.04)
        assert bounds["ci_lower"] < bounds["lower"] < bounds["coef"]
    assert_recovers(nos.fit(table(), **ROLES, seed=2), THETA, 0.02)
