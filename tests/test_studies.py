"""Designs, studies, default sizes, and quick versions of the coverage studies in docs/."""

from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from scipy.stats import chi2, norm
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.linear_model import LogisticRegression
from support import ROLES, THETA, assert_recovers, assert_same, cli, table

import nos_dask as nos
from nos_dask.simulation import study
from nos_dask.simulation.designs import DESIGNS
from nos_dask.simulation.plans import Case, cases_named
from nos_dask.simulation.summary import summarise
from nos_dask.spec import Simulation


def measured(cases, replications):
    runs = [
        {"design": case.design} | row
        for seed in range(replications)
        for case, rows in zip(cases, study.replicate(cases, seed))
        for row in rows
    ]
    return summarise(pd.DataFrame(runs))


@pytest.mark.parametrize("name", DESIGNS)
def test_each_designs_effects_are_one_given_its_truth(name):
    design = DESIGNS[name]
    t = design.generate(Simulation(n=200_000, q=10), 0, 200_000)
    index = t.d.sum(axis=0) + t.g
    error = t.y - (1 / (1 + np.exp(-index)) if design.model == "logistic" else index)
    for w in t.z - t.h if design.model == "pliv" else t.d - t.m:
        assert abs(np.mean(error * w)) < 4 * np.std(error * w) / np.sqrt(len(w))
        assert abs(w.mean()) < 0.01
    assert np.corrcoef(t.x[0], t.x[7])[0, 1] == pytest.approx(0.5, abs=0.01)


def test_simulate_writes_the_same_table_in_both_formats():
    for out in ("t", "t.zarr"):
        assert cli("simulate", out, "--design", "pliv-b", "--n", 60_000, "--q", 12).exit_code == 0
    options = DESIGNS["pliv-b"].roles | {"learner": "lasso", "seed": 1}
    assert_same(nos.fit("t", **options), nos.fit("t.zarr", **options))
    assert pd.read_parquet("t").shape == (60_000, 21)


def test_a_study_resumes_and_writes_its_table_and_plots():
    arguments = ["study", "table-1", "--designs", "plm-b", "--n", 5_000, "--q", 10, "--direct"]
    arguments += ["--learners", "oracle", "--learners", "lasso", "--threads", 1]
    assert cli(*arguments, "--replications", 2).exit_code == 0
    written = {path: path.stat().st_mtime_ns for path in Path("studies").rglob("*.json")}
    assert "lasso A" in cli(*arguments, "--replications", 3).stdout
    assert (
        written.items() < {p: p.stat().st_mtime_ns for p in Path("studies").rglob("*.json")}.items()
    )
    summary = pd.read_csv("studies/table-1/summary.csv")
    assert len(summary) == 16
    assert (summary["runs"] == 3).all()
    assert (summary["MSE error"] > 0).all()
    assert Path("studies/table-1/estimated-mse.png").read_bytes().startswith(b"\x89PNG")


def test_sharing_fits_between_designs_changes_no_estimate():
    cases = cases_named("table-1", ["gbm"], 5_000, 10)
    assert study.replicate(cases, 0)[2] == study.replicate(cases[2:], 0)[0]


@pytest.mark.parametrize("name", [*(f"table-s{k}" for k in range(1, 11)), "table-3", "allocation"])
def test_every_table_is_one_name(name):
    (rows,) = study.replicate(cases_named(name, ["lasso"], 5_000, 10)[-1:], 0)
    assert all(np.all(np.abs(np.array(row["coef"]) - 1) < 6 * np.array(row["se"])) for row in rows)
    assert all(row["coef"] for row in rows)


def test_the_linear_baseline_has_the_papers_endogeneity_bias():
    found = measured([Case("pliv-a", 20_000, 10, baseline="linear")], 10)
    np.testing.assert_allclose(found["bias"], 1.897, atol=0.15)


def test_the_papers_setting_covers_and_a_beats_uniform():
    (case,) = [c for c in cases_named("table-1", ["lasso"], 20_000, 10) if c.design == "plm-b"]
    found = measured([case], 60).loc["plm-b"]
    assert found["ACP"].mean() > 0.93 - 2 * found["ACP error"].mean()
    assert found.loc[("lasso A", 600), "AL"] < 1.1 * 0.752
    assert (found.loc["lasso A", "AL"] < found.loc["lasso L", "AL"]).all()
    assert (found.loc["lasso L", "AL"] < found.loc["lasso U", "AL"]).all()


def oracle(model, t):
    """The error and the standard error that the true nuisances give, on every row."""
    (d,), (m,) = t.d, t.m
    if model == "logistic":  # m is the mean of d where y = 0, by quadrature
        shocks, weights = np.polynomial.hermite_e.hermegauss(20)
        doses = m + shocks[:, None]
        m = np.average(doses, 0, weights[:, None] * expit(-doses - t.g))
        events = t.y * np.exp(m - d) * expit(-m - t.g)
        e, slope = events - (1 - t.y) * expit(m + t.g), events * (d - m)
    else:
        e, slope = t.y - d - t.g, d - m
    w = (t.z - t.h)[0] if model == "pliv" else d - m
    return e @ w / (slope @ w), np.linalg.norm(e * w) / (slope @ w)


