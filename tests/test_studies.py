"""Designs, studies, default sizes, and quick versions of the coverage studies in docs/."""

from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression
from support import ROLES, THETA, assert_recovers, assert_same, cli, table

import nos_dask as nos
from nos_dask.simulation import study
from nos_dask.simulation.designs import DESIGNS
from nos_dask.simulation.plans import Case, Variant, cases_named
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


@pytest.mark.slow
@pytest.mark.parametrize("design", ["plm-sorted", "plm-binary-heavy", "pliv-hard", "logistic-hard"])
def test_default_intervals_cover_on_hard_designs(design):
    variants = Variant("optimal", 5_000, {"r": 5_000}), Variant("scan", 0, {"method": "scan"})
    found = measured([Case(design, 40_000, 10, variants)], 20)
    assert (found["ACP"] >= 0.85).all()  # at 0.93, four misses in twenty have a chance of 5%
    assert (found["AL"] < 2.5 * found["needed AL"]).all()


def test_the_papers_variance_misses_what_the_allowance_catches():
    options = {"method": "scan", "r0": 3_000}
    variants = Variant("total", 0, options), Variant("paper", 0, options | {"variance": "paper"})
    found = measured([Case("plm-hard", 60_000, 10, variants)], 8)["ACP"].droplevel([0, 2])
    assert found["paper"] < 0.3
    assert found["total"] >= 7 / 8


def test_the_allowance_takes_the_slower_rate_for_a_noisy_outcome_alone():
    def multiple(name):
        data = DESIGNS[name].generate(Simulation(q=10), 0, 60_000).columns()
        return nos.fit(data, **DESIGNS[name].roles, r0=8_000, seed=1).evidence.multiple

    assert multiple("plm-hard") == pytest.approx(1 / (8**0.5 - 1))
    assert multiple("plm-a") == multiple("logistic-hard") == pytest.approx(1 / (8**0.4 - 1))


def test_small_tables_get_full_and_say_so():
    result = nos.fit(table(), **ROLES, seed=1)
    assert (result.method, result.training_rows, result.r0) == ("full", 8_000, None)
    assert "too small for subsampling to pay" in str(result)
    assert nos.fit(table(60_000), **ROLES, where="x0 > 1", seed=1).method == "full"


def test_a_small_tables_default_covers_where_classical_dml_does_not():
    variants = Variant("default", 0, {}), Variant("classical", 0, {"method": "full"})
    found = measured([Case("plm-hard", 5_000, 10, variants)], 8).droplevel([0, 2])
    assert found.loc["classical", "ACP"] < 0.3
    assert found.loc["default", "ACP"] == 1
    assert found.loc["default", "bias"] == pytest.approx(found.loc["classical", "bias"])


def test_full_by_name_takes_the_allowance_on_request():
    data, options = DESIGNS["plm-hard"], {"learner": "gbm", "seed": 1}
    fit = partial(nos.fit, data.generate(Simulation(q=10), 0, 3_000).columns(), **data.roles)
    assert_same(fit(**options), fit(**options, method="full", variance="total"))
    assert_same(fit(**options, variance="paper"), fit(**options, method="full"))
    assert "raise folds" in fit(**options).advice


@pytest.mark.parametrize(("rows", "events"), [(60, None), (100, None), (3_000, 40), (3_000, 150)])
def test_the_allowance_gives_way_where_too_few_rows_vary(rows, events):
    data, model = table(rows), "logistic" if events else "plm"
    if events:
        data["y"] = np.arange(rows) % (rows // events) == 0
    result = nos.fit(data, **ROLES, model=model, seed=1)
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


def test_the_pilot_grows_with_r_and_with_its_measured_share():
    def r0(design, **options):
        data = DESIGNS[design].generate(Simulation(n=150_000, q=10), 0, 150_000).columns()
        return nos.fit(data, **DESIGNS[design].roles, **options, seed=1).r0

    assert r0("plm-a") == 10_000 < r0("plm-a", r=50_000)
    assert r0("plm-hard") > 10_000
    assert r0("plm-hard", memory=16) == 2**20 // 48


@pytest.mark.parametrize(
    ("target", "method"), [(0.03, "optimal"), (0.01, "optimal"), (0.003, "scan")]
)
def test_target_se_is_reached_without_waste(target, method):
    result = nos.fit(table(200_000), **ROLES, target_se=target, seed=1)
    assert result.method == method
    assert 0.7 * target < result.se.max() <= target
    np.testing.assert_allclose(result.shares.sum(axis=1), 1)
