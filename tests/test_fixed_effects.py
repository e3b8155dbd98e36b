"""Categories are absorbed exactly, from every row. pyfixest is the reference."""

import warnings

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pyfixest
import pytest
from support import assert_recovers

import nos_dask as nos
from nos_dask import limits
from nos_dask.pipeline import absorption

EFFECTS = ["worker", "firm", "year"]


def panel(n=30_000, spells=6, seed=0):
    """Workers who mostly stay at one firm, with some seen only once."""
    rng = np.random.default_rng(seed)
    worker = np.append(np.arange(n - 200) // spells, n + np.arange(200))
    home = rng.integers(150, size=2 * n)[worker]
    firm = np.where(rng.random(n) < 0.2, rng.integers(150, size=n), home)
    year, weight = rng.integers(60, size=n), rng.uniform(0.5, 2, n)
    s = sum(rng.normal(size=2 * n)[own] for own in (worker, firm, year))
    z, shared, u = rng.normal(size=(3, n))
    d = s + z + shared
    frame = {"y": d - 2 * s + shared + u, "d": d, "z": z + s, "weight": weight}
    return pd.DataFrame(frame | {"worker": worker, "firm": [f"f{k}" for k in firm], "year": year})


def theirs(frame, formula, **options):
    with warnings.catch_warnings(action="ignore"):
        return pyfixest.feols(formula, frame, fixef_tol=1e-11, **options)


def ours(data, effects, **options):
    return nos.fit(data, y="y", d="d", x=effects, categorical=effects, seed=1, **options)


@pytest.mark.parametrize("count", [1, 2, 3])
@pytest.mark.parametrize("extra", [{}, {"weights": "weight"}, {"z": "z"}], ids=str)
@pytest.mark.parametrize("memory", [2048, 1], ids=["in memory", "out of core"])
def test_coefficients_and_robust_errors_are_pyfixests(count, extra, memory):
    frame, effects = panel(), EFFECTS[:count]
    absorbed = " + ".join(effects)
    formula = f"y ~ 1 | {absorbed} | d ~ z" if "z" in extra else f"y ~ d | {absorbed}"
    expected = theirs(frame, formula, vcov="hetero", weights=extra.get("weights"))
    result = ours(frame, effects, memory=memory, method="scan", **extra)
    assert (result.facts.refit_rows == len(frame)) == (memory > 1)
    assert result.coef["d"] == pytest.approx(expected.coef()["d"], abs=1e-7)
    assert result.se["d"] == pytest.approx(expected.se()["d"], rel=0.01)
    assert result.facts.absorbed == frame[effects].nunique().to_dict()


@pytest.mark.parametrize("cluster", [["worker"], ["firm", "year"], ["worker", "year"]], ids=str)
def test_clustered_errors_are_pyfixests(cluster):
    frame = panel()
    expected = theirs(frame, "y ~ d | worker + firm + year", vcov={"CRV1": "+".join(cluster)})
    assert ours(frame, EFFECTS, cluster=cluster).se["d"] == pytest.approx(
        expected.se()["d"], rel=0.03
    )


@pytest.mark.parametrize(
    "options", [{"refit": False}, {"method": "full"}, {"learner": "gbm"}], ids=str
)
def test_categories_are_absorbed_whatever_learns_the_rest(options):
    frame = panel(12_000)
    result = ours(frame, EFFECTS, z="z", **options)
    expected = theirs(frame, "y ~ 1 | worker + firm + year | d ~ z")
    # A named learner adds its own predictions, which may spend a degree of freedom a level.
    by_chance = 3 * np.sqrt((150 + 60) / 10_000) if "learner" in options else 1e-4
    assert abs(result.coef["d"] - expected.coef()["d"]) < by_chance * expected.se()["d"]
    assert not ours(frame, EFFECTS, variance="paper").facts.absorbed


def test_the_result_is_the_same_in_any_chunks_and_replays(monkeypatch):
    frame = panel().assign(x=lambda own: np.cos(own.d.to_numpy()[::-1]) + own.z)
    options = {"y": "y", "d": "d", "x": [*EFFECTS, "x"], "categorical": EFFECTS, "memory": 2}
    whole = nos.fit(frame, **options, method="scan", seed=1)
    monkeypatch.setattr(absorption, "_ROWS_A_WAVE", 5_000)
    pq.write_table(pa.table(frame), "t.parquet", row_group_size=1_700)
    parted = nos.fit("t.parquet", **options, method="scan", seed=1, threads=1)
    np.testing.assert_allclose(parted.summary, whole.summary, rtol=1e-9)
    assert nos.verify(parted.save("run"), "t.parquet")[-1] == "The replay agrees."
    assert nos.load("run").facts.absorbed == whole.facts.absorbed


def test_missing_is_a_level_and_nested_categories_add_nothing():
    frame = panel().assign(sector=lambda own: own.firm.str[:2])
    frame.loc[frame.firm == "f7", "firm"] = None
    expected = ours(panel(), ["worker", "firm"]).summary
    np.testing.assert_allclose(
        ours(frame, ["sector", "worker", "firm"]).summary, expected, rtol=1e-6
    )


def test_curves_are_learned_where_a_sample_would_hold_one_row_of_each_unit():
    rng, n = np.random.default_rng(3), 150_000
    unit = np.arange(n) // 3
    effect, (x, v, u) = rng.normal(size=n)[unit], rng.normal(size=(3, n))
    s = effect + np.sin(x := x + effect) + x**2 / 2
    frame = pd.DataFrame({"y": 2 * s + v + u, "d": s + v, "x": x, "unit": unit})
    result = nos.fit(frame, y="y", d="d", x=["x", "unit"], categorical="unit", memory=2, seed=1)
    assert result.facts.refit_rows < n / 15
    exact = theirs(frame.assign(s=s), "y ~ d + s | unit", vcov="hetero")
    assert abs(result.coef["d"] - exact.coef()["d"]) < exact.se()["d"]
    assert result.se["d"] < 1.3 * exact.se()["d"]


@pytest.mark.parametrize("levels", [30, 2_000])
def test_an_id_that_nobody_declared_is_absorbed_and_a_count_is_not(levels):
    rng, n = np.random.default_rng(4), 20_000
    product, age = rng.integers(levels, size=n), rng.integers(18, 90, size=n)
    s = rng.normal(size=levels)[product] + np.sin(age / 10)
    d = s + rng.normal(size=n)
    frame = {"y": d + s + rng.normal(size=n), "d": d, "product": 10**6 + 7 * product, "age": age}
    result = nos.fit(frame, y="y", d="d", x=["age", "product"], seed=1)
    assert result.facts.absorbed == {"product": len(set(product))}
    assert "Each value of 'product' carries an effect of its own" in str(result)
    assert_recovers(result, 1, 0.008)


def test_an_amount_with_a_few_common_values_is_no_id():
    """Absorbing it would discard every row whose amount is its own."""
    rng, n = np.random.default_rng(8), 100_000
    common = rng.integers(40, size=n)
    amount = np.where(common < 12, 500_000 * common, rng.integers(10**7, size=n))
    d = np.where(common < 12, rng.normal(size=40)[common], 0) / 4 + rng.normal(size=n)
    frame = {"y": d + rng.normal(size=n), "d": d, "amount": amount}
    result = nos.fit(frame, y="y", d="d", x="amount", memory=4, seed=1)
    assert not result.absorbed
    assert_recovers(result, 1, 0.004)


def test_many_matched_pairs_are_counted_as_the_reserve_has_them():
    rng, school = np.random.default_rng(9), np.arange(80_000) // 2
    arm = rng.permuted(np.tile([0, 1], (20_000, 1)), axis=1).ravel()[school]
    y = arm + rng.normal(size=40_000)[school] + rng.normal(size=80_000)
    frame = pd.DataFrame({"y": y, "d": arm, "school": school, "pair": school // 2})
    gaps = frame.groupby(["pair", "d"]).y.mean().unstack().diff(axis=1)[1]
    result = ours(frame, ["pair"], cluster="school", memory=2)
    assert result.se["d"] == pytest.approx(gaps.sem(), rel=0.03)


@pytest.mark.parametrize("memory", [2048, 1])
def test_a_rows_id_is_refused_by_name(memory):
    frame = panel().assign(receipt=lambda own: [f"r{i}" for i in own.index])
    with pytest.raises(nos.IdentificationError, match="'receipt' has another value in nearly"):
        ours(frame, ["firm", "receipt"], memory=memory, method="scan")


def test_too_many_levels_are_refused(monkeypatch):
    monkeypatch.setattr(limits, "ABSORBED_LEVELS", 5_000)
    with pytest.raises(nos.OptionError, match="levels of categories are more than the limit"):
        ours(panel(), EFFECTS)


def test_staggered_adoption_is_named_with_its_negative_weights():
    rng, (unit, period) = np.random.default_rng(5), np.divmod(np.arange(6_000), 12)
    since = period - rng.choice([2, 5, 9], 500)[unit]
    frame = pd.DataFrame({"d": since >= 0, "unit": unit, "period": period})
    frame["y"] = since.clip(0) + rng.normal(size=500)[unit] + rng.normal(size=6_000)
    d = frame.d.to_numpy(float).reshape(500, 12)
    weight = d - d.mean(axis=0) - d.mean(axis=1, keepdims=True) + d.mean()
    share = f"{np.mean(weight[d == 1] < 0):.1%} of treated rows have negative weight"
    assert share in str(ours(frame, ["unit", "period"], cluster="unit"))
    randomised = frame.assign(d=rng.random(6_000) < 0.5)
    assert "negative weight" not in str(ours(randomised, ["unit", "period"]))


def test_matched_pairs_take_half_of_the_clusters_freedom():
    rng, school = np.random.default_rng(6), np.arange(8_000) // 20
    arm = rng.permuted(np.tile([0, 1], (200, 1)), axis=1).ravel()[school]
    y = arm + rng.normal(size=400)[school] + rng.normal(size=8_000)
    frame = pd.DataFrame({"y": y, "d": arm, "school": school, "pair": school // 2})
    gaps = frame.groupby(["pair", "d"]).y.mean().unstack().diff(axis=1)[1]
    result = ours(frame, ["pair"], cluster="school")
    assert result.se["d"] == pytest.approx(gaps.sem(), rel=0.02)


def binary_outcome(sizes, seed=7):
    """d is normal given y and the level, so the log odds ratio is 1."""
    rng, level = np.random.default_rng(seed), np.repeat(np.arange(len(sizes)), sizes)
    effect = rng.normal(size=len(sizes))[level]
    y = rng.logistic(size=len(level)) < effect
    return pd.DataFrame({"y": y, "d": effect + y + rng.normal(size=len(level)), "level": level})


def test_the_logistic_model_sets_thin_levels_aside_or_refuses_them():
    result = ours(binary_outcome([600] * 60 + [3] * 4_000), ["level"], model="logistic")
    assert "their level of 'level' has too few rows" in str(result)
    assert_recovers(result, 1, 0.025)
    with pytest.raises(nos.IdentificationError, match="most levels of 'level' have too few rows"):
        ours(binary_outcome([5] * 8_000), ["level"], model="logistic")
