"""Two-way clusters against pyfixest and against refitting, and the spelling a:b."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from released_records import RECORDS, analysis
from support import assert_matches, assert_same, cli_json

import nos_dask as nos
from nos_dask.data.combinations import as_one, parts_of
from nos_dask.errors import IdentificationError, OptionError
from nos_dask.stats import twoway
from nos_dask.stats.clusters import EXACT_CLUSTERS
from nos_dask.stats.estimate import Evidence, estimate
from nos_dask.stats.moments import tally
from nos_dask.stats.randomness import scramble
from nos_dask.stats.residuals import Residuals

pytestmark = pytest.mark.filterwarnings("ignore::nos_dask.NosWarning")
ROLES = {"y": "y", "d": "d", "x": "x", "learner": "lasso", "seed": 1}
TWO_WAY = ROLES | {"cluster": ["a", "b"]}


def panel(n, firms, years, shock=0.5):
    """Instruments, treatments and errors share a shock in each dimension."""
    rng = np.random.default_rng(0)
    a, b, x = rng.integers(firms, size=n), rng.integers(years, size=n), rng.normal(size=n)
    z, z2, v, u = (
        shock * (rng.normal(size=firms)[a] + rng.normal(size=years)[b]) + rng.normal(size=n)
        for _ in range(4)
    )
    d = z + 0.5 * z2 + v + x
    columns = {"y": d + x + u, "d": d, "z": z, "z2": z2, "x": x, "a": a, "b": b}
    return pd.DataFrame(columns | {"w": rng.uniform(1, 3, n), "g": rng.integers(3, size=n)})


def feols(formula, frame, **options):
    pyfixest = pytest.importorskip("pyfixest")
    return pyfixest.feols(formula, frame, vcov={"CRV1": "a+b"}, **options)


@pytest.mark.parametrize(
    ("shape", "formula", "options"),
    [
        ((30_000, 400, 300), "y ~ d + x", {}),
        ((30_000, 400, 300), "y ~ d + x", {"weights": "w"}),
        ((30_000, 400, 300), "y ~ x | d ~ z + z2", {"z": ["z", "z2"]}),
        ((120_000, 40_000, 300), "y ~ d + x", {}),  # the first dimension is pooled too
    ],
)
def test_standard_errors_are_pyfixests(shape, formula, options):
    frame = panel(*shape)
    ours = nos.fit(frame, **TWO_WAY, **options, method="full")
    theirs = feols(formula, frame, weights=options.get("weights"))
    assert ours.se["d"] == pytest.approx(theirs.se()["d"], rel=0.03)
    assert ours.facts.cluster_counts == [frame["a"].nunique(), frame["b"].nunique()]
    assert all(len(own.keys) <= EXACT_CLUSTERS for own in ours.evidence.passes[0][0].clusterings)


def test_groups_and_their_differences_have_pyfixests_errors():
    frame = panel(45_000, 400, 300)
    ours = nos.fit(frame, **TWO_WAY, by="g", method="full").groups
    slopes = {f"d{g}": frame["d"] * (frame["g"] == g) for g in range(3)}
    theirs = feols("y ~ d0 + d1 + d2 + C(g) * x", frame.assign(**slopes))
    places = [list(theirs.coef().index).index(name) for name in slopes]
    contrasts = np.vstack([np.eye(3), np.ones(3), np.diff(np.eye(3), axis=0)])
    errors = [
        np.sqrt(np.diag(contrasts @ own @ contrasts.T))
        for own in (ours.vcov.to_numpy(), theirs._vcov[np.ix_(places, places)])
    ]
    np.testing.assert_allclose(errors[0][:4], errors[1][:4], rtol=0.03)
    # The shocks cancel in a difference, where the one-way floor may bind.
    assert np.all((errors[0] > 0.97 * errors[1]) & (errors[0] < 1.15 * errors[1]))


@pytest.mark.parametrize("shock", [0, 1])
@pytest.mark.parametrize("seed", range(4))
def test_it_is_the_largest_of_three_jackknives_by_refitting(shock, seed):
    rng = np.random.default_rng(seed)
    a, b = rng.integers(12, size=600), rng.geometric(0.3, size=600)
    d, y = rng.normal(size=(2, 600)) + shock * rng.normal(size=(2, 99))[:, [a, b + 12]].sum(axis=1)

    def by_refitting(ids):
        without = [d[ids != g] @ y[ids != g] / np.sum(d[ids != g] ** 2) for g in set(ids)]
        return np.sum((np.array(without) - d @ y / (d @ d)) ** 2)

    def ours(*ways):
        keys = [scramble(own.astype(np.uint64)) for own in ways]
        cells = tally(Residuals(y, d[None], None, None, None, *keys), np.zeros((1, 1)))
        return estimate(Evidence([cells], [], None)).overall, cells[0]

    first, second, both = map(by_refitting, (a, b, 100 * a + b))
    expected, (found, moments) = max(first, second, first + second - both), ours(a, b)
    assert found.data.diagonal() == pytest.approx(expected, rel=1e-6)
    assert found.dof == min(ours(a)[0].dof, ours(b)[0].dof)
    # The diagnostics for instruments and the sensitivity bounds take their variances from here.
    influence = moments.w_map(moments.error_combination(found.theta)) / (d @ d)
    assert moments.meat(influence)[0, 0] == pytest.approx(expected, rel=1e-6)


def test_no_contrast_falls_under_a_one_way_variance_in_any_units():
    rng, units = np.random.default_rng(0), np.outer(*[[1e-8, 1, 1e9]] * 2)
    for _ in range(100):
        first, second, both = (own @ own.T for own in rng.normal(size=(3, 3, 4)))
        found = twoway.combine(first, second, both)
        assert min(np.linalg.eigvalsh(found - own)[0] for own in (first, second)) > -1e-9
        np.testing.assert_allclose(found, twoway.combine(second, first, both))
        scaled = twoway.combine(first * units, second * units, both * units)
        np.testing.assert_allclose(scaled / units, found)
        ample = twoway.combine(first + both, second + both, both)
        np.testing.assert_allclose(ample, first + second + both)


def test_very_many_groups_keep_their_own_variances(monkeypatch):
    evidence = nos.fit(panel(6_000, 60, 50), **TWO_WAY, by="g").evidence
    dense = estimate(evidence).by_group.data
    monkeypatch.setattr(twoway, "_MOST_DENSE", 0)
    sparse = estimate(evidence).by_group.data
    assert sparse.factor.shape[1] == 60 + 50 + 1  # the last is the spread over repeats
    np.testing.assert_allclose(sparse.diagonal(), dense.diagonal())


@pytest.mark.parametrize("options", [{"z": ["z", "z2"], "r0": 1_500}, {"r": 2_000, "by": "g"}])
def test_it_is_recorded_shown_and_replayed(options):
    frame = panel(8_000, 200, 30, shock=1)
    result, one_way = (nos.fit(frame, **ROLES, **options, cluster=c) for c in (["a", "b"], "a"))
    assert result.coef["d"] == pytest.approx(one_way.coef["d"])  # the folds follow the first
    assert result.dof["d"] < 30 < one_way.dof["d"]
    assert "200 by 30 clusters of a and b (" in str(result)
    assert "only 30 clusters" in result.facts.warnings[0]
    if "z" in options:
        assert result.first_stage["F"]["d"] < one_way.first_stage["F"]["d"] / 2
        assert np.ptp(result.anderson_rubin()) > 1.4 * np.ptp(one_way.anderson_rubin())
    else:
        assert result.sensitivity()["ci_lower"]["d"] < one_way.sensitivity()["ci_lower"]["d"]
    folder = result.save("run")
    assert nos.load(folder).to_dict() == result.to_dict()
    assert nos.verify(folder, frame)[-1] == "The replay agrees."


def test_a_colon_combines_columns_unless_a_column_has_that_name():
    frame = panel(2_000, 10, 8)
    assert nos.fit(frame, **ROLES, cluster="a:b:g").facts.clusters == [240]
    assert nos.fit(frame, **ROLES, cluster=["a:g", "b:g"]).facts.cluster_counts == [30, 24]
    frame["a:b"] = np.arange(len(frame)) % 50
    assert nos.fit(frame, **ROLES, cluster="a:b").facts.clusters == [50]
    awkward = ("a:b", "`", "c`:`d")
    assert parts_of(*as_one(awkward), ()) == awkward


@pytest.mark.parametrize(
    ("options", "error", "cause"),
    [
        ({"cluster": ["a", "b", "g"]}, OptionError, "write a:b, as in 'a:b:g'"),
        ({"cluster": "a:nope"}, OptionError, "cluster: unknown column 'nope'"),
        ({"cluster": ":a"}, OptionError, "cluster: unknown column ''"),
        ({"cluster": "a:a"}, OptionError, "'a' is given twice"),
        ({"cluster": ["a:b", "b:a"]}, OptionError, "'a:b' is given twice"),
        ({"cluster": "a:y"}, OptionError, "two roles"),
        ({"cluster": ["a", "one"]}, IdentificationError, "'one' has a single value"),
        ({"cluster": ["a", "g"], "by": "g"}, IdentificationError, "a single cluster of 'g'"),
    ],
)
def test_refusals(options, error, cause):
    with pytest.raises(error, match=cause):
        nos.fit(panel(2_000, 50, 8).assign(one=1), **ROLES, **options)


@pytest.mark.parametrize(
    ("version", "meaning"), [({}, "a:b"), ({"version": 1}, "a:b"), ({"version": 2}, ["a", "b"])]
)
@pytest.mark.parametrize("section", ["columns", "options"])
def test_a_catalog_keeps_the_meaning_of_its_version(version, meaning, section):
    frame = panel(2_000, 10, 8)
    frame.assign(**{"a:b": frame["a"] * frame["b"]}).to_parquet("t.parquet")
    entry = {"location": "t.parquet", "columns": {}, "options": dict(ROLES)}
    entry[section]["cluster"] = ["a", "b"]
    Path("data_catalog.yaml").write_text(json.dumps(version | {"datasets": {"t": entry}}))
    assert_same(nos.fit("t"), nos.fit(frame, **ROLES, cluster=meaning))


def test_the_command_line_takes_two_flags():
    panel(2_000, 50, 40).to_parquet("t.parquet")
    flags = [part for name, value in ROLES.items() for part in (f"--{name}", value)]
    printed = cli_json("run", "t.parquet", *flags, "--cluster", "a", "--cluster", "b", "--direct")
    assert_matches(printed, nos.fit("t.parquet", **TWO_WAY))
    assert (printed["clusters"], printed["second_clusters"]) == ([50], [40])


def test_a_released_record_with_several_columns_keeps_their_combined_value():
    """0.2.0 wrote it from the table and options of "default", with cluster=["c", "g", "kind"]."""
    record, (table, _) = RECORDS / "combined-clusters", analysis("default")
    combined = len(table.dropna(subset="y").groupby(["c", "g", "kind"]))
    assert f", {combined} clusters," in str(nos.load(record))
    assert nos.verify(record, table)[-1] == "The replay agrees."
