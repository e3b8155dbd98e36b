"""The contract that every registered model keeps. A new model needs only a design here."""

import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from support import assert_recovers, assert_same

import nos_dask as nos
from nos_dask import registry
from nos_dask.models import model_named
from nos_dask.spec import METHODS
from nos_dask.stats.moments import Moments
from nos_dask.stats.solver import solve, solve_rows

THETA = np.array([0.5, -0.3])
pytestmark = pytest.mark.parametrize("name", registry.MODELS)


def design(name, n):
    """A table, its roles, and the true nuisances in the order of the targets."""
    rng = np.random.default_rng(0)
    x, z, v, u = (
        rng.normal(size=(2, n)),
        rng.normal(size=(2, n)),
        rng.normal(size=(2, n)),
        rng.normal(size=n),
    )
    m, g = np.array([np.sin(x[0]), 0.5 * x[1]]), 0.5 * x[0] - 0.5 * x[1]
    roles, level = {"model": name, "y": "y", "d": ["d1", "d2"], "x": "x*", "seed": 1}, THETA @ m + g
    if name == "plm":
        d = m + v
        y, extra, truth = THETA @ d + g + u, {}, [level, *m]
    elif name == "pliv":
        d, roles["z"] = m + z + v + u, ["z1", "z2"]
        y, extra, truth = THETA @ d + g + u, {"z1": z[0] + g, "z2": z[1]}, [level, *m, g, 0 * g]
    elif name == "logistic":  # normal within each class, so that m is known among the non-events
        y = 1.0 * (rng.random(n) < expit(level + THETA @ THETA / 2))
        d, extra, truth = m + v + np.outer(THETA, y), {}, [level, *m]
    columns = {"y": y, "d1": d[0], "d2": d[1]} | extra | {"x0": x[0], "x1": x[1]}
    return pd.DataFrame(columns), roles, np.array(truth)


def oracle(name, n=200_000, error=0.0):
    frame, _, truth = design(name, n)
    targets = frame.to_numpy().T[: len(truth)]
    return model_named(name).residuals(targets, truth + error * np.cos(frame.x0.to_numpy()), 2)


def test_the_score_has_its_root_at_the_truth(name):
    terms = oracle(name).terms(THETA)
    assert np.all(np.abs(terms.mean(axis=1)) < 4 * terms.std(axis=1) / np.sqrt(terms.shape[1]))


def test_an_error_in_any_one_nuisance_leaves_no_bias_of_first_order(name):
    count = len(design(name, 10)[2])
    for direction in np.eye(count)[:, :, None]:
        up, down = (oracle(name, error=step * direction).terms(THETA) for step in (1e-4, -1e-4))
        change = (up - down) / 2e-4
        noise = change.std(axis=1) / np.sqrt(change.shape[1])
        assert np.all(np.abs(change.mean(axis=1)) <= 4 * noise + 1e-9)


def test_the_slope_and_curvature_are_the_errors_derivatives(name):
    rows = oracle(name, 500)
    _, slope = rows.error_and_slope(THETA)
    assert (slope is rows.w) == model_named(name).w_is_slope
    curvature = rows.curvature(slope, None)
    for j, step in enumerate(1e-6 * np.eye(2)):
        (e_up, s_up), (e_down, s_down) = (rows.error_and_slope(THETA + s) for s in (step, -step))
        np.testing.assert_allclose((e_down - e_up) / 2e-6, slope[j], atol=1e-6)
        expected = rows.w @ (s_down - s_up).T / 2e-6
        np.testing.assert_allclose(
            0 if curvature is None else curvature[:, :, j], expected, atol=1e-4
        )


def test_sums_merge_and_give_the_rows_own_root(name):
    rows = replace(oracle(name, 5_000), weight=np.linspace(1, 3, 5_000))
    theta = solve_rows(rows, model_named(name).pilot_estimate(rows))
    parts = [rows.take(span) for span in (slice(77), slice(77, None))]
    merged = Moments.of(parts[0], theta) + Moments.of(parts[1], theta)
    np.testing.assert_allclose(solve(merged).theta, theta, atol=1e-9)
    np.testing.assert_allclose(rows.join(parts).terms(theta).sum(axis=1), 0, atol=1e-6)


@pytest.mark.parametrize("method", METHODS)
def test_every_method_with_groups_clusters_and_weights_is_recorded(name, method):
    frame, roles, _ = design(name, 12_000)
    frame = frame.assign(g=frame.index % 2, c=frame.index // 40, w=1 + frame.index % 3)
    options = roles | {"by": "g", "cluster": "c", "weights": "w", "method": method}
    result = nos.fit(frame, **options)
    assert_recovers(result, THETA, 0.06)
    assert_recovers(result.groups, np.tile(THETA, 2), 0.09)
    assert str(nos.load(result.save("run"))) == str(result)
    assert str(result).startswith(model_named(name).title)
    assert nos.verify("run", frame)[-1] == "The replay agrees."
    assert_same(pickle.loads(pickle.dumps(result)), result, tolerance=0)


@pytest.mark.parametrize("learner", registry.LEARNERS)
def test_every_learner_serves(name, learner):
    frame, roles, _ = design(name, 4_000)
    result = nos.fit(frame, **roles, learner=learner)
    assert_recovers(result, THETA, 0.1)
    assert list(result.nuisances.index) == ["y", *roles["d"], *roles.get("z", [])]