def beside_the_oracle(name, n, seeds, **options):
    """For each run and method: the gap to the oracle's estimate, and the errors that are claimed.

    All are in units of the oracle's standard error.
    """
    design, runs = DESIGNS[name], []
    for seed in seeds:
        t = design.generate(Simulation(n=n, q=10, seed=seed), 0, n)
        result = nos.fit(t.columns(), **design.roles, **options, seed=seed, threads=1)
        error, unit = oracle(design.model, t)
        beside = {"scan": result.scan} if result.scan else {}
        for method, effects in ({result.method: result} | beside).items():
            gap, se = (effects.coef.item() - 1 - error) / unit, effects.se.item() / unit
            run = {"design": name, "seed": seed, "method": method, "r0": result.r0}
            runs.append(run | {"gap": gap, "se": se} | dict(se * np.sqrt(effects.shares.iloc[0])))
    return pd.DataFrame(runs)


def coverage(runs):
    """Each interval's chance to cover, given its gap. That is far less noisy than a count.

    The oracle's error is standard normal, and independent of the gap since the oracle is efficient.
    """
    margin = norm.ppf(0.975) * runs["se"]
    return (margin - runs["gap"]).map(norm.cdf) - (-margin - runs["gap"]).map(norm.cdf)


def assert_covers_without_waste(runs, longest):
    """Within three Monte Carlo errors, coverage is 0.95 and length `longest` times the need."""
    chances = coverage(runs)
    assert chances.mean() > 0.95 - 3 * chances.sem()
    squares = 1 + runs["gap"] ** 2
    needed = squares.groupby(runs["design"]).transform("mean")
    lengths = runs["se"] / np.sqrt(needed)
    error = (lengths - lengths.mean() * squares / needed / 2).sem()  # the need is estimated too
    assert lengths.mean() < longest + 3 * error


HARD, HARD_ROWS = ["plm-sorted", "plm-binary-heavy", "pliv-hard", "logistic-hard"], 40_000


@pytest.fixture(scope="module")
def hard_runs():
    """No two designs share a seed, so that all the runs are independent."""
    runs = [
        beside_the_oracle(name, HARD_ROWS, range(20 * k, 20 * (k + 1)), r=5_000)
        for k, name in enumerate(HARD)
    ]
    return pd.concat(runs).set_index(["method", "seed"]).sort_index()


@pytest.mark.slow
@pytest.mark.parametrize("method", ["optimal", "scan"])
@pytest.mark.parametrize("designs", [HARD, *([name] for name in HARD)], ids="+".join)
def test_default_intervals_cover_on_hard_designs(hard_runs, designs, method):
    runs = hard_runs.loc[method].query("design in @designs")
    assert_covers_without_waste(runs, longest=1.32)  # the longest in docs/studies.md


@pytest.mark.slow
def test_the_tables_share_on_hard_designs_is_the_oracles(hard_runs):
    """On the rows outside the pilot. Nuisances may add a tenth to each residual's variance."""
    runs = hard_runs.loc["optimal"]
    ratios = runs["data"] * np.sqrt(1 - runs["r0"] / HARD_ROWS)
    np.testing.assert_allclose(ratios.groupby(runs["design"]).mean(), 1, atol=0.1)


@pytest.mark.slow
def test_the_draws_share_on_hard_designs_is_its_distance_from_the_scan(hard_runs):
    drawn, scan = hard_runs.loc["optimal"], hard_runs.loc["scan"]
    squares = (drawn["gap"] - scan["gap"]) ** 2 / (drawn["se"] ** 2 - scan["se"] ** 2)
    low, high = chi2.interval(0.999, len(squares))
    assert low < squares.sum() < high


@pytest.mark.parametrize(
    ("n", "options"), [(60_000, {"method": "scan", "r0": 3_000}), (5_000, {})], ids=["scan", "full"]
)
def test_the_allowance_catches_the_bias_of_few_training_rows(n, options):
    options = options | {"refit": False}
    runs = beside_the_oracle("plm-hard", n, range(8), **options)
    assert coverage(runs.assign(se=runs["data"])).mean() < 0.5
    # Fits on a quarter of the rows shift a bias that falls like 1/r0, the fastest rate, threefold.
    assert_covers_without_waste(runs, longest=3)
    paper = beside_the_oracle("plm-hard", n, [0], **options, variance="paper")
    assert paper["pilot"].item() == 0
    assert abs(paper["gap"].item()) > 2 * paper["se"].item()


class KnownError(RegressorMixin, BaseEstimator):
    """Learns x0 with an error along x1, whose square is 0.02 at 1,000 rows and falls at `rate`."""

    def __init__(self, rate):
        self.rate = rate

    def fit(self, x, y):
        self.error_ = np.sqrt(0.02 * (1_000 / len(x)) ** self.rate)
        return self

    def predict(self, x):
        return x[:, 0] + self.error_ * x[:, 1]


