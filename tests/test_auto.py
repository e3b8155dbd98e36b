"""The default method: every row, with the optimal subsample beside it. Also the option `refit`."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from released_records import RECORDS, analysis
from support import ROLES, THETA, assert_recovers, assert_same, cli_json, table

import nos_dask as nos
from nos_dask.api.analysis import prepare
from nos_dask.errors import OptionError
from nos_dask.pipeline import plan
from nos_dask.simulation.plans import cases_named

OPTIONS = ROLES | {"learner": "lasso", "seed": 2}
LARGE = plan.SMALL_TABLE + 10_000


@pytest.mark.parametrize("options", [{}, {"by": "g", "cluster": ["a", "b"]}, {"target_se": 0.03}])
def test_the_default_is_scan_from_the_same_reads(options, batches_read):
    row = np.arange(LARGE)
    frame = table(LARGE).assign(g=row % 2, a=row % 499, b=row % 101)
    result = nos.fit(frame, **OPTIONS, **options)
    assert sum(batches_read) == 2 * LARGE
    scan = nos.fit(frame, **OPTIONS, **options, method="scan")
    assert (result.method, scan.subsample) == ("scan", None)
    for own in (result, result.scan):
        pd.testing.assert_frame_equal(own.summary, scan.summary, check_exact=True)
    if "by" in options:
        pd.testing.assert_frame_equal(result.groups.vcov, scan.groups.vcov, check_exact=True)
    assert_recovers(result.subsample, THETA, 0.03)
    assert np.all(result.subsample.se > 1.5 * result.se)
    assert result.sample["draws"].sum() == result.r
    assert (result.r == plan.DEFAULT_R) != ("target_se" in options)


def test_the_subsample_is_method_optimals_and_is_shown_and_recorded():
    frame, options = table(20_000), OPTIONS | {"r0": 2_000}
    result, optimal = nos.fit(frame, **options), nos.fit(frame, **options, method="optimal")
    pd.testing.assert_frame_equal(result.subsample.summary, optimal.summary)
    pd.testing.assert_frame_equal(result.sample, optimal.sample)
    np.testing.assert_array_equal(result.probabilities, optimal.probabilities)
    assert optimal.subsample is None
    assert result.to_dict()["subsample"]["se"] == optimal.se.to_dict()
    assert "From an optimal subsample (r = 10,000)" in str(result)
    assert str(result).count("r = ") == 1
    assert "From every row" not in str(result)
    folder = result.save("run")
    assert nos.load(folder).to_dict() == result.to_dict()
    assert nos.verify(folder, frame)[-1] == "The replay agrees."


@pytest.mark.parametrize(
    ("options", "method"),
    [
        ({}, "full"),
        ({"method": "auto"}, "full"),
        ({"r0": 500}, "scan"),
        ({"target_se": 0.1}, "scan"),
        ({"r": 500}, "optimal"),
        ({"method": "auto", "r": 500}, "optimal"),
        ({"criterion": "A"}, "optimal"),
        ({"sampling": "replacement"}, "optimal"),
        ({"include_pilot": True}, "optimal"),
        ({"method": "scan", "criterion": "A", "sampling": "replacement"}, "scan"),
    ],
)
def test_which_options_choose_which_method(options, method):
    result = nos.fit(table(), **OPTIONS, **options)
    assert result.method == method
    assert (result.subsample is not None) == ("r0" in options or "target_se" in options)
    assert nos.verify(result.save("run"), table())[-1] == "The replay agrees."


def test_a_group_that_the_draws_miss_does_not_fail_the_run(monkeypatch):
    monkeypatch.setattr(plan, "DEFAULT_R", 100)
    frame, options = table().assign(g=np.arange(8_000) % 10), OPTIONS | {"r0": 2_000, "by": "g"}
    with pytest.raises(OptionError, match="draws"):
        nos.fit(frame, **options, method="optimal")
    assert_recovers(nos.fit(frame, **options).subsample, THETA, 0.2)


def test_draws_with_no_root_do_not_fail_the_run(monkeypatch):
    monkeypatch.setattr(plan, "DEFAULT_R", 1)
    frame, options = table(), OPTIONS | {"r0": 2_000}
    with pytest.raises(nos.NosError):
        nos.fit(frame, **options, method="optimal")
    result = nos.fit(frame, **options)
    assert result.subsample is None
    assert "draws give no estimate" in str(result)
    assert_same(nos.fit(frame, **options, method="scan"), result.scan)
    assert nos.verify(result.save("run"), frame)[-1] == "The replay agrees."


@pytest.mark.filterwarnings("error::nos_dask.NosWarning")
def test_instruments_are_judged_on_every_row(monkeypatch):
    monkeypatch.setattr(plan, "DEFAULT_R", 100)
    frame = table(20_000)
    frame["z"] = 0.15 * frame["d1"] + np.random.default_rng(1).normal(size=len(frame))
    options = OPTIONS | {"d": "d1", "z": "z", "r0": 2_000}
    result = nos.fit(frame, **options)
    assert result.first_stage.equals(nos.fit(frame, **options, method="scan").first_stage)
    assert "For the subsample alone: The instruments are weak" in str(result)


def test_a_released_record_of_the_old_default_replays_as_a_subsample():
    """0.2.0 wrote it from the options of "default", on the table of "pooled" three times over."""
    record, frame = RECORDS / "large-default", pd.concat([analysis("pooled")[0]] * 3)
    assert nos.load(record).method == "optimal"
    assert nos.verify(record, frame)[-1] == "The replay agrees."


def test_the_demo_and_the_papers_studies_name_their_method(monkeypatch):
    monkeypatch.setattr("nos_dask.api.analysis.generated", lambda simulation: "nowhere")
    assert prepare("demo", {}).analyses[0].method == "optimal"
    for name in ("table-1", "table-s9", "allocation"):
        cases = cases_named(name, ["lasso"], None, None)
        found = {(v.options["method"], v.options["refit"]) for c in cases for v in c.variants}
        assert found == {("optimal", False), ("uniform", False)}


@pytest.mark.parametrize(
    ("options", "record_format", "expected"),
    [
        ({}, None, (True, True)),
        ({"r": 500}, 2, (True, True)),
        ({"refit": False}, None, (False, True)),
        ({"method": "full"}, None, (False, True)),
        ({"method": "full", "refit": True}, None, (True, True)),
        ({"variance": "paper"}, None, (False, False)),
        ({"variance": "paper", "refit": True}, None, (True, True)),
        ({"refit": True}, 1, (False, False)),
    ],
)
def test_refit_and_absorbing_follow_the_options(options, record_format, expected):
    request = prepare(table(1_000), OPTIONS | options)
    request.analyses[0] = request.analyses[0].replaying(record_format)
    made = request.run()[0].provenance["plan"]
    assert (made["refit"], made["absorbs"]) == expected


@pytest.mark.parametrize(("flags", "expected"), [([], False), (["--refit"], True)])
def test_refit_in_a_catalog_and_on_the_command_line(flags, expected):
    table(1_000).to_parquet("t.parquet")
    entry = {"location": "t.parquet", "options": OPTIONS | {"refit": False}}
    Path("data_catalog.yaml").write_text(json.dumps({"version": 2, "datasets": {"t": entry}}))
    cli_json("run", "t", *flags, "--direct", "--out", "run")
    assert nos.load("run").provenance["plan"]["refit"] == expected
