"""Average effects, arms, the lift and overlap, against independent references."""

import pickle
import sys

import doubleml as dml
import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from lightgbm import LGBMClassifier, LGBMRegressor
from scipy.special import expit, logit
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.linear_model import LinearRegression, LogisticRegression
from support import ROOT, assert_matches, assert_recovers, assert_same, cli_json, public

import nos_dask as nos
from nos_dask import registry
from nos_dask.models import model_named
from nos_dask.spec import METHODS
from nos_dask.stats.partition import fold_of

sys.path.insert(0, str(ROOT / "benchmarks"))
from average_designs import design, truth

X = ["x0", "x1", "x2"]
every_estimand = pytest.mark.parametrize("estimand", registry.ESTIMANDS)


def programme(n, seed=0):
    """An offer z, which some take up as d. The columns `m`, `takes` and `effect` are the truth."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(3, n)).astype(np.float32).astype(float)
    m, takes = expit(0.7 * x[0]), expit(0.5 + x[1])
    z, taste = rng.random(n) < m, rng.random(n)
    d, effect = (taste < 0.1 * takes) | (z & (taste < takes)), 2 + 2 * x[0] + x[1]
    base, noise = 5 + x[0] + np.sin(x[2]), rng.normal(size=n)
    columns = {"y": base + effect * z + noise, "paid": base + effect * d + noise + 2 * taste}
    columns |= {"z": 1 * z, "d": 1 * d, "m": m, "takes": takes, "effect": effect, "base": base}
    return pd.DataFrame(columns | dict(zip(X, x)))


def roles(estimand):
    own = {"y": "paid", "d": "d", "z": "z"} if estimand == "late" else {"y": "y", "d": "z"}
    return own | {"x": X, "estimand": estimand, "seed": 4}


def true_effect(estimand):
    frame = programme(1_000_000, seed=99)
    return np.average(frame.effect, weights={"att": frame.m, "late": frame.takes}.get(estimand))


def doubleml(frame, estimand, regressor, classifier, y, d, x, z=None, **settings):
    data = dml.DoubleMLData(frame, y, d, x, z)
    if estimand == "late":
        return dml.DoubleMLIIVM(data, regressor, classifier, classifier, **settings)
    return dml.DoubleMLIRM(data, regressor, classifier, score=estimand.upper().replace("TT", "TTE"))


@every_estimand
@pytest.mark.parametrize(
    "learners",
    [
        (LinearRegression(), LogisticRegression()),
        (
            RandomForestRegressor(10, max_depth=3, random_state=0),
            RandomForestClassifier(10, max_depth=3, min_samples_leaf=30, random_state=0),
        ),
    ],
)
def test_full_is_doubleml(estimand, learners):
    frame, own, (regressor, classifier) = programme(3_000), roles(estimand), learners
    theirs = doubleml(frame, estimand, *learners, own["y"], own["d"], X, own.get("z"))
    fold = fold_of(4, 0, np.arange(len(frame)), 3)
    splits = [(np.flatnonzero(fold != k), np.flatnonzero(fold == k)) for k in range(3)]
    theirs.set_sample_splitting(splits).fit()
    learner = {"y": regressor, "d": classifier, "z": classifier}
    ours = nos.fit(frame, **own, learner=learner, method="full", folds=3)
    np.testing.assert_allclose([ours.coef, ours.se], [theirs.coef, theirs.se], atol=1e-6, rtol=0)


@pytest.mark.parametrize(("estimand", "d", "z"), [("ate", "e401", None), ("late", "p401", "e401")])
def test_the_401k_effects_are_doublemls(estimand, d, z):
    x = ["age", "inc", "educ", "fsize", "marr", "twoearn", "db", "pira", "hown"]
    frame = pd.read_stata(public("sipp1991/sipp1991.dta")).astype(float)
    settings = {"learning_rate": 0.05, "max_depth": 3, "n_jobs": 1, "verbose": -1}
    learners = LGBMRegressor(**settings), LGBMClassifier(**settings)
    one_sided = {"subgroups": {"always_takers": False, "never_takers": True}}
    np.random.seed(0)  # noqa: NPY002
    theirs = doubleml(frame, estimand, *learners, "net_tfa", d, x, z, **one_sided).fit()
    ours = nos.fit(frame, y="net_tfa", d=d, z=z, x=x, estimand=estimand, seed=0)
    assert abs(ours.coef[d] - theirs.coef[0]) < theirs.se[0]
    assert ours.se[d] < 1.25 * theirs.se[0]


@every_estimand
def test_the_score_is_orthogonal_at_its_root(estimand):
    frame, model = programme(300_000), model_named(estimand)
    g0, log_odds = frame.base.to_numpy(), logit(frame.m.to_numpy())
    targets, fitted = [frame.y, frame.z], [g0, log_odds, g0 + frame.effect]
    if estimand == "late":
        r0, r1 = 0.1 * frame.takes, frame.takes
        targets = [frame.paid, frame.d, frame.z]
        fitted = [g0 + 1 + frame.effect * r0, r0, log_odds, g0 + 1 + frame.effect * r1, r1]
    targets, fitted = np.array(targets, float), np.array(fitted[: 2 if estimand == "att" else None])
    model, theta = model.adapted(targets, np.ones(len(frame)), len(frame)), [true_effect(estimand)]

    def is_centred(terms):
        return abs(terms.mean()) <= 4 * terms.std() / np.sqrt(terms.size)

    assert is_centred(model.residuals(targets, fitted, 1).terms(theta))
    for step in np.eye(len(fitted))[:, :, None] * 1e-4 * np.cos(frame.x0.to_numpy()):
        up, down = (model.residuals(targets, fitted + s, 1).terms(theta) for s in (step, -step))
        assert is_centred(up - down)


@every_estimand
@pytest.mark.parametrize("method", METHODS)
def test_every_method_with_groups_clusters_and_weights_is_recorded(estimand, method):
    frame = programme(12_000)
    frame = frame.assign(g=frame.index % 2, c=frame.index // 40, w=1 + frame.index % 3)
    options = roles(estimand) | {"by": "g", "cluster": "c", "weights": "w", "method": method}
    result, expected = nos.fit(frame, **options, along="x0"), true_effect(estimand)
    assert_recovers(result, expected, 0.12)
    assert_recovers(result.groups, expected, 0.17)
    assert result.overlap["rows"].tolist() == np.bincount(frame.z).tolist()
    assert result.meaning in str(result)
    assert str(nos.load(result.save("run"))) == str(result)
    assert nos.verify("run", frame)[-1] == "The replay agrees."
    assert_same(pickle.loads(pickle.dumps(result)), result, tolerance=0)


@every_estimand
@pytest.mark.parametrize("learner", registry.LEARNERS)
def test_every_learner_serves_without_the_refit(estimand, learner):
    frame = programme(8_000)
    result = nos.fit(frame, **roles(estimand), learner=learner, refit=False, r0=3_000, along="x0")
    from_data = result.se.item() * result.shares["data"].item() ** 0.5
    assert abs(result.coef.item() - true_effect(estimand)) < 3.5 * from_data < 3.5 * 0.3
    assert result.shares["pilot"].item() > 0
    assert result.overlap["rows"].tolist() == np.bincount(frame.z).tolist()
    assert str(nos.load(result.save("run"))) == str(result)


def test_the_pilots_allowance_covers_arms_and_the_error_of_their_weights():
    options = {"y": "y", "d": "d", "x": "x*", "estimand": "ate", "learner": "lasso", "seed": 0}
    result = nos.fit(design("arms", 8_000, 0).frame, **options, refit=False, r0=3_000)
    assert_recovers(result, truth("arms"), 0.3)
    assert result.evidence.allowance.chance(result.evidence.passes[0][0]) > 0


def test_a_named_learner_feeds_the_refit():
    result = nos.fit(programme(5_000), **roles("late"), learner="gbm")
    assert_recovers(result, true_effect("late"), 0.15)


def test_chunks_and_threads_change_nothing():
    frame, options = design("arms", 60_000, 0).frame, {"y": "y", "d": "d", "x": X, "seed": 1}
    frame.to_parquet("t.parquet", row_group_size=7_000)
    ours = nos.fit(frame, **options, estimand="ate", threads=1)
    other = cli_json(
        "run", "t.parquet", "--y=y", "--d=d", "--x=x[012]", "--estimand=ate", "--seed=1", "--direct"
    )
    assert_matches(other, ours)
    assert [own["coef"] for own in other["lift"]] == pytest.approx(ours.lift.coef.tolist())
    assert other["subsample"]["coef"] == pytest.approx(ours.subsample.coef.to_dict())


def trial(n, seed=0):
    rng = np.random.default_rng(seed)
    arm, x = rng.choice(["control", "email", "call"], n, p=[0.5, 0.3, 0.2]), rng.normal(size=(3, n))
    y = 10 + 3 * x[0] + (arm == "email") * (1 + x[1]) - 0.5 * (arm == "call") + rng.normal(size=n)
    return pd.DataFrame({"y": y, "arm": arm} | dict(zip(X, x)))


@pytest.mark.parametrize("estimand", ["partial", "ate", "att"])
def test_without_controls_arms_differ_by_their_means(estimand):
    frame = trial(4_000)
    ours = nos.fit(frame, y="y", d="arm", reference="control", x=[], estimand=estimand)
    theirs = smf.ols("y ~ C(arm, Treatment('control'))", frame).fit(cov_type="HC0")
    assert list(ours.coef.index) == ["arm[call]", "arm[email]"]
    np.testing.assert_allclose(ours.coef, theirs.params[1:], rtol=1e-6)
    np.testing.assert_allclose(ours.vcov, theirs.cov_params().iloc[1:, 1:], rtol=2e-3)
    wald = theirs.wald_test(np.eye(3)[1:], scalar=True).statistic
    assert ours.joint_tests["arm"].statistic == pytest.approx(wald, rel=2e-3)
    assert "No level of arm has an effect" in str(ours)


@pytest.mark.parametrize("estimand", ["ate", "att"])
def test_the_lift_is_the_delta_methods(estimand):
    frame = trial(4_000)
    lift = nos.fit(frame, y="y", d="arm", reference="control", x=[], estimand=estimand).lift
    by_arm = frame.groupby("arm").y
    means, noise = by_arm.mean(), by_arm.var(ddof=0) / by_arm.size() / by_arm.mean() ** 2
    ratios = means[["call", "email"]] / means.control
    np.testing.assert_allclose(lift.coef, ratios - 1, rtol=1e-6)
    np.testing.assert_allclose(lift.se, ratios * (noise[ratios.index] + noise.control) ** 0.5, 2e-3)


def test_a_mean_near_zero_gives_no_lift():
    result = nos.fit(trial(2_000), y="y - 9.5", d="arm", x=[], estimand="ate")
    assert "Lift" not in str(result)
    with pytest.raises(nos.IdentificationError, match="too near zero"):
        _ = result.lift


def test_in_a_trial_the_chances_are_constant_and_controls_shorten_the_interval():
    frame, options = trial(6_000), {"y": "y", "d": "arm", "reference": "control", "estimand": "ate"}
    plain, adjusted = (nos.fit(frame, **options, x=x, seed=0) for x in ([], X))
    assert_recovers(adjusted, [-0.5, 1], 0.4 * plain.se.min())
    shares = frame.arm.value_counts(normalize=True)[adjusted.overlap.index]
    for column in ("chance 1%", "chance 99%"):
        np.testing.assert_allclose(adjusted.overlap[column], shares)
    assert (adjusted.overlap["effective rows"] == adjusted.overlap["rows"]).all()
    assert {"Overlap of email", "Overlap of control"} <= adjusted.plots().keys()


def test_arms_do_not_contaminate_each_other():
    rng, n = np.random.default_rng(0), 20_000
    site = rng.integers(2, size=n)
    chances = np.array([[0.5, 0.05, 0.45], [0.1, 0.45, 0.45]])[site]
    arm = np.sum(rng.random(n)[:, None] > chances.cumsum(axis=1), axis=1)
    y = (arm == 2) * (4 * site - 2) + rng.normal(size=n)
    options = {"y": "y", "d": "arm", "x": "site", "reference": 0, "seed": 0}
    table = {"y": y, "arm": arm, "site": site}
    assert_recovers(nos.fit(table, **options, estimand="ate"), [0, 0], 0.05)
    partial = nos.fit(table, **options)
    assert abs(partial.coef["arm[1]"]) > 10 * partial.se["arm[1]"]
    assert "Estimand ate keeps them apart" in str(partial)


def test_propensities_are_calibrated():
    known = design("overlap", 40_000, 0)
    result = nos.fit(known.frame, y="y", d="d", x="x*", estimand="ate", seed=0)
    own = known.chances[1][known.frame.d == 1]
    chances = result.overlap.loc[1, ["chance 1%", "chance 50%", "chance 99%"]]
    np.testing.assert_allclose(logit(chances), logit(np.quantile(own, [0.01, 0.5, 0.99])), atol=0.3)
    assert_recovers(result, truth("overlap"), 2 * known.oracle()[1])


def test_a_skewed_control_gives_no_row_a_wild_weight():
    rng, n = np.random.default_rng(10), 100_000
    (a, b), w = np.exp(1.3 * rng.normal(size=(2, n))), rng.normal(size=n)
    m = expit(0.6 * np.tanh(np.log1p(a) - 1) * (1 + (w > 0)) + 0.5 * np.sin(2 * np.log1p(b)))
    d = rng.random(n) < m
    table = {"y": d + np.log1p(a) * (w + np.log1p(b)) + rng.normal(size=n), "d": d}
    options = {"y": "y", "d": "d", "x": "*", "estimand": "ate", "seed": 0, "memory": 4}
    result = nos.fit(table | {"a": a, "b": b, "w": w}, **options)
    assert_recovers(result, 1, 1.5 * np.sqrt(np.mean(1 / (m * (1 - m))) / n))


def never_treated(share):
    frame = programme(20_000)
    barred = frame.x2 > frame.x2.quantile(1 - share)
    y = frame.y - barred * frame.z * frame.effect
    return frame.assign(z=frame.z * ~barred, y=y)


def test_failed_overlap_is_refused_where_the_estimand_needs_it():
    frame = never_treated(0.3)
    with pytest.raises(nos.IdentificationError, match=r"overlap fails: [23]\d\.\d% .* z = 1"):
        nos.fit(frame, **roles("ate"))
    assert_recovers(nos.fit(frame, **roles("att")), true_effect("att"), 0.05)


def test_poor_overlap_is_said_and_widens_the_interval():
    frame = never_treated(0.05)
    with pytest.warns(nos.NosWarning, match=r"Overlap is poor: [45]\.\d% .* z = 1"):
        result = nos.fit(frame, **roles("ate"))
    assert result.se.item() > 0.04 * frame.y.std()
    assert_recovers(result, 2, 0.3)


def test_few_treated_clusters_have_few_degrees_of_freedom():
    rng, cluster = np.random.default_rng(0), np.arange(4_000) // 50
    table = {"y": rng.normal(size=80)[cluster] + rng.normal(size=4_000), "d": cluster < 6}
    with pytest.warns(nos.NosWarning, match="worth"):
        result = nos.fit(table | {"c": cluster}, y="y", d="d", x=[], cluster="c", estimand="ate")
    assert 4 < result.dof.item() < 8


def test_where_everyone_complies_the_local_effect_is_the_average():
    frame = programme(3_000)
    local = nos.fit(frame.assign(paid=frame.y, d=frame.z), **roles("late"))
    assert_same(local, nos.fit(frame, **roles("ate")))


def test_a_weak_instrument_is_named():
    frame = programme(3_000).assign(z=np.arange(3_000) % 2)
    with pytest.warns(nos.NosWarning, match="weak"):
        result = nos.fit(frame, **roles("late") | {"x": []})
    first = smf.ols("d ~ z", frame).fit(cov_type="HC0")
    assert result.first_stage["F"].item() == pytest.approx(first.tvalues["z"] ** 2, rel=2e-3)
    assert np.isinf(result.anderson_rubin()).any()


@pytest.mark.parametrize(
    ("change", "reference", "names"),
    [
        (lambda arm: arm, None, ["arm[control]", "arm[email]"]),
        (
            lambda arm: pd.Categorical(arm, ["email", "control", "call"]),
            None,
            ["arm[control]", "arm[call]"],
        ),
        (
            lambda arm: arm.map({"control": 0.0, "email": 2.0, "call": 0.5}),
            2,
            ["arm[0]", "arm[0.5]"],
        ),
        (lambda arm: arm == "email", None, ["arm"]),
        (lambda arm: arm == "email", True, ["arm[False]"]),
        (lambda arm: arm.replace("call", "email"), "email", ["arm[control]"]),
    ],
)
def test_levels_are_named_against_their_reference(change, reference, names):
    frame = trial(600)
    frame["arm"] = change(frame.arm)
    result = nos.fit(frame, y="y", d="arm", x=[], reference=reference, estimand="ate")
    means = frame.groupby("arm", observed=True).y.mean().reindex(result.overlap.index)
    assert list(result.coef.index) == names
    np.testing.assert_allclose(result.coef, means.to_numpy()[1:] - means.iloc[0], rtol=1e-5)


def test_draws_can_aim_at_one_arm():
    options = {"y": "y", "d": "arm", "x": X, "estimand": "ate", "r": 1_000, "seed": 0}
    first, second = (
        nos.fit(trial(20_000), **options, reference="control", criterion=own)
        for own in ("arm[call]", [0, 1])
    )
    assert first.se["arm[call]"] < 0.8 * second.se["arm[call]"]
    assert second.se["arm[email]"] < 0.8 * first.se["arm[email]"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"reference": "contrl"}, "reference 'contrl' is not among .* 'control'"),
        ({"d": "x0", "x": "x1"}, "treatment 'x0' is taken as levels, .* 'x0 > 0'"),
        ({"d": ["arm", "x0"], "x": "x1"}, "takes one treatment, not 2"),
        ({"z": "x0 > 0"}, "with z, use 'late'"),
        ({"estimand": "late"}, "takes one binary instrument"),
        ({"estimand": "late", "z": "x0 > 0"}, "'arm' has 3 levels"),
        ({"estimand": "late", "z": "arm", "d": "x0 > 0"}, "instrument 'arm' must be 0 or 1"),
        ({"model": "logistic"}, "leave `model` out"),
        ({"where": "arm != 'call' or x0 > 2.2"}, "'arm' is 'call' in [1-9] of the rows"),
        ({"d": "x0 > 2.6"}, "the rarest arm has only"),
        ({"by": "g"}, "'arm' is 'call' in 0 of the rows where 'g' is True"),
        ({"along": "g", "categorical": "g"}, "along 'g' must be numeric"),
        ({"along": "x0", "estimand": "partial"}, "along takes one treatment"),
    ],
)
def test_refusals(options, message):
    frame = trial(1_000)
    frame["g"] = (frame.arm != "call") & (frame.x0 > 0)
    with pytest.raises(nos.NosError, match=message):
        nos.fit(frame, **{"y": "y", "d": "arm", "x": "x2", "estimand": "ate"} | options)


def test_what_an_estimand_lacks_is_refused():
    result = nos.fit(trial(500), y="y", d="arm", x=[])
    for name in ("lift", "overlap", "curve"):
        with pytest.raises(nos.OptionError, match=name):
            getattr(result, name)


@pytest.mark.parametrize("estimand", ["partial", "ate", "att"])
def test_the_band_holds_the_curve(estimand):
    frame = programme(20_000)
    frame["y"] += frame.z * np.sin(2 * frame.x0)
    result = nos.fit(frame, **roles(estimand), along="x0")
    curve, x = result.curve, result.curve.index.to_numpy()
    expected = 2 + 2 * x + np.sin(2 * x)
    assert np.all(np.abs(curve["coef"] - expected) < 4 * curve["se"])
    assert curve["se"].max() < 0.2
    critical = (curve["upper"] - curve["coef"]) / curve["se"]
    assert 2.5 < critical.min() <= critical.max() < 3.3  # between pointwise and Bonferroni's
    assert result.plots()["Curve"].figure().axes[0].get_xlabel() == "x0"


def test_along_few_values_is_the_effect_at_each():
    frame = programme(6_000).assign(visits=np.arange(6_000) % 4)
    frame["g"] = frame.visits
    result = nos.fit(frame, **roles("ate"), along="visits * 2", by="g")
    assert result.curve.index.tolist() == [0, 2, 4, 6]
    np.testing.assert_allclose(result.curve["coef"], result.groups.coef, rtol=1e-9)
    np.testing.assert_allclose(result.curve["se"], result.groups.se, rtol=0.02)


def test_an_average_effect_from_chosen_labels():
    frame = programme(30_000).assign(id=np.arange(30_000))
    options = {"d": "z", "x": X, "estimand": "ate", "seed": 0}
    plan = nos.select(frame.drop(columns="y"), id="id", r=3_000, **options)
    result = plan.fit(frame.loc[plan.rows["id"], ["id", "y"]], y="y")
    assert_recovers(result, 2, 0.12)
