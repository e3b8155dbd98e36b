"""Bad input gets one line that names the cause."""

import numpy as np
import pytest
from support import QUICK, ROLES, cli, flags, table

import nos_dask as nos

FRAME = table(3_000)


@pytest.mark.parametrize("route", [["--direct"], []])
@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        ("absent.parquet", {}, "absent.parquet is neither a file nor a catalog entry"),
        ("some/absent.zarr", {}, "absent.zarr does not exist"),
        ("dmeo", {}, "did you mean 'demo'?"),
        ("t.parquet", {"y": "revenu"}, "unknown column 'revenu'; did you mean 'revenue'?"),
        ("t.parquet", {"x": "w*"}, "matches no free column"),
        ("t.parquet", {"x": ["x1", "d1"]}, "'d1' has two roles: d and x"),
        ("t.parquet", {"d": ["d1", "d1"]}, "'d1' is given twice"),
        ("t.parquet", {"x": []}, "option 'x' is required"),  # no flag at all
        ("t.parquet", {"x": ""}, "x: unknown column ''"),
        ("t.parquet", {"y": "label"}, "outcome 'label' must be numeric"),
        ("t.parquet", {"z": "revenue"}, "fewer instruments (1) than treatments (2)"),
        ("t.parquet", {"r0": 3_000}, "r0 = 3,000 leaves too little of the 3,000 rows"),
        ("t.parquet", {"r": 5_000}, "r = 5,000 exceeds the 3,000 rows"),
        ("t.parquet", {"r": 0}, "option 'r'"),
        ("t.parquet", {"r": 10**9}, "option 'r'"),
        ("t.parquet", {"r": "many"}, "'many' is not a valid integer"),
        ("t.parquet", {"r0": 2_000, "memory": 0.01}, "do not fit memory"),
        ("t.parquet", {"method": "scan", "r": 100}, "r does not apply"),
        ("t.parquet", {"repeats": 3}, "repeats applies to method 'full'"),
        ("t.parquet", {"learner": "gmb"}, "did you mean 'gbm'?"),
        ("t.parquet", {"learner": '{"name": "gbm", "depth": 2}'}, "did you mean 'max_depth'?"),
        ("t.parquet", {"learner": "{broken"}, "option 'learner'"),
        ("t.parquet", {"criterion": "[1, 2, 3]"}, "give 2 finite weights"),
        ("t.parquet", {"where": "__import__('os')"}, "where: cannot use"),
        ("t.parquet", {"where": "x1 == 'a'"}, "x1 holds number values"),
        ("t.parquet", {"out": "t.parquet"}, "already exists"),
    ],
)
def test_one_line_before_any_pass(data, options, message, route, batches_read):
    FRAME.assign(label="a", revenue=1.0).to_parquet("t.parquet")
    outcome = cli("run", data, *flags(ROLES | options), *route)
    assert outcome.exit_code != 0
    assert outcome.stdout == ""
    (line,) = outcome.stderr.splitlines()
    assert message in line
    assert not batches_read


@pytest.mark.parametrize("sizes", [{}, {"r0": 500, "r": 500}])
@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"d2": 3.0}, "treatment 'd2' is constant"),
        ({"y": 0.0}, "outcome 'y' is constant"),
        ({"d2": 2 * FRAME.d1}, "treatments 'd1', 'd2' are collinear"),
        ({"d2": FRAME.d1 - FRAME.x1}, "'d1', 'd2' are collinear given the controls"),
        ({"d2": 5 - 3 * FRAME.x2}, "treatment 'd2' is determined by the control 'x2'"),
        ({"d1": FRAME.x1 + FRAME.x3}, "'d1' is determined by the controls 'x1', 'x3'"),
        ({"x4": FRAME.y * 1_000}, "outcome 'y' is determined by the control 'x4'"),
        ({"d1": FRAME.x2 > 0.3}, "'d1' is determined by the control 'x2'"),
        ({"d1": FRAME.x2**2}, "'d1' is determined by the control 'x2'"),
        ({"x4": list("abcdef") * 500, "d1": [0, 1, 1, 0, 1, 0] * 500}, "by the control 'x4'"),
    ],
)
def test_what_is_not_identified_is_refused_by_name(change, message, sizes):
    with pytest.raises(nos.IdentificationError, match=message):
        nos.fit(FRAME.assign(**change), **ROLES, **sizes, seed=1)


def test_a_treatment_that_the_controls_nearly_determine_is_allowed():
    noise = np.random.default_rng(9).normal(size=len(FRAME))
    frame = FRAME.assign(d1=FRAME.x2 + 0.05 * noise)
    assert nos.fit(frame, **ROLES, seed=1).nuisances.loc["d1", "value"] > 0.99


def test_a_group_without_variation_is_refused():
    frame = FRAME.assign(site=np.where(FRAME.x0 > 0, "north", "south"))
    frame.loc[frame.site == "south", "d1"] = 0
    with pytest.raises(nos.IdentificationError, match="'d1' is constant where 'site' is 'south'"):
        nos.fit(frame, **ROLES, by="site")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"by": "id"}, "groups in `by` are more than the limit of 500"),
        ({"d": [f"d{j}" for j in range(51)]}, "51 treatments are more than the limit of 50"),
        ({"where": "x0 > 100"}, "no usable row that passes the filter"),
        ({"lerner": "gbm"}, "unknown option 'lerner'; did you mean 'learner'"),
        ({"weights": "x0", "x": "x1"}, "negative value"),
        ({"cluster": "one"}, "has a single value"),
        ({"target_se": 1e-4, "r": None}, "out of reach"),
    ],
)
def test_other_refusals(options, message):
    with pytest.raises(nos.NosError, match=message):
        nos.fit(FRAME.assign(id=range(len(FRAME)), one=1), **QUICK | options)


def test_too_many_controls():
    with pytest.raises(nos.OptionError, match="5,001 controls"):
        nos.fit(
            {"y": np.ones(50), "d": np.ones(50), "x": np.ones((50, 5_001))}, y="y", d="d", x="*"
        )


def test_methods_for_other_models_refuse():
    result = nos.fit(FRAME, **QUICK)
    for call in (result.odds_ratios, result.anderson_rubin, result.test_equal_groups):
        with pytest.raises(nos.OptionError):
            call()
