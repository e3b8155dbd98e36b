"""Every formula against a naive version, written from the equations with whole arrays."""

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, stats
from scipy.special import expit
from sklearn.linear_model import LinearRegression

import nos_dask as nos
from nos_dask.models.logistic import LogisticResiduals
from nos_dask.stats.clusters import EXACT_CLUSTERS
from nos_dask.stats.moments import Moments
from nos_dask.stats.partition import fold_of
from nos_dask.stats.randomness import uniform
from nos_dask.stats.residuals import Residuals
from nos_dask.stats.solver import solve, solve_rows

N, R0, R, SEED = 6_000, 400, 700, 5


def iv_table(instruments):
    """The first stage is asymmetric, so a transposed matrix gives a wrong answer."""
    rng = np.random.default_rng(1)
    x, z, u = rng.normal(size=(N, 3)), rng.normal(size=(N, 3)), rng.normal(size=N)
    x = x.astype(np.float32).astype(float)
    z += x[:, :1]
    d = z @ [[1, 1.5], [0, 1], [0.3, -0.4]] + x[:, 1:] + u[:, None] + rng.normal(size=(N, 2))
    y = d @ [1, 1] + x @ [1, -1, 0.5] + 2 * u * (1 + 0.3 * np.abs(x[:, 0]))
    names = ["y", "d1", "d2", "x1", "x2", "x3", "z1", "z2", "z3"]
    frame = pd.DataFrame(np.column_stack([y, d, x, z]), columns=names)
    return frame, names[6 : 6 + instruments]


class Naive:
    """Algorithms 1 and 2 with least-squares nuisances."""

    def __init__(self, frame, z, include_pilot=False):
        x = np.column_stack([np.ones(N), frame.filter(like="x")])
        targets = frame[["y", "d1", "d2", *(z or ["d1", "d2"])]].to_numpy()
        self.pilot = pilot = np.argsort(uniform(SEED, "pilot", np.arange(N)))[:R0]

        def left(train, rows):
            return targets[rows] - x[rows] @ np.linalg.lstsq(x[train], targets[train])[0]

        folds, self.crossed = fold_of(SEED, 0, pilot, 2), np.empty((R0, targets.shape[1]))
        for k in range(2):
            self.crossed[folds == k] = left(pilot[folds != k], pilot[folds == k])
        self.residuals = left(pilot, np.arange(N))
        self.eligible = np.ones(N, bool)
        self.eligible[pilot] = include_pilot

    @staticmethod
    def estimate(residuals, a, b):
        y, v, w = residuals[:, 0], residuals[:, 1:3], residuals[:, 3:]
        jacobian, weight = (w.T * a) @ v, np.linalg.inv((w.T * a) @ w)
        bread = np.linalg.inv(jacobian.T @ weight @ jacobian) @ jacobian.T @ weight
        theta = bread @ (w.T * a) @ y
        return theta, bread, bread @ (w.T * b * (y - v @ theta) ** 2) @ w @ bread.T

    def probabilities(self, criterion):
        theta, bread, _ = self.estimate(self.crossed, 1, 1)
        matrix = {
            "A": bread,
            "L": np.eye(bread.shape[1]),
            "d2": bread[1:],
            "[1, -1]": bread[:1] - bread[1:],
        }

        def score(rows):
            size = np.linalg.norm(rows[:, 3:] @ matrix[criterion].T, axis=1)
            return np.abs(rows[:, 0] - rows[:, 1:3] @ theta) * size

        scores = np.maximum(score(self.residuals), 0.2 * score(self.crossed).mean()) * self.eligible
        return scores / scores.sum()


def run(frame, z, **options):
    roles = {"y": "y", "d": ["d1", "d2"], "x": "x*", "z": z, "learner": LinearRegression()}
    return nos.fit(frame, **roles, r0=R0, seed=SEED, variance="paper", **options)


@pytest.mark.parametrize("instruments", [0, 2, 3])
@pytest.mark.parametrize("criterion", ["A", "L", "d2", "[1, -1]", "uniform"])
@pytest.mark.parametrize("sampling", ["replacement", "poisson"])
def test_subsample(instruments, criterion, sampling):
    frame, z = iv_table(instruments)
    naive, uniformly = Naive(frame, z), criterion == "uniform"
    scheme = {"method": "uniform"} if uniformly else {"criterion": criterion}
    result = run(frame, z, r=R, sampling=sampling, **scheme)
    pi = naive.eligible / naive.eligible.sum() if uniformly else naive.probabilities(criterion)
    np.testing.assert_allclose(result.probabilities.compute(), pi, rtol=1e-8)

    rows = np.repeat(result.sample.index, result.sample["draws"])
    if sampling == "poisson":
        assert list(rows) == list(np.flatnonzero(uniform(SEED, "draw", np.arange(N)) < R * pi))
        a = 1 / np.minimum(R * pi[rows], 1)
        b = a**2
    else:
        assert len(rows) == R
        a = 1 / (R * pi[rows])
        b = a**2 + a
    theta, _, covariance = naive.estimate(naive.residuals[rows], a, b)
    np.testing.assert_allclose(result.coef, theta, rtol=1e-8)
    np.testing.assert_allclose(result.vcov, covariance, rtol=1e-7)
    se = np.sqrt(covariance.diagonal())
    np.testing.assert_allclose(result.confint(0.9).T, stats.norm.interval(0.9, theta, se))
    np.testing.assert_allclose(
        result.summary["p"], 2 * stats.norm.sf(np.abs(theta / se)), rtol=1e-4, atol=1e-299
    )
    assert not instruments or np.all(np.abs(theta - 1) < 4 * se)


