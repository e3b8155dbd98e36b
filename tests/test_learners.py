import json

import numpy as np
import pytest
import xgboost as xgb
from sklearn.ensemble import ExtraTreesRegressor, HistGradientBoostingClassifier
from sklearn.linear_model import Lasso, LassoCV, LinearRegression, LogisticRegression
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from support import ROLES, THETA, assert_recovers, assert_same, table

import nos_dask as nos
from nos_dask.learners.choice import choose_learner
from nos_dask.learners.linear import _path
from nos_dask.learners.predictors import Additive, Bank, Trees, predict
from nos_dask.learners.training import TrainingSet


def fitted(learner, x, target, seed=0, levels=None):
    rows = x.shape[1]
    levels = np.zeros(len(x), int) if levels is None else levels
    data = TrainingSet(x.astype(np.float32), levels, np.ones(rows), np.arange(rows))
    return choose_learner(learner).fit_mean(data, target, seed, "y")


def features(rows, count, seed=0, missing=0.0):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(count, rows)).astype(np.float32)
    return np.where(rng.random(x.shape) < missing, np.float32(np.nan), x)


@pytest.mark.parametrize("depth", [1, 2, 3, 4, 5, 6, 7, 12])
def test_trees_predict_as_xgboost_does(depth):
    x, rng = features(3_000, 6, missing=0.1), np.random.default_rng(1)
    target = np.nan_to_num(x[0] * x[1], nan=2) + rng.normal(size=3_000)
    settings = {"max_depth": depth, "base_score": 0, "nthread": 1}
    booster = xgb.train(settings, xgb.DMatrix(x.T, target), 15)
    trees = Trees.from_xgboost(bytes(booster.save_raw("json")), np.arange(6))
    new = features(2_001, 6, seed=2, missing=0.1)
    for j, row in enumerate(new):  # on the thresholds, and one float32 to either side
        if len(own := trees.value[trees.column == j]):
            at = rng.choice(own, 900)
            row[:900] = np.nextafter(at, at + rng.integers(-1, 2, 900).astype(np.float32))
    bank, expected = Bank([Additive(ensembles=(trees,))]), booster.inplace_predict(new.T)
    assert np.array_equal(bank.predict(new)[0], expected)
    some = np.flatnonzero(rng.random(2_001) < 0.4)
    assert np.array_equal(bank.predict(new, some)[0], expected[some])


def test_loose_columns_predict_as_a_matrix_does_and_are_never_overrun():
    x = features(1_500, 8, missing=0.1)
    model = fitted("auto", x, np.nan_to_num(x[1] * x[2] + x[5]).astype(float))
    bank, rows = Bank([model]), np.arange(1_500)
    # Of another type, strided, and without the unused ones.
    loose = {j: np.repeat(x[j].astype(float), 2)[::2] for j in model.used}
    assert np.array_equal(bank.predict(loose, rows), bank.predict(x))
    for outside in (rows + 1, rows - 1):
        with pytest.raises(IndexError):
            bank.predict(loose, outside)


@pytest.mark.parametrize("bins", [1, 4, 64])
def test_gbm_cuts_a_control_into_the_bins_asked_for(bins):
    x = features(4_000, 2)
    model = fitted({"name": "gbm", "bins": bins}, x, x[0].astype(float))
    cuts = {v for trees in model.ensembles for v in trees.value[trees.column == 0]}
    assert bins // 2 <= len(cuts) <= bins


def as_recorded(record, x):
    """A nuisance's predictions from its record alone, as docs/records.md describes it."""
    record = json.loads(json.dumps(record))
    x = x.astype(float)
    terms = zip(record["columns"], record["slopes"], record["if_missing"])
    linear = sum(
        (np.where(np.isnan(x[j]), gap, slope * x[j]) for j, slope, gap in terms),
        np.zeros(x.shape[1]),
    )
    total, x = linear.copy(), np.vstack([x, linear.astype(np.float32)])
    for j, effects in record["level_effects"].items():
        total += np.array(effects)[x[int(j)].astype(int)]
    for columns, factors, weight in zip(*record["curves"].values()):
        values = [np.nan_to_num(np.clip(x[j], *f[:2]) - f[2]) for j, f in zip(columns, factors)]
        total += weight * values[0] * values[1]
    for ensemble in record["ensembles"]:
        booster = xgb.Booster(model_file=bytearray(ensemble["xgboost"].encode()))
        total += booster.inplace_predict(x[ensemble["inputs"]].T, predict_type="margin")
    return record["offset"] + record["scale"] * total


