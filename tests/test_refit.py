"""The refit against an oracle that knows the nuisances, on one design of each kind."""

import numpy as np
import pandas as pd
import pytest
from hard_tables import DEVELOPMENT
from support import assert_recovers

import nos_dask as nos
from nos_dask.learners.refit.terms import Graph, Op
from nos_dask.stats.partition import pilot_keys

ROLES = {"y": "y", "d": "d", "x": "x*", "seed": 1}


@pytest.mark.parametrize("design", DEVELOPMENT, ids=lambda design: design.__name__)
def test_the_estimate_is_near_the_oracles(design):
    case = design(30_000, np.random.default_rng(100))
    result = nos.fit(case.table, **ROLES | case.options)
    assert abs(result.coef["d"] - case.oracle) < 1.5 * case.oracle_se
    assert 0.95 < result.se["d"] / case.oracle_se < 2


def confounded(x, s, rng):
    d = s + rng.normal(size=len(s))
    return pd.DataFrame(x).add_prefix("x").assign(d=d, y=d + s + rng.normal(size=len(s)))


def test_a_large_effect_that_no_training_row_shows_moves_nothing():
    rng = np.random.default_rng(1)
    x = np.column_stack([rng.normal(size=60_000), np.zeros(60_000)])
    options = ROLES | {"memory": 1, "method": "scan"}
    clean = nos.fit(confounded(x, x[:, 0], np.random.default_rng(2)), **options)
    unseen = np.argsort(pilot_keys(1, np.arange(60_000)))[-3:]
    x[unseen, 1] = 1
    result = nos.fit(confounded(x, x[:, 0] + 500 * x[:, 1], np.random.default_rng(2)), **options)
    assert abs(result.coef["d"] - clean.coef["d"]) < 0.1 * clean.se["d"]
    assert "3 of the rows carry no weight" in str(result)


def test_the_allowance_grows_where_the_training_rows_are_too_few():
    rng = np.random.default_rng(3)
    x = rng.normal(size=(300_000, 3))
    frame = confounded(x, np.sin(2 * x[:, 0] * x[:, 1]) + abs(x[:, 2]), rng)
    ample, scant = (nos.fit(frame, **ROLES, memory=memory) for memory in (2048, 0.2))
    assert ample.shares.loc["d", "pilot"] < 0.2 < scant.shares.loc["d", "pilot"]
    assert_recovers(scant, 1, 0.02)


def test_units_and_origins_change_nothing():
    rng = np.random.default_rng(4)
    x = rng.normal(size=(5_000, 3))
    frame = confounded(x, x[:, 0] * x[:, 1] + (x[:, 2] > 0), rng)
    moved = frame.assign(
        y=1e12 * frame.y + 5e13, d=1e-9 * frame.d, x0=1e6 * frame.x0, x2=frame.x2 + 1e4
    )
    plain, other = nos.fit(frame, **ROLES), nos.fit(moved, **ROLES)
    assert other.coef["d"] / 1e21 == pytest.approx(plain.coef["d"], abs=0.05 * plain.se["d"])


def test_the_scan_beside_a_sample_is_the_method_scan():
    rng = np.random.default_rng(5)
    x = rng.normal(size=(70_000, 3))
    frame = confounded(x, np.exp(x[:, 0] / 2) * x[:, 1], rng)
    scan = nos.fit(frame, **ROLES, method="scan").summary
    pd.testing.assert_frame_equal(nos.fit(frame, **ROLES, r=2_000).scan.summary, scan)
    pd.testing.assert_frame_equal(nos.fit(frame, **ROLES).summary, scan)


def test_each_operation_is_what_numpy_gives():
    graph, x = Graph(), np.random.default_rng(6).normal(size=3_000).astype("f4") * 3
    gappy, column = np.where(x > 4, np.nan, x), graph.node(Op.COLUMN, b=0)
    square = graph.node(Op.PRODUCT, column, column, a=1)
    lookup, table = graph.lookup(column, 4)
    table[:] = [5, 6, 7, 8]
    expected = {
        graph.node(Op.COLUMN, a=2, b=1): np.nan_to_num(gappy, nan=2),
        graph.node(Op.MISSING, a=0.25, b=1): (x > 4) - 0.25,
        graph.node(Op.AFFINE, column, a=1, b=3): (x - 1) * 3,
        square: x * x - 1,
        graph.node(Op.ADD, column, square, a=2): x + 2 * (x * x - 1),
        graph.node(Op.RATIO, square, column): (x * x - 1) / x,
        graph.node(Op.CLIP, column, a=-1, b=2): x.clip(-1, 2),
        graph.node(Op.ROOT, column): np.sign(x) * np.sqrt(abs(x)),
        graph.node(Op.SOFT_LOG, column): 16 * np.sinh(np.arcsinh(x) / 16),
        graph.node(Op.SQUASH, column, a=2): x / np.sqrt(x * x + 2),
        graph.node(Op.LEGENDRE, column, column, graph.one, a=1.5, b=0.5): 1.5 * x * x - 0.5,
        graph.node(Op.STEP, column, a=1, b=0.5): (x > 1) - 0.5,
        graph.node(Op.EQUALS, column, a=x[7]): np.arange(3_000) == 7,
        graph.node(Op.HINGE, column, a=1, b=-2): np.maximum(2 - 2 * x, 0),
        lookup: table[x.clip(0, 3).astype(int)],
        graph.node(Op.WAVE, column, a=0.25): np.sin(2 * np.pi * x.astype(float)),
    }
    bound = graph.program(list(expected)).on({0: x, 1: gappy}, 3_000)
    np.testing.assert_allclose(bound.table(), list(expected.values()), rtol=1e-4, atol=1e-4)
