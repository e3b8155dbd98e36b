"""Several outcomes in the same reads."""

import shutil

import numpy as np
import pandas as pd
import pytest
from statsmodels.stats.multitest import multipletests
from support import assert_same, cli, cli_json, error_line

import nos_dask as nos
from nos_dask.data import streams
from nos_dask.learners.refit.arms import ArmFitter

Y = ["spend", "visit", "log(time)"]
OPTIONS = {"d": "arm", "x": "*", "seed": 2}


@pytest.fixture
def frame():
    rng, n = np.random.default_rng(0), 3_000
    x = rng.normal(size=n)
    arm = np.digitize(x + 2 * rng.normal(size=n), [-1, 1])
    columns = {"spend": x + 0.12 * arm + rng.normal(size=n), "visit": x + rng.normal(size=n) > 0}
    columns |= {"time": np.exp(0.05 * arm + rng.normal(size=n))}
    return pd.DataFrame(columns | {"arm": np.array(["a", "b", "c"])[arm], "x": x})


@pytest.mark.parametrize("estimand", ["partial", "ate"])
def test_each_is_as_if_alone_on_the_rows_that_have_them_all(frame, estimand):
    frame.loc[:99, "time"] = np.nan
    results = nos.fit(frame, y=Y, **OPTIONS, estimand=estimand)
    assert list(results) == Y
    for name, result in results.items():
        options = OPTIONS | {"x": "x", "where": "time > 0", "estimand": estimand}
        assert_same(result, nos.fit(frame, y=name, **options), tolerance=0)
        assert result.dropped == {"log(time)": 100}


def test_they_share_the_reads_and_the_propensities(frame, monkeypatch):
    calls = []

    def counted(owner, name):
        own = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *given: calls.append(name) or own(*given))

    counted(streams, "stream")
    counted(ArmFitter, "_log_odds")
    nos.fit(frame, y=Y, **OPTIONS, estimand="ate")
    assert calls == ["stream", "_log_odds", "_log_odds", "stream"]


def test_p_values_are_adjusted_across_outcomes_and_arms(frame):
    results = nos.fit(frame, y=Y, **OPTIONS)
    raw = np.concatenate([own.pvalues() for own in results.values()])
    np.testing.assert_allclose(results.summary["p adjusted"], multipletests(raw, method="holm")[1])
    np.testing.assert_allclose(results.pvalues("bh"), multipletests(raw, method="fdr_bh")[1])
    assert results["spend"].meaning in str(results)
    assert "log(time)" in nos.table(results)
    with pytest.raises(nos.OptionError, match="holm, bonferroni or bh"):
        results.pvalues("max-t")


def test_their_records_open_and_replay_together(frame):
    frame.to_parquet("t.parquet")
    flags = [f"--y={name}" for name in Y] + ["--d=arm", "--x=*", "--seed=2", "--direct"]
    printed = cli_json("run", "t.parquet", *flags, "--out=run")
    results = nos.load("run")
    assert printed == results.to_dict() == nos.fit(frame, y=Y, **OPTIONS).to_dict()
    assert nos.verify("run", "t.parquet")[-1] == "The replay agrees."
    assert "several outcomes" in error_line(cli("report", "run"))
    shutil.rmtree("run/3")
    with pytest.raises(nos.RecordError, match="not a run record"):
        nos.load("run")


def test_a_list_of_one_gives_one_result(frame):
    assert isinstance(nos.fit(frame, y=["spend"], d="arm", x=[]), nos.Result)


@pytest.mark.parametrize(
    ("work", "y", "message"),
    [
        (nos.fit, [], "'y' is required"),
        (nos.fit, ["spend", "spend"], "given twice in y"),
        (nos.fit, ["spend", "note"], "outcome 'note' must be numeric"),
        (nos.compare, Y, "a comparison takes one outcome"),
    ],
)
def test_refusals(frame, work, y, message):
    with pytest.raises(nos.NosError, match=message):
        work(frame.assign(note="a"), y=y, d="arm", x="x")
