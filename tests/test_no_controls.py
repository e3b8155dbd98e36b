"""x=[] asks for an unadjusted comparison."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from support import assert_matches, cli_json

import nos_dask as nos

ROLES = {"y": "spend", "d": "treated", "seed": 1}


def trial(n):
    """`age` confounds, so that any adjustment would show."""
    rng = np.random.default_rng(0)
    age = rng.normal(size=n)
    treated = age + rng.normal(size=n) > 0.5
    spend = treated + age + (1 + treated) * rng.normal(size=n)
    return pd.DataFrame({"spend": spend, "treated": treated, "age": age})


@pytest.mark.parametrize("n", [4_000, 80_000])
def test_it_is_welchs_difference_in_means(n):
    frame = trial(n)
    treated, others = (frame["spend"][frame["treated"] == arm] for arm in (True, False))
    gap = treated.mean() - others.mean()
    se = gap / stats.ttest_ind(treated, others, equal_var=False).statistic
    result = nos.fit(frame, **ROLES, x=[])
    assert result.coef["treated"] == pytest.approx(gap, abs=se / 1_000)
    assert result.se["treated"] == pytest.approx(se, rel=0.01)
    assert "0 controls" in str(result)
    assert nos.verify(result.save("run"), frame)[-1] == "The replay agrees."


@pytest.mark.parametrize(("in_catalog", "typed"), [([], []), (["age"], ["--x", "[]"])])
def test_in_a_catalog_and_on_the_command_line(in_catalog, typed):
    trial(1_000).to_parquet("t.parquet")
    entry = {"location": "t.parquet", "columns": {"x": in_catalog}, "options": ROLES}
    Path("data_catalog.yaml").write_text(json.dumps({"version": 2, "datasets": {"t": entry}}))
    assert_matches(cli_json("run", "t", *typed, "--direct"), nos.fit(trial(1_000), **ROLES, x=[]))


@pytest.mark.slow
def test_through_the_flow(on_server):
    trial(1_000).to_parquet("t.parquet")
    printed = cli_json("run", "t.parquet", "--y", "spend", "--d", "treated", "--x", "[]")
    assert_matches(printed, nos.fit(trial(1_000), **ROLES | {"seed": printed["seed"]}, x=[]))


@pytest.mark.parametrize("options", [{}, {"x": None}])
def test_leaving_x_out_is_an_error_that_says_how_to_ask_for_none(options):
    with pytest.raises(nos.OptionError, match=r"'x' is required.*\[\] is none"):
        nos.fit(trial(100), **ROLES, **options)
