"""Wild cells and missing-value codes in controls, beside tails that are real."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit
from sklearn.linear_model import LinearRegression
from support import assert_recovers

import nos_dask as nos
from nos_dask.stats import extremes
from nos_dask.stats.randomness import uniform

N = 4_000
MODELS = {"plm": {}, "pliv": {"z": "z"}, "logistic": {"model": "logistic", "y": "event"}}
METHODS = {"full": {}, "scan": {"r0": 1_500}, "optimal": {"r0": 1_500, "r": 2_000}}
_BY_PILOT_KEY = np.argsort(uniform(1, "pilot", np.arange(N)))
IN_PILOT, OUTSIDE_PILOT = _BY_PILOT_KEY[3], _BY_PILOT_KEY[-3]


def study(first=None):
    rng = np.random.default_rng(0)
    x0, x1, z, v, u = rng.normal(size=(5, N))
    x0 = x0 if first is None else first(rng)
    d = x0 + z + v
    columns = {"y": 0.5 * d + 2 * x0 + x1 + u, "event": rng.random(N) < expit(0.5 * d - x0)}
    return pd.DataFrame(columns | {"d": d, "z": z + x0, "x0": x0, "x1": x1})


def fit(frame, **options):
    return nos.fit(frame, **{"y": "y", "d": "d", "x": "x*", "seed": 1} | options)


def assert_unmoved(frame, rows, value, **options):
    clean, wild = fit(frame, **options), frame.copy()
    wild.loc[rows, "x0"] = value
    result = fit(wild, **options)
    assert abs(result.coef["d"] - clean.coef["d"]) < 0.5 * clean.se["d"]
    # The allowance follows the learners' choices, which any change of one row can tip.
    own, clean_own = (r.se["d"] * (1 - r.shares.loc["d", "pilot"]) ** 0.5 for r in (result, clean))
    assert own == pytest.approx(clean_own, rel=0.1)
    assert result.se["d"] < 1.5 * clean.se["d"]
    return result


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("row", [IN_PILOT, OUTSIDE_PILOT], ids=["trained on", "scored"])
def test_a_wild_cell_moves_no_model_or_method(model, method, row):
    assert_unmoved(study(), row, -999, **MODELS[model], **METHODS[method], method=method)


@pytest.mark.parametrize("learner", ["lasso", "gbm", {"name": "rf", "trees": 30}])
@pytest.mark.parametrize("value", [12, 1e9, -1e300])
def test_a_wild_cell_moves_no_learner(learner, value):
    result = assert_unmoved(study(), 17, value, learner=learner)
    assert result.n == N
    assert "1 of the rows carry no weight, since 'x0'" in str(result)


@pytest.mark.parametrize(
    ("first", "value"),
    [
        (lambda rng: rng.integers(2, size=N), 9),
        (lambda rng: (rng.random(N) < 0.03) * 1.0, 1e30),
        (lambda rng: rng.integers(6, 21, size=N), 99),
        (lambda rng: rng.exponential(size=N), -99),
        (lambda rng: rng.normal(size=N).astype(np.float32), np.float32(3e38)),
    ],
    ids=["flag", "rare flag", "years", "one-sided", "largest float32"],
)
def test_wild_cells_in_columns_of_other_kinds(first, value):
    assert_unmoved(study(first), [17, 1_700, 2_900], value, learner="lasso")


@pytest.mark.parametrize("codes", [[-999], [-999, -998, 9_999]])
def test_common_codes_count_as_missing(codes):
    frame, rows = study(), np.arange(0, N, 10)
    coded, gappy = frame.copy(), frame.copy()
    coded.loc[rows, "x0"], gappy.loc[rows, "x0"] = np.resize(codes, len(rows)), np.nan
    result = fit(coded, learner="lasso")
    assert result.coef["d"] == pytest.approx(fit(gappy, learner="lasso").coef["d"], abs=1e-9)
    assert "In x0, -999.0" in str(result)


@pytest.mark.parametrize("method", ["full", "scan"])
@pytest.mark.parametrize(
    "first", [lambda rng: rng.lognormal(0, 2, N), lambda rng: rng.standard_t(2, N)]
)
def test_real_tails_are_adjusted_for_and_not_clipped(first, method):
    with np.errstate(over="ignore"):
        result = fit(study(first), **METHODS[method], method=method)
    assert_recovers(result, 0.5, 0.025)
    assert result.evidence.every_row()[0].rows > 0.995 * N - 1_500 * (method == "scan")


def test_many_long_tails_together_cost_few_rows():
    columns = np.sort(np.random.default_rng(0).pareto(1, (400, 1_000)), axis=1)
    fences = extremes.joint_fences([extremes.Tails.of(own) for own in columns], 1_000)
    assert 0 < sum(extremes.outside(*pair).sum() for pair in zip(columns, fences)) <= 20


@given(st.integers(0, 2**32), st.sampled_from(["normal", "uniform", "logistic"]))
def test_ordinary_columns_lose_nothing(seed, law):
    ordered = np.sort(getattr(np.random.default_rng(seed), law)(size=2_000))
    assert not extremes.outside(ordered, extremes.Tails.of(ordered).fences()).any()
    assert not len(extremes.missing_codes(ordered))


def test_an_estimator_of_the_users_gets_every_row_and_a_warning():
    frame = study()
    frame.loc[17, "x0"] = -999
    with pytest.warns(nos.NosWarning, match="look for wild values"):
        result = fit(frame, learner=LinearRegression(), refit=False)
    assert result.evidence.every_row()[0].rows == N
