"""Tables whose confounding is hard to learn. The true effect is 1 in each.

An oracle knows the true nuisances, so an estimate's distance from the oracle's is its own error,
with the table's noise taken out. The refit was developed on the designs in DEVELOPMENT. Those in
HELD_OUT were written once its rules were fixed.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import expit

from nos_dask.simulation.designs import DESIGNS
from nos_dask.spec import Simulation


class Case(NamedTuple):
    table: pd.DataFrame
    oracle: float
    oracle_se: float
    options: dict  # beside y="y", d="d" and x="x*"


def _normal(rng, n, controls):
    return rng.standard_normal((controls, n), dtype="f4")


def _table(x, **columns):
    return pd.DataFrame({f"x{j}": own for j, own in enumerate(x)} | columns)


def _linear(table, w, v, u, **options):
    return Case(table, 1 + w @ u / (w @ v), np.sqrt(w**2 @ u**2) / (w @ v), options)


def _shared(rng, x, m, g=None, categorical=(), **columns):
    """The treatment is m plus noise. The outcome holds the treatment and g, which defaults to m."""
    v, u = rng.standard_normal((2, len(m)))
    table = _table(x, d=m + v, y=m + v + (m if g is None else g) + u, **columns)
    return _linear(table, v, v, u, **{"categorical": categorical} if categorical else {})


def _instrumented(rng, x, h, m, g, **columns):
    w, hidden, noise = rng.standard_normal((3, len(m)))
    v, u = 0.6 * w + hidden, hidden + noise
    return _linear(_table(x, z=h + w, d=m + v, y=m + v + g + u, **columns), w, v, u, z="z")


def _logistic(rng, x, m, odds, categorical=(), **columns):
    """Given x, y has these log odds. Given y too, d is normal around m + y."""
    y = 1.0 * (rng.random(len(m)) < expit(odds))
    v = y + rng.standard_normal(len(m))
    options = {"categorical": categorical} if categorical else {}
    return _by_log_odds(_table(x, d=m + v, y=y, **columns), v, odds - 0.5, **options)


def _by_log_odds(table, v, t, **options):
    y, theta = table["y"].to_numpy(float), 1.0
    for _ in range(20):
        events = y * np.exp(-theta * v) * expit(-t)
        error, slope = events - (1 - y) * expit(t), events @ v**2
        theta += error @ v / slope
    return Case(table, theta, np.sqrt(error**2 @ v**2) / slope, options | {"model": "logistic"})


def logistic_a(n, rng):
    """The paper's logistic design (a), with 200 controls."""
    made = DESIGNS["logistic-a"].generate(Simulation(n=n, seed=int(rng.integers(2**31))), 0, n)
    # Among the rows with y = 0, d's mean is tilted. Gauss-Hermite quadrature gives it.
    nodes, weights = np.polynomial.hermite_e.hermegauss(15)
    nodes *= np.std(made.d - made.m)
    chances = expit(-(made.m[0] + made.g)[:, None] - nodes)
    m = made.m[0] + chances * nodes @ weights / (chances @ weights)
    table = pd.DataFrame(made.columns()).rename(columns={"d1": "d"})
    return _by_log_odds(table, made.d[0] - m, m + made.g)


def trees(n, rng):
    """The sum of four random trees of depth three."""
    x, fixed, s = _normal(rng, n, 10), np.random.default_rng(5), np.zeros(n)

    def grow(rows, depth):
        if not depth:
            s[rows] += 0.7 * fixed.normal()
            return
        above = x[fixed.integers(8)] > 0.7 * fixed.normal()
        grow(rows & above, depth - 1)
        grow(rows & ~above, depth - 1)

    for _ in range(4):
        grow(np.ones(n, bool), 3)
    return _shared(rng, x, s)


def kinks(n, rng):
    """Kinks and a jump that lie across the axes."""
    x = _normal(rng, n, 8)
    s = np.maximum(x[0], x[1]) + abs(x[2] - x[3]) + np.minimum(x[4], 0.5) * x[5]
    return _shared(rng, x, s + (x[0] + 2 * x[6] > 1))


