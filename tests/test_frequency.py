"""Frequency weights give what the expanded table gives."""

import numpy as np
import pandas as pd
import pytest
from support import assert_same, table

import nos_dask as nos


def expanded(frame):
    return frame.loc[frame.index.repeat(frame["count"])].drop(columns="count")


@pytest.mark.parametrize(
    "options",
    [
        {"d": ["d1", "d2"], "r": 500, "weights": "w"},
        {"d": "d1 > 0", "estimand": "ate", "cluster": "c", "where": "c >= 100"},
    ],
)
@pytest.mark.parametrize("kind", ["memory", "parquet", "csv"])
def test_they_equal_the_expanded_table(options, kind):
    frame = table(3_000, q=2).round(3)
    frame = frame.assign(count=frame.index % 4, w=1 + frame.index % 3, c=frame.index // 10)
    frame.to_parquet("t.parquet", row_group_size=500)
    frame.to_csv("t.csv", index=False)
    data, options = frame if kind == "memory" else f"t.{kind}", options | {"y": "y", "x": "x*"}
    result = nos.fit(data, **options, frequency="count", seed=1)
    whole = nos.fit(expanded(frame), **options, seed=1)
    assert_same(result, whole)
    assert str(result) == str(whole)
    assert nos.verify(result.save("run"), data)[-2] == "The fingerprint matches."


CELLS = pd.DataFrame(
    {
        "arm": pd.Categorical(["old", "old", "new", "new"], ["old", "new"]),
        "bought": [0, 1, 0, 1],
        "count": [270_000, 30_000, 176_000, 24_000],
    }
)


def test_four_cells_give_the_test_of_two_proportions():
    result = nos.fit(CELLS, y="bought", d="arm", x=[], frequency="count", estimand="ate", seed=0)
    se = np.sqrt(0.1 * 0.9 / 300_000 + 0.12 * 0.88 / 200_000)
    assert (result.n, result.facts.controls) == (500_000, 0)
    assert result.coef.item() == pytest.approx(0.02, abs=0.01 * se)
    assert result.se.item() == pytest.approx(se, rel=0.01)


@pytest.mark.parametrize(
    ("counts", "message"),
    [
        ([50, 50, 50, -1], r"whole numbers from 0 up, but has -1 in the table \(row 4"),
        ([50, 50, 0.5, 50], "has 0.5 .* use `weights`"),
        ([50, None, 50, 50], "has nan"),
        (list("abcd"), "must be numeric"),
        ([0] * 4, "has no rows"),
        ([10**18] * 4, "more than the limit"),
    ],
)
def test_refusals(counts, message):
    with pytest.raises(nos.NosError, match=message):
        nos.fit(CELLS.assign(count=counts), y="bought", d="arm", x=[], frequency="count")
