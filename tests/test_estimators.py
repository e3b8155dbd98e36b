"""What a user's own scikit-learn estimator is given."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.compose import TransformedTargetRegressor, make_column_transformer
from sklearn.ensemble import ExtraTreesRegressor, HistGradientBoostingRegressor
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV, RandomizedSearchCV, ShuffleSplit
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler
from support import assert_recovers, assert_same

import nos_dask as nos
from nos_dask.stats.randomness import uniform

N = 3_000
CONTROLS = ["town", "year", "tier", "income", "day", "member"]


def customers():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "income": rng.lognormal(10, 1, N),
            "year": rng.integers(2_000, 2_020, N),
            "town": rng.choice(["Ely", "Hay", "Rye"], N),
            "tier": pd.Categorical.from_codes(rng.integers(2, size=N), ["silver", "gold"]),
            "day": pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(300, size=N), "D"),
            "member": rng.random(N) < 0.5,
            "code": rng.integers(3, size=N),
            "w": rng.uniform(0.1, 3, N),
        }
    )
    shared = np.log(frame.income) - 10 + (frame.town == "Hay") + 2 * (frame.code == 1)
    d = shared + rng.normal(size=N)
    event = rng.random(N) < expit(0.5 * d - shared)
    return frame.assign(d=d, y=0.5 * d + shared + rng.normal(size=N), event=event)


def fit(learner, frame=None, **options):
    options = {"y": "y", "d": "d", "x": ["town", "income", "code"], "seed": 1} | options
    return nos.fit(customers() if frame is None else frame, learner=learner, **options)


def by_name(last):
    logged = FunctionTransformer(np.log), ["income"]
    columns = make_column_transformer(
        (OneHotEncoder(), ["town", "code"]), logged, remainder="passthrough"
    )
    return make_pipeline(columns, last)


class Spy(TransformerMixin, BaseEstimator):
    seen = []  # noqa: RUF012

    def fit(self, x, y=None):
        return self

    def transform(self, x):
        self.seen.append(x)
        return x[["income"]]


@pytest.mark.parametrize("method", ["full", "scan"])
def test_a_pipeline_gets_the_users_names_order_types_and_values(method):
    Spy.seen.clear()
    frame = customers()
    fit(make_pipeline(Spy(), Ridge()), x=CONTROLS, method=method)
    given = [seen for seen in Spy.seen if len(seen) > 1]
    assert len(given) > 4
    for seen in given:
        rows = pd.Index(frame.income).get_indexer(seen.income)
        pd.testing.assert_frame_equal(seen, frame.iloc[rows][CONTROLS].reset_index(drop=True))


@pytest.mark.parametrize("options", [{}, {"r0": 800, "r": 2_000}, {"weights": "w"}])
def test_a_search_over_a_pipeline_that_selects_by_name(options):
    search = GridSearchCV(by_name(Ridge()), {"ridge__alpha": [0.1, 1]}, cv=2)
    assert_recovers(fit(search, **options), 0.5, 0.04)


def test_such_a_pipeline_in_the_logistic_model():
    learner = {"y": by_name(LogisticRegression()), "d": by_name(LinearRegression())}
    assert_recovers(fit(learner, y="event", model="logistic"), 0.5, 0.1)


@pytest.mark.parametrize(
    "wrapped",
    [
        make_pipeline(StandardScaler(), LinearRegression()),
        GridSearchCV(LinearRegression(), {"fit_intercept": [True]}, cv=2),
        GridSearchCV(make_pipeline(StandardScaler(), LinearRegression()), {}, cv=2),
        make_pipeline(StandardScaler(), GridSearchCV(LinearRegression(), {}, cv=2)),
        TransformedTargetRegressor(LinearRegression()),
    ],
    ids=["pipeline", "search", "search of pipeline", "pipeline of search", "target"],
)
@pytest.mark.parametrize("x", [["income"], ["income", "code", "town"]])
def test_wrappers_that_need_numbers_get_them_and_the_weights(wrapped, x):
    options = {"x": x, "categorical": x[1:2], "weights": "w"}
    assert_same(fit(wrapped, **options), fit(LinearRegression(), **options), tolerance=1e-6)


@pytest.mark.parametrize("position", [0, -1], ids=["trained on", "scored"])
def test_gaps_are_filled_for_a_pipeline_that_takes_none(position):
    frame = customers()
    frame.loc[np.argsort(uniform(1, "pilot", np.arange(N)))[position], "income"] = np.nan
    options = {"x": "income", "method": "scan", "r0": 500, "variance": "paper"}
    ours = fit(make_pipeline(StandardScaler(), LinearRegression()), frame, **options)
    assert_same(ours, fit(LinearRegression(), frame, **options), tolerance=1e-6)


def test_a_bare_estimator_that_needs_names_gets_them():
    learner = HistGradientBoostingRegressor(max_iter=40, max_depth=3, monotonic_cst={"income": 1})
    assert_recovers(fit(learner, customers().astype({"town": "category"})), 0.5, 0.06)


def test_a_failing_estimator_gives_its_own_cause():
    learner = make_pipeline(make_column_transformer((StandardScaler(), ["wage"])), Ridge())
    with pytest.raises(nos.OptionError, match=r"Pipeline cannot fit.*column"):
        fit(learner)


@pytest.mark.parametrize(
    "search",
    [
        GridSearchCV(Ridge(), {"alpha": np.geomspace(1, 1e9, 6)}, cv=ShuffleSplit(1, test_size=5)),
        RandomizedSearchCV(Ridge(), {"alpha": np.geomspace(1e9, 1e14, 50)}, n_iter=1, cv=2),
        GridSearchCV(
            Pipeline([("m", Ridge())]), {"m": [ExtraTreesRegressor(2, max_depth=3)]}, cv=2
        ),
    ],
    ids=["splitter", "candidates", "grid"],
)
def test_the_seed_reaches_all_of_a_search(search):
    before = repr(search)
    assert_same(fit(search), fit(search), tolerance=0)
    assert repr(search) == before