def indexes(n, rng):
    """Curves along two weighted sums of twenty controls."""
    x = _normal(rng, n, 20)
    a, b = np.random.default_rng(1).normal(size=(20, 2)).T / 4.5 @ x
    return _shared(rng, x, np.sin(2 * a) + np.tanh(b), np.cos(a) + np.sin(2 * a) + b**2 / 2)


def network(n, rng):
    """A neural network with six hidden units."""
    x, fixed = _normal(rng, n, 8), np.random.default_rng(2)
    hidden = np.maximum(x.T @ fixed.normal(size=(8, 6)) / 2.5 + fixed.normal(size=6) / 2, 0)
    return _shared(rng, x, hidden @ fixed.normal(size=6))


def radial(n, rng):
    """A bell in four controls, an angle and a distance."""
    x = _normal(rng, n, 8)
    s = 3 * np.exp(-np.sum(x[:4] ** 2, axis=0) / 3) + np.arctan(x[4] / (0.3 + abs(x[5])))
    return _shared(rng, x, s + np.hypot(x[6], x[7]))


def seasons(n, rng):
    """Weeks and years in two years of timestamps."""
    x = _normal(rng, n, 4)
    x[3] = day = 730 * rng.random(n)
    s = np.sin(2 * np.pi * day / 7) / 2 + np.cos(2 * np.pi * day / 365) * (1 + x[0] / 2)
    return _shared(rng, x, s + day / 400)


def slopes(n, rng):
    """A slope for each of 300 levels, and an effect for each pair of two more categories."""
    x, (k, a, b) = _normal(rng, n, 4), (rng.integers(levels, size=n) for levels in (300, 12, 30))
    s = 0.4 * (rng.normal(size=300)[k] * x[0] + rng.normal(size=(12, 30))[a, b])
    s += rng.normal(size=300)[k] + x[1]
    return _shared(rng, x, s, categorical=["xk", "xa", "xb"], xk=k, xa=a, xb=b)


def gaps(n, rng):
    """Missing values that carry effects."""
    x, absent = _normal(rng, n, 6), rng.random((6, n)) < 0.15
    seen = np.where(absent, 0, x)
    s = seen[0] * seen[1] + 1.5 * absent[0] + absent[2] * seen[3] + np.exp(seen[4] / 2)
    return _shared(rng, np.where(absent, np.nan, x), s)


def flags(n, rng):
    """Forty flags, with products of two, three and four."""
    x, fixed = rng.random((40, n)) < np.linspace(0.05, 0.5, 40)[:, None], np.random.default_rng(3)
    s = 0.2 * fixed.normal(size=40) @ x
    for order in [2] * 15 + [3] * 8 + [4] * 3:
        s += fixed.normal() * x[fixed.choice(40, order, replace=False)].all(axis=0)
    return _shared(rng, x, s)


def wide(n, rng):
    """Products with no main effects, hidden among 150 controls."""
    x = _normal(rng, n, 150)
    s = x[7] * x[90] + np.cos(2 * x[40]) + x[100] * x[101] * x[102] / 2
    return _shared(rng, x, s + 1 / np.arange(1, 61) @ x[:60])


def corner(n, rng):
    """Large effects on a few rows in the tails."""
    x = _normal(rng, n, 8)
    return _shared(rng, x, x[0] + 10 * ((x[1] > 2.5) & (x[2] > 1)) + 8 * (x[3] < -3.6))


def firms(n, rng):
    """Workers and firms, as whole numbers that nobody declared to be categories."""
    x, worker, count = _normal(rng, n, 3), np.arange(n) // 8, max(n // 200, 5)
    firm = np.where(
        rng.random(n) < 0.15, rng.integers(count, size=n), rng.integers(count, size=n)[worker]
    )
    skill = rng.normal(size=n)[worker]
    x[0] += skill
    s = skill + rng.normal(size=count)[firm] + np.tanh(x[0]) * x[1]
    return _shared(rng, x, s, xworker=7 * worker + 3, xfirm=firm)


def propensity(n, rng):
    """A binary treatment, and noise with heavy tails whose size varies."""
    x = _normal(rng, n, 8)
    m = expit(x[0] - x[1] * x[2] + abs(x[3]) - 1.5)
    d, u = 1.0 * (rng.random(n) < m), rng.standard_t(4, n) * (1 + abs(x[0])) / 2
    return _linear(
        _table(x, d=d, y=d + 3 * m + np.exp(x[0] / 2) + x[1] * x[2] + u), d - m, d - m, u
    )