@pytest.mark.parametrize(("noise", "rate"), [(0.1, 0.5), (1, 0.4)])
def test_the_allowance_equals_a_bias_that_falls_at_the_slowest_rate(noise, rate):
    """That rate is slower for a noisy outcome. Taking the other one would be off by a quarter."""
    x0, x1, v, u = np.random.default_rng(0).normal(size=(4, 200_000))
    data = {"y": x0 + noise * u, "d": x0 + v, "x0": x0, "x1": x1}
    options = {"method": "scan", "r0": 1_000, "learner": KnownError(rate), "seed": 1}
    result = nos.fit(data, y="y", d="d", x="x*", **options, refit=False)
    bias = result.coef.item() - noise * (u @ v) / (v @ v)
    allowance = result.se.item() * np.sqrt(result.shares["pilot"].item())
    assert allowance == pytest.approx(bias, rel=0.1)  # chance moves each by under 3%


def test_small_tables_get_full_and_say_so():
    result = nos.fit(table(), **ROLES, seed=1)
    assert (result.method, result.training_rows, result.r0) == ("full", 8_000, None)
    assert "too small for subsampling to pay" in str(result)
    assert nos.fit(table(60_000), **ROLES, where="x0 > 1", seed=1).method == "full"


def test_full_by_name_takes_the_allowance_on_request():
    data, options = DESIGNS["plm-hard"], {"learner": "gbm", "refit": False, "seed": 1}
    fit = partial(nos.fit, data.generate(Simulation(q=10), 0, 3_000).columns(), **data.roles)
    assert_same(fit(**options), fit(**options, method="full", variance="total"))
    assert_same(fit(**options, variance="paper"), fit(**options, method="full"))
    assert "raise folds" in fit(**options).advice


@pytest.mark.parametrize(("rows", "events"), [(60, None), (100, None), (3_000, 40), (3_000, 150)])
def test_the_allowance_gives_way_where_too_few_rows_vary(rows, events):
    data, model = table(rows), "logistic" if events else "plm"
    if events:
        data["y"] = np.arange(rows) % (rows // events) == 0
    result = nos.fit(data, **ROLES, model=model, refit=False, seed=1)
    too_few = (events or rows) < 80
    assert ("the intervals leave it out" in str(result)) == too_few
    assert (result.shares["pilot"] == 0).all() == too_few


@pytest.mark.parametrize("learner", ["gbm", {"d": LogisticRegression()}])
def test_reduced_fits_survive_a_cell_that_is_empty_in_their_rows(learner):
    """Of 200 treated rows, eight have no event, so a reduced fit may see none of them."""
    rng = np.random.default_rng(0)
    d = np.arange(5_000) < 200
    y = np.where(d, np.arange(5_000) >= 8, rng.random(5_000) < 0.5)
    data = pd.DataFrame({"y": y, "d": d, "x": rng.normal(size=5_000)})
    result = nos.fit(data, y="y", d="d", x="x", model="logistic", learner=learner, seed=1)
    assert result.shares["pilot"].item() > 0
    assert_recovers(result, np.log(192 / 8), 1.5)


def test_full_trains_within_its_budget_and_allows_for_that():
    result = nos.fit(table(40_000), **ROLES, method="full", memory=0.125, seed=1)
    assert (result.n, result.training_rows) == (40_000, 4_096)
    assert (result.shares["pilot"] > 0).all()
    assert_recovers(result, THETA, 0.02)


def test_the_pilot_grows_where_that_pays_and_memory_allows():
    def fit(design, **options):
        data = DESIGNS[design].generate(Simulation(n=150_000, q=10), 0, 150_000).columns()
        return nos.fit(
            data, **DESIGNS[design].roles, **options, method="optimal", refit=False, seed=1
        )

    easy, hard = fit("plm-a"), fit("plm-hard")
    assert easy.shares["pilot"].max() < 0.5  # so it had no cause to grow
    assert easy.r0 < fit("plm-a", r=50_000).r0 < hard.r0
    held_back = fit("plm-hard", memory=8)
    assert held_back.r0 * 12 * 4 <= 8 * 2**20 / 16  # columns and bytes, as `memory` is documented
    assert held_back.shares["pilot"].item() > 0.5
    # Even at the slowest rate, the pilot's part of the variance falls like 1/r0.
    before, after = ((r.se**2 * r.shares["pilot"]).item() for r in (held_back, hard))
    assert after / before < held_back.r0 / hard.r0 < 0.5


@pytest.mark.parametrize(
    ("target", "method"), [(0.03, "optimal"), (0.01, "optimal"), (0.003, "scan")]
)
def test_target_se_is_reached_without_waste(target, method):
    result = nos.fit(table(200_000), **ROLES, method="optimal", target_se=target, seed=1)
    assert result.method == method
    assert 0.7 * target < result.se.max() <= target
    np.testing.assert_allclose(result.shares.sum(axis=1), 1)
