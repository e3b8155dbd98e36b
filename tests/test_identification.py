"""Designs that look unidentified and are valid, the reverse, and weak instruments."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.dummy import DummyRegressor
from support import assert_recovers

import nos_dask as nos

N = 4_000
RNG = np.random.default_rng(0)
X = pd.DataFrame(RNG.normal(size=(N, 4)), columns=["x0", "x1", "x2", "x3"])
X["xage"], X["xplan"] = RNG.integers(18, 80, N), RNG.choice(["a", "b", "c"], N)
V, U = RNG.normal(size=(2, N))
CHANCE = RNG.random(N)


def fit(d, controls=X, u=U, **options):
    frame = controls.assign(d=d, y=0.5 * d + controls.x0 + u)
    return nos.fit(frame, **{"y": "y", "d": "d", "x": "x*", "seed": 1} | options)


@pytest.mark.parametrize("learner", ["auto", "lasso"])
@pytest.mark.parametrize(
    ("d", "named"),
    [
        ((X.x0 > 0.5) & (X.x2 < 0.1), "'x0', 'x2'"),
        ((X.x0 > 1.2) | (X.x1 > 1) & (X.x3 < 0), "'x0', 'x1', 'x3'"),
        ((X.xage >= 65) & (X.xplan == "b"), "'xage', 'xplan'"),
        (X.x0 + 2 * X.x1 > 0.3, "'x0', 'x1'"),
        (X.x0 + X.x1 - X.x2 + X.x3 > 1, "'x0', 'x1', 'x2', 'x3'"),
        (X.x1**2 + X.x2**2 < 1, "'x1', 'x2'"),
        (1 * (X.x0 > 0) + 1 * (X.x1 > 0), "'x0', 'x1'"),
        (X.x0 * X.x1, "'x0', 'x1'"),
        (np.maximum(X.x0, X.x1), "'x0', 'x1'"),
        (np.exp(X.x2) / X.xage, "'x2', 'xage'"),
    ],
)
def test_a_rule_on_controls_is_refused(d, named, learner):
    with pytest.raises(nos.IdentificationError, match=f"'d' is determined by the controls {named}"):
        fit(d, learner=learner)


@pytest.mark.parametrize(
    "d",
    [
        ((X.x0 > 0.5) & (X.x2 < 0.1)) ^ (CHANCE < 0.01),
        expit(8 * (X.x0 + X.x1)) > CHANCE,
        CHANCE < 0.01,
        X.x0 * X.x1 + 0.05 * V,
        X.x0 + X.x1 + V * (CHANCE < 0.01),
        X.x0 + X.x1 + V * (X.x0 > 1.5),
    ],
    ids=["fuzzy rule", "steep", "rare", "little noise", "a holdout", "a trial in one region"],
)
def test_a_rule_with_exceptions_is_allowed(d):
    result = fit(d)
    assert abs(result.coef["d"] - 0.5) < 3.5 * result.se["d"]


def panel(units=500, periods=8):
    unit, period = np.divmod(np.arange(units * periods), periods)
    return X[["x0"]].assign(xunit=unit, xperiod=period), np.random.default_rng(1)


@pytest.mark.parametrize("sizes", [{}, {"r0": 1_500}])
@pytest.mark.parametrize("slope", [0, 2])
def test_a_treatment_that_categories_absorb_is_refused(slope, sizes):
    controls, rng = panel()
    d = rng.normal(size=500)[controls.xunit] + controls.xperiod**2 + slope * controls.x0
    with pytest.raises(nos.IdentificationError, match="effects of 'xunit', 'xperiod'"):
        fit(d, controls, categorical=["xunit", "xperiod"], **sizes)


def test_treatments_whose_difference_is_absorbed_are_refused():
    controls, rng = panel()
    controls["other"] = V + rng.normal(size=500)[controls.xunit]
    frame = controls.assign(d=V, y=U)
    with pytest.raises(nos.IdentificationError, match="sum of treatment 'd' and treatment 'other'"):
        nos.fit(frame, y="y", d=["d", "other"], x="x*", categorical=["xunit", "xperiod"])


def test_difference_in_differences_is_allowed():
    controls, _ = panel(10, 400)
    controls["xperiod"] //= 40
    d = (controls.xunit < 5) & (controls.xperiod >= 5)
    assert_recovers(fit(d, controls, categorical=["xunit", "xperiod"], learner="lasso"), 0.5, 0.1)


@pytest.mark.parametrize("design", ["budget", "several", "switchback", "pairs"])
def test_a_trial_randomised_by_cluster(design):
    rng, school = np.random.default_rng(2), np.arange(N) // 50
    arm, facts = rng.permutation(80) % 2, rng.normal(size=(80, 5))
    controls = pd.DataFrame({"x0": facts[school, 0], "school": school})
    if design == "several":
        controls[["x1", "x2", "x3", "x4"]] = facts[school, 1:]
    if design == "switchback":
        controls["xtime"] = np.arange(N) * 60.0
    if design == "pairs":
        controls["xpair"] = [f"pair {s // 2}" for s in school]
        arm = rng.permuted(np.tile([0, 1], (40, 1)), axis=1).ravel()
    shocks = U + 0.3 * rng.normal(size=80)[school]
    assert_recovers(fit(arm[school], controls, shocks, cluster="school"), 0.5, 0.2)


def test_without_its_clusters_such_a_trial_is_refused_with_a_hint():
    rng, school = np.random.default_rng(2), np.arange(N) // 50
    with pytest.raises(nos.IdentificationError, match="name them in `cluster`"):
        fit(rng.integers(2, size=80)[school], pd.DataFrame({"x0": rng.normal(size=80)[school]}))


@pytest.mark.parametrize("binary", [False, True])
def test_repeated_rows_in_a_cluster_add_nothing(binary):
    once = X[:800].assign(d=(X.x0 + V > 0) if binary else X.x0 + V, person=np.arange(800))
    repeated = once.loc[once.index.repeat(4)]
    single = fit(once.d, once, U[:800])
    result = fit(repeated.d, repeated, U[:800].repeat(4), cluster="person")
    assert result.se["d"] == pytest.approx(single.se["d"], rel=0.25)
    assert abs(result.coef["d"] - single.coef["d"]) < single.se["d"]


def test_a_threshold_is_still_refused_within_clusters():
    with pytest.raises(nos.IdentificationError, match="by the control 'x1'"):
        fit(X.x1 > 0, X.assign(c=np.arange(N) % 50), cluster="c")


def test_first_stage_f_is_montiel_olea_and_pfluegers():
    """One instrument is precise and has no weight in the estimate; the others are noise."""
    rng, group = np.random.default_rng(3), np.arange(N) % 5
    z = rng.normal(size=N) * (group == np.arange(5)[:, None])
    d = 0.1 * z[0] + V * np.where(group == 0, 0.1, 3)
    with pytest.warns(nos.NosWarning, match="weak"):
        names, zero = [f"z{j}" for j in range(5)], DummyRegressor(strategy="constant", constant=0)
        result = fit(d, X[["x0"]].assign(**dict(zip(names, z))), z=names, learner=zero, refit=False)
    inverse = np.linalg.inv(z @ z.T)
    slopes = inverse @ z @ d
    covariance = inverse @ (z * (d - slopes @ z) ** 2) @ z.T @ inverse
    assert slopes @ np.linalg.solve(covariance, slopes) / 5 > 100
    expected = slopes @ z @ z.T @ slopes / np.trace(covariance @ z @ z.T)
    assert result.first_stage.loc["d", "F"] == pytest.approx(expected)
    assert "Anderson-Rubin 95% set" in str(result)


def test_instruments_that_are_weak_in_one_group():
    controls = X[["x0", "xplan"]].assign(z=X.x1)
    with pytest.warns(nos.NosWarning, match="weak where 'xplan' is 'c'"):
        fit(X.x1 * (X.xplan != "c") + V, controls, z="z", by="xplan")


@pytest.mark.parametrize("source", ["memory", "parquet"])
@pytest.mark.parametrize("role", ["d", "z", "y"])
def test_a_declared_level_order_says_which_level_is_one(role, source):
    z = CHANCE < 0.5
    d = z ^ (V > 1)
    frame = pd.DataFrame({"z": z, "d": d, "y": d + U > 0.5, "x": X.x0})
    options = {"y": "y", "d": "d", "x": "x", "seed": 1}
    options |= {"model": "logistic"} if role == "y" else {"z": "z"}
    levels = pd.Categorical.from_codes(frame[role] + 1, ["unused", "placebo", "drug"])
    data = frame.assign(**{role: levels})
    data.to_parquet("t.parquet")
    result = nos.fit(data if source == "memory" else "t.parquet", **options)
    assert result.facts.coded_as_one[role] == "drug"
    assert result.coef["d"] == pytest.approx(nos.fit(frame, **options).coef["d"])
