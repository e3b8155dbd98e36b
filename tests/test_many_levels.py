"""A control with thousands of levels, against an oracle that knows each level's effect."""

from functools import cache

import numpy as np
import pandas as pd
import pytest

import nos_dask as nos

N, LEVELS = 120_000, 3_000


@cache
def fitted(method):
    """The result and its gap to the oracle. Leaving the control out would give a gap of 1."""
    rng = np.random.default_rng(2)
    codes = rng.integers(LEVELS, size=N)
    effect, (v, u) = rng.normal(size=LEVELS)[codes], rng.normal(size=(2, N))
    d = effect + v
    frame = pd.DataFrame({"y": d + 2 * effect + u, "d": d, "c": [f"s{k}" for k in codes]})
    result = nos.fit(frame, y="y", d="d", x="c", method=method, seed=1)
    return result, result.coef["d"] - 1 - (u @ v) / (v @ v)


def error_from(result, *causes):
    return result.se["d"] * np.sqrt(result.shares.loc["d", list(causes)].sum())


@pytest.mark.parametrize("method", ["optimal", "scan", "full"])
def test_thousands_of_levels_cost_no_accuracy(method):
    result, gap = fitted(method)
    assert abs(gap) < 3.5 * error_from(
        result, "sampling", "data"
    )  # with no help from the allowance
    # The oracle's variance is 1 / rows. Means of k rows a level add 1 / k to a residual's variance.
    rows, training_rows = (N - result.r0, result.r0) if result.r0 else (N, N / 2)
    assert error_from(result, "data") == pytest.approx(rows**-0.5, rel=LEVELS / training_rows)


@pytest.mark.xfail(
    reason="the allowance is over ten times the bias", raises=AssertionError, strict=True
)
def test_thousands_of_levels_cost_little_precision():
    """A bias that falls like 1/r0, the fastest rate, is overstated less than fourfold."""
    result, gap = fitted("scan")
    assert error_from(result, "pilot") < 4 * (abs(gap) + error_from(result, "data"))