@pytest.mark.parametrize("learner", ["auto", "lasso", "gbm", "rf"])
def test_every_learner_learns_and_its_record_predicts_alike(learner):
    x, rng = features(8_000, 20, missing=0.05), np.random.default_rng(3)
    x[19] = rng.integers(30, size=8_000)
    known = np.nan_to_num(x, nan=1.0)
    truth = 100 + known[0] + known[1] + 0.5 * np.sin(2 * known[2]) + np.sin(known[19])
    truth += 0.7 * (known[3] > 0) * (known[4] > 0)
    levels = np.array([0] * 19 + [31])
    model = fitted(learner, x[:, :6_000], (truth + rng.normal(size=8_000))[:6_000], levels=levels)
    ours = predict(model, x[:, 6_000:])
    assert np.mean((ours - truth[6_000:]) ** 2) < 0.12 * truth.var()
    np.testing.assert_allclose(ours, as_recorded(model.describe(), x[:, 6_000:]), atol=1e-4)


def test_the_lasso_solves_scikit_learns_problem():
    x = features(400, 30).astype(float).T
    y = x[:, :3] @ [1, -2, 0.5] + np.random.default_rng(1).normal(size=400)
    ours = _path(
        x.T @ x / 400, x.T @ y / 400, np.linalg.norm(y) / 20, np.array([0.1]), np.zeros(30)
    )
    reference = Lasso(0.1, fit_intercept=False, tol=1e-10).fit(x, y)
    np.testing.assert_allclose(ours[0], reference.coef_, atol=1e-3)


def test_the_lasso_is_scale_free_and_as_good_as_lassocv():
    x, scales = features(2_500, 80), 2.0 ** np.arange(-20, 20, 0.5).round()[:, None]
    truth = x[:5].sum(axis=0)
    y = (truth + np.random.default_rng(1).normal(size=2_500))[:500]
    ours = predict(fitted("lasso", x[:, :500], y), x[:, 500:])
    rescaled = predict(fitted("lasso", x[:, :500] * scales, y), x[:, 500:] * scales)
    np.testing.assert_allclose(ours, rescaled, atol=1e-5)
    theirs = LassoCV().fit(x[:, :500].T, y).predict(x[:, 500:].T)
    assert np.mean((ours - truth[500:]) ** 2) < 1.2 * np.mean((theirs - truth[500:]) ** 2)


def test_auto_finds_a_pure_interaction_among_many_features():
    x = features(12_000, 100)
    truth = 2 * x[40] * x[77] + np.sign(x[5]) * np.abs(x[90])
    y = truth + 0.5 * np.random.default_rng(1).normal(size=12_000)
    model = fitted("auto", x[:, :10_000], y[:10_000])
    assert np.mean((predict(model, x[:, 10_000:]) - truth[10_000:]) ** 2) < 0.03 * truth.var()


def test_a_cap_on_boosting_is_never_silent():
    with pytest.warns(nos.NosWarning, match="still improving at max_rounds"):
        nos.fit(table(), **ROLES, learner={"name": "gbm", "max_rounds": 8}, seed=1)


@pytest.mark.parametrize(
    "learner", [{"name": "rf", "trees": 10}, ExtraTreesRegressor(10, max_depth=6)]
)
def test_the_seed_reaches_the_learner(learner):
    x, y = features(500, 6), np.random.default_rng(1).normal(size=500)
    first, again, other = (predict(fitted(learner, x, y, seed), x) for seed in (1, 1, 2))
    assert np.array_equal(first, again)
    assert not np.array_equal(first, other)


def test_a_learner_for_each_role():
    frame, rng = table(), np.random.default_rng(5)
    frame["treated"] = frame["x1"] + rng.logistic(size=len(frame)) > 0
    frame["y"] = 2 * frame["treated"] + frame["x1"] + rng.normal(size=len(frame))
    frame.loc[::9, "x3"] = np.nan
    learner = {"y": "gbm", "d": make_pipeline(StandardScaler(), LogisticRegression())}
    result = nos.fit(frame, y="y", d="treated", x="x*", learner=learner, seed=1)
    assert_recovers(result, 2, 0.04)
    assert [own.split(" + ")[0] for own in result.nuisances["learner"]] == ["boosted", "Pipeline"]


def test_estimators_that_cannot_serve_are_refused():
    frame = table(1_000).assign(w=np.arange(1, 1_001))
    with pytest.raises(nos.OptionError, match="is a classifier, but"):
        nos.fit(frame, **ROLES, learner=HistGradientBoostingClassifier())
    with pytest.raises(nos.OptionError, match="takes no sample_weight"):
        nos.fit(frame, **ROLES, learner=KNeighborsRegressor(), weights="w")


def test_an_estimator_is_left_unfitted_and_gives_the_same_result_twice():
    estimator = LinearRegression()
    first, second = (nos.fit(table(), **ROLES, learner=estimator, seed=1) for _ in range(2))
    assert not hasattr(estimator, "coef_")
    assert_same(first, second)
    assert_recovers(nos.fit(table(), **ROLES, seed=1), THETA, 0.02)