@pytest.mark.parametrize("instruments", [0, 3])
def test_scan_uses_every_row_and_stands_beside_optimal(instruments):
    frame, z = iv_table(instruments)
    naive = Naive(frame, z)
    everyone = np.vstack([naive.residuals[naive.eligible], naive.crossed])
    theta, _, covariance = naive.estimate(everyone, 1, 1)
    for effects in (run(frame, z, method="scan"), run(frame, z, r=R).scan):
        np.testing.assert_allclose(effects.coef, theta, rtol=1e-9)
        np.testing.assert_allclose(effects.vcov, covariance, rtol=1e-8)


def test_step_two_may_draw_the_pilot():
    frame, z = iv_table(0)
    pi = Naive(frame, z, include_pilot=True).probabilities("A")
    np.testing.assert_allclose(run(frame, z, r=R, include_pilot=True).probabilities.compute(), pi)


def test_repeated_splits_take_the_median():
    frame, _ = iv_table(0)
    x, targets = (
        np.column_stack([np.ones(N), frame.filter(like="x")]),
        frame.to_numpy()[:, [0, 1, 2, 1, 2]],
    )
    thetas, variances = [], []
    for repeat in range(3):
        folds, left = fold_of(SEED, repeat, np.arange(N), 4), np.empty_like(targets)
        for held in (folds == k for k in range(4)):
            left[held] = targets[held] - x[held] @ np.linalg.lstsq(x[~held], targets[~held])[0]
        theta, _, covariance = Naive.estimate(left, 1, 1)
        thetas, variances = [*thetas, theta], [*variances, covariance.diagonal()]
    options = {"method": "full", "folds": 4, "repeats": 3, "learner": LinearRegression()}
    result = nos.fit(frame, y="y", d=["d1", "d2"], x="x*", seed=SEED, **options)
    median = np.median(thetas, axis=0)
    np.testing.assert_allclose(result.coef, median)
    np.testing.assert_allclose(result.se**2, np.median(variances + (thetas - median) ** 2, axis=0))


def test_logistic_root_and_sandwich():
    rng = np.random.default_rng(2)
    v, t, a = rng.normal(size=(2, N)), rng.normal(size=N), rng.uniform(1, 3, N)
    y = (rng.random(N) < expit([0.5, -1] @ v + t)).astype(float)

    def psi(theta):
        return (y * np.exp(-theta @ v) * expit(-t) - (1 - y) * expit(t)) * v

    theta = optimize.fsolve(lambda theta: psi(theta) @ a, np.zeros(2), xtol=1e-12)
    steps = 1e-6 * np.eye(2)
    inverse = np.linalg.inv(
        np.column_stack([(psi(theta + h) - psi(theta - h)) @ a / 2e-6 for h in steps])
    )
    covariance = inverse @ (psi(theta) * a**2) @ psi(theta).T @ inverse.T

    rows = LogisticResiduals(y, v, log_odds=t)
    np.testing.assert_allclose(solve_rows(rows, np.zeros(2), a), theta, rtol=1e-9)
    at_root = Moments.of(rows, theta, a, a**2)
    np.testing.assert_allclose(at_root.meat(solve(at_root).influence), covariance, rtol=1e-6)
    # One pass around a pilot estimate that is off by 0.03 leaves an error of third order.
    np.testing.assert_allclose(solve(Moments.of(rows, theta + 0.03, a)).theta, theta, atol=1e-4)
    assert not solve(Moments.of(rows, theta + 1, a)).converged


@pytest.mark.parametrize("count", [50, 3 * EXACT_CLUSTERS])
def test_cluster_sums_merge_and_stay_bounded(count):
    rng = np.random.default_rng(3)
    keys, ids = rng.integers(2**63, size=count).astype(np.uint64), rng.integers(count, size=200_000)
    v, e = (rng.normal(size=count)[ids] + rng.normal(size=len(ids)) for _ in range(2))
    rows = Residuals(v + e, v[None], cluster=keys[ids])
    first, second = (Moments.of(rows.take(s), np.zeros(1)) for s in (slice(999), slice(999, None)))
    moments = first + second
    solution = solve(moments)
    totals = pd.Series(v * (v + e - solution.theta * v)).groupby(ids).sum()
    exact = ((totals / (v @ v - pd.Series(v * v).groupby(ids).sum())) ** 2).sum()
    assert len(moments.clusters.keys) <= EXACT_CLUSTERS
    tolerance = 0.05 if moments.clusters.pooled else 1e-9  # pooling leaves about 1% of noise
    assert moments.meat(solution.influence)[0, 0] == pytest.approx(exact, rel=tolerance)