def instrument(n, rng):
    x = _normal(rng, n, 8)
    s = np.sin(x[0] * x[1]) + (x[2] > 0) * x[3]
    return _instrumented(rng, x, s + x[4], s, s)


def log_odds(n, rng):
    x = _normal(rng, n, 8)
    s = np.sin(x[0]) + x[1] * x[2] / 2 + (x[3] > 0.5)
    return _logistic(rng, x, s, s - 1 + x[4] / 2)


def log_odds_by_level(n, rng):
    """A binary outcome, and a category with 500 rows in each level."""
    x, level = _normal(rng, n, 4), rng.integers(count := max(n // 500, 5), size=n)
    s = 0.7 * rng.normal(size=count)[level] + x[0] ** 2 / 3
    return _logistic(rng, x, s, s - 1, categorical=["xlevel"], xlevel=level)


def orders(n, rng):
    """Amounts that are mostly zero or vast, counts, and a rare bulk flag whose effect scales."""
    x = np.exp(1.2 * _normal(rng, n, 8))
    x[1] *= rng.random(n) < 0.35
    x[2], x[3] = rng.poisson(2 * np.sqrt(x[0])), rng.random(n) < 2e-4
    s = 0.5 * np.log1p(x[0] * x[1]) + 0.3 * np.sqrt(x[2]) + x[4] / (1 + x[4] + x[5])
    return _shared(rng, x, s + 6 * x[3], s + 0.05 * x[6] + 9 * x[3])


def benefits(n, rng):
    """A tapered benefit that grows with children, a pension age, and 800 districts."""
    x, district = _normal(rng, n, 6), (800 * rng.random(n) ** 2).astype(int)
    x[0] = income = 30_000 * np.exp(0.7 * x[0])
    x[1], x[2] = age, children = rng.integers(18, 86, size=n), rng.poisson(1.1, n)
    s = 0.5 * children * np.clip((60_000 - income) / 35_000, 0, 1) + 0.8 * (age >= 66) + age / 50
    s += 0.4 * rng.normal(size=800)[district]
    g = 0.3 * np.log(income) - 1.5 * s
    return _shared(rng, x, s, g, categorical=["xdistrict"], xdistrict=district)


def sensors(n, rng):
    """Correlated readings in a smooth physical formula, with -999 for a failed one."""
    x = _normal(rng, n, 12)
    x = expit(x + 0.7 * x[-1])
    failed = rng.random(n) < 0.004
    s = 2 * np.cos(3 * x[0] - 2 * x[1] * x[2]) + 3 * x[3] ** 2 * np.sqrt(x[4])
    s += np.exp(np.where(failed, 0.5, x[5]) * x[6])
    x[5, failed] = -999
    return _shared(rng, x, s, s + x[7] * x[0])


def costs(n, rng):
    """An instrument for a price, with stores that nobody declared and a ratio of two sizes."""
    x, store = np.exp(0.8 * _normal(rng, n, 6)), rng.integers(count := max(n // 60, 5), size=n)
    local = rng.normal(size=count)[store]
    s = np.log(x[0] / (x[1] + x[2])) + np.minimum(x[3], 2) * (x[4] > 1.5)
    return _instrumented(rng, x, s + local, 0.5 * s - local, s + 2 * local, xstore=500_000 + store)


def loans(n, rng):
    """Defaults on one loan in seven, by debt over income, a cutoff on a score, and 25 branches."""
    x, branch = _normal(rng, n, 8), rng.integers(25, size=n)
    x[:2] = np.exp(0.6 * x[:2])
    s = np.tanh(x[0] / x[1] - 1) + 0.8 * (x[2] < -0.4) + 0.3 * rng.normal(size=25)[branch]
    odds = s + 0.25 * x[3] ** 2 - 2.7
    return _logistic(rng, x, s + 0.5 * x[3], odds, categorical=["xbranch"], xbranch=branch)


HELD_OUT = [orders, benefits, sensors, costs, loans]
DEVELOPMENT = [trees, kinks, indexes, network, radial, seasons, slopes, gaps, flags, wide, corner]
DEVELOPMENT += [firms, propensity, instrument, log_odds, log_odds_by_level]
