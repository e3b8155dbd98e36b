"""The cluster jackknife, its degrees of freedom, counts of clusters, and many groups."""

import tracemalloc
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import expit

import nos_dask as nos
from nos_dask.models.logistic import LogisticResiduals
from nos_dask.stats import jackknife
from nos_dask.stats.clusters import ClusterCount
from nos_dask.stats.moments import Moments
from nos_dask.stats.randomness import scramble
from nos_dask.stats.residuals import Residuals
from nos_dask.stats.solver import solve, solve_rows

SIZES = [900, 300, *[40] * 20]
IDS = np.repeat(np.arange(len(SIZES)), SIZES)
pytestmark = pytest.mark.filterwarnings("ignore::nos_dask.NosWarning")


@pytest.mark.parametrize("model", ["plm", "exactly identified", "over-identified", "logistic"])
def test_the_jackknife_is_that_of_refitting_without_each_cluster(model):
    rng = np.random.default_rng(0)
    z, (u, t) = rng.normal(size=(3, len(IDS))), rng.normal(size=(2, len(IDS)))
    v = (z[:2] + 0.5 * z[1:] + 0.3 * u) * [[1], [1e6]]
    rows = {
        "plm": Residuals(v[0] + u, v),
        "exactly identified": Residuals(v[0] + u, v, z[:2]),
        "over-identified": Residuals(v[0] + u, v, z * [[1e-5], [1], [1]]),
        "logistic": LogisticResiduals(
            1.0 * (rng.random(len(u)) < expit(t + v[0] / 3)), v, log_odds=t
        ),
    }[model]
    rows = replace(rows, weight=rng.uniform(1, 2, len(u)), cluster=IDS)
    theta = solve_rows(rows, np.zeros(2))
    without = [solve_rows(rows.take(np.flatnonzero(g != IDS)), theta) for g in range(len(SIZES))]
    moments = Moments.of(rows, theta)
    ours = jackknife.cluster_errors(moments, moments.clusters, solve(moments)).T
    expected = theta - np.array(without)
    tolerance = 0.05 if model == "logistic" else 1e-6  # one Newton step, against the exact root
    assert np.all(np.abs(ours - expected) < tolerance * np.linalg.norm(expected, axis=0))


@pytest.mark.parametrize("sizes", [[50] * 12, SIZES])
@pytest.mark.parametrize("power", [1, 2])
def test_degrees_of_freedom_match_the_jackknifes_first_two_moments(sizes, power):
    sizes = np.array(sizes)
    sums = np.random.default_rng(0).normal(size=(200_000, len(sizes))) * sizes ** (power / 2)
    total = sums.sum(axis=1, keepdims=True)
    variance = np.sum(((total - sums) / (sizes.sum() - sizes) - total / sizes.sum()) ** 2, axis=1)
    ours = jackknife.satterthwaite(sizes[None] / sizes.sum(), sizes[None] ** power)
    assert ours == pytest.approx(2 * variance.mean() ** 2 / variance.var(), rel=0.03)


def fit(ids, d, seed=0, **options):
    x, u = np.random.default_rng([seed, 1]).normal(size=(2, len(ids)))
    u += np.random.default_rng([seed, 2]).normal(size=ids.max() + 1)[ids]
    frame = pd.DataFrame(
        {"y": 0.5 * d + x + u, "d": d, "x": x, "c": ids, "g": np.arange(len(x)) % 2}
    )
    return nos.fit(frame, y="y", d="d", x="x", cluster="c", learner="lasso", seed=seed, **options)


@pytest.mark.parametrize("shape", ["giant", "three treated"])
def test_intervals_cover_with_few_effective_clusters(shape):
    ids, hits = np.repeat(np.arange(30), [1_500 if shape == "giant" else 30] + [30] * 29), 0
    for seed in range(100):
        rng = np.random.default_rng(seed)
        d = rng.normal(size=30)[ids] + 0.3 * rng.normal(size=len(ids))
        low, high = fit(ids, d if shape == "giant" else 1.0 * (ids < 3), seed).confint().iloc[0]
        hits += low <= 0.5 <= high
    assert hits >= 93


def test_the_effective_number_of_clusters_is_reported_and_sets_the_interval():
    ids = np.repeat(np.arange(60), 50)
    with pytest.warns(nos.NosWarning, match="60 clusters, worth 4"):
        result = fit(ids, 1.0 * (ids < 4))
    assert result.effective_clusters["d"] == pytest.approx(4.5, abs=0.5)
    assert f"60 clusters ({result.effective_clusters['d']:.1f} effective)" in str(result)
    assert 2.5 < result.dof["d"] < 4
    half = (result.confint()["upper"] - result.coef) / result.se
    assert half["d"] == pytest.approx(stats.t.ppf(0.975, result.dof["d"]))
    assert result.test([1]).p == pytest.approx(result.pvalues()["d"])
    assert nos.load(result.save("run")).to_dict() == result.to_dict()


def test_pooled_clusters_are_counted_truly():
    ids = np.arange(120_000) // 4
    d = np.resize([1.0, 1.0, -1.0, -1.0], len(ids))
    result = fit(ids, d, by="g", method="scan")
    assert result.facts.clusters_pooled
    assert result.facts.clusters == [30_000] * 3
    assert result.effective_clusters["d"] == pytest.approx(30_000, rel=0.05)


def test_beyond_its_capacity_the_count_is_an_estimate_that_ignores_chunking():
    keys = scramble(np.random.default_rng(0).permutation(200_000).astype(np.uint64) // 2)
    merged = ClusterCount.of(keys[:999], 10_000) + ClusterCount.of(keys[999:], 10_000)
    assert not merged.is_exact
    assert int(merged) == int(ClusterCount.of(keys, 10_000)) == pytest.approx(100_000, rel=0.03)


def grouped(groups, p, **options):
    rng = np.random.default_rng(0)
    d, x = rng.normal(size=(150 * groups, p)), rng.normal(size=150 * groups)
    data = {"y": d.sum(axis=1) + x + rng.normal(size=len(x)), "d": d, "x": x}
    data |= {"g": np.arange(len(x)) % groups, "c": rng.integers(40, size=len(x))}
    treatments = [f"d_{j}" for j in range(p)]
    return nos.fit(data, y="y", d=treatments, x="x", by="g", learner="lasso", seed=1, **options)


@pytest.mark.parametrize("options", [{}, {"cluster": "c"}])
def test_a_record_grows_with_its_groups_and_not_with_their_square(options):
    sizes = []
    for groups in (75, 300):
        result = grouped(groups, 5, **options)
        tracemalloc.start()
        folder = Path(result.save(f"run-{groups}"))
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        sizes.append([peak, sum(path.stat().st_size for path in folder.iterdir())])
    assert np.all(np.divide(*sizes[::-1]) < 4.5)
    pd.testing.assert_frame_equal(nos.load(folder).groups.vcov, result.groups.vcov)
    assert len(nos.verify(folder)) == 2


@pytest.mark.parametrize("options", [{}, {"cluster": "c"}, {"method": "full", "repeats": 3}])
def test_equal_groups_is_the_wald_test_on_their_differences(options):
    result = grouped(6, 2, **options)
    differences = np.kron(np.diff(np.eye(6), axis=0), np.eye(2))
    gap = differences @ result.groups.coef
    statistic = gap @ np.linalg.solve(differences @ result.groups.vcov @ differences.T, gap)
    assert result.test_equal_groups()[:2] == pytest.approx((statistic, 10))
    np.testing.assert_allclose(np.diag(result.groups.vcov), result.groups.se**2)
