"""A filter takes the same rows whether or not statistics let it skip some."""

import io
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from reading import frame, read

from nos_dask.data.dataset import Dataset
from nos_dask.spec import Analysis

DAYS = [pd.Timestamp(2024, 1, day) for day in (1, 2, 3)]
DAY_TEXTS = ["2024-01-01", "2024-01-02", "2024-01-02 12:00"]
# For each column, its type, its values, and what a filter may compare it with.
COLUMNS = {
    "real": (pa.float64(), [-0.0, 1.0, np.nan], [0, 1, 0.5]),
    "single": (pa.float32(), [0.1, 0.3, np.nan], [0.1, 0.3, 0.2]),
    "half": (pa.float16(), [1.0, 2.0, 3.0], [1, 2.5]),
    "small": (pa.int8(), [-1, 2, 3], [2, 2.5, 1000, -1]),
    "huge": (pa.uint64(), [1, 2**63 + 1, 2**64 - 1], [-1, 1.5, 2**63, 2**63 + 1, 2**64 - 1]),
    "price": (pa.decimal128(5, 2), [Decimal(k) / 100 for k in (-35, 35, 57)], [0.35, 0.57]),
    "word": (pa.string(), ["a", "z", "é"], ["a", "é", "m"]),
    "kind": (pa.dictionary(pa.int8(), pa.string()), ["z", "a", "é"], ["a", "é", "m"]),
    "flag": (pa.bool_(), [True, False, True], [True, False]),
    "day": (pa.date32(), [day.date() for day in DAYS], DAY_TEXTS),
    "moment": (pa.timestamp("ms", "Asia/Tokyo"), DAYS, [*DAY_TEXTS, "2024-01-02 09:00"]),
}
PICKS = [0, 0, 1, 1, 2, 2, 3, 3, 0, 3, 1, 3, 2, 3, 0, 1, 0, 2, 1, 2]  # in groups of two; 3 is null
TABLE = pa.table(
    {"y": np.arange(20.0), "d": np.arange(20.0)}
    | {n: pa.array([[*own, None][k] for k in PICKS], kind) for n, (kind, own, _) in COLUMNS.items()}
)


@st.composite
def comparisons(draw):
    name = draw(st.sampled_from(list(COLUMNS)))
    values = st.sampled_from(COLUMNS[name][2])
    sign = draw(st.sampled_from(["==", "!=", "<", "<=", ">", ">=", "in", "not in", "is", "is not"]))
    other = st.none() if "is" in sign else st.lists(values, max_size=2) if "in" in sign else values
    return f"{name} {sign} {draw(other)!r}"


FILTERS = st.recursive(
    comparisons(),
    lambda inner: (
        st.builds("not ({})".format, inner)
        | st.builds("({}) {} ({})".format, inner, st.sampled_from(["and", "or"]), inner)
    ),
    max_leaves=4,
)


@settings(max_examples=400, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(FILTERS)
def test_pruning_loses_no_row(where):
    if not Path("t.parquet").exists():
        pq.write_table(TABLE, "t.parquet", row_group_size=2)
    assert read("t.parquet", where=where)["y"] == read(TABLE, where=where)["y"]


@pytest.mark.parametrize(
    ("where", "picks"),
    [
        ("huge > 9223372036854775808", [1, 2]),
        ("huge == 9223372036854775808", []),
        ("huge in [18446744073709551615, -1, 0.5]", [2]),
        ("huge > -1", [0, 1, 2]),
        ("huge < 1.5", [0]),
        ("huge > small", [0, 1, 2]),
        ("price == 0.57", [2]),
        ("real in [0]", [0]),
        ("real is None", [2, 3]),
    ],
)
def test_awkward_numbers_compare_as_in_python(where, picks):
    assert read(TABLE, where=where)["y"] == [i for i, k in enumerate(PICKS) if k in picks]


@pytest.mark.parametrize(
    "where",
    ["real > 0.5", "small > 2.5", "word == 'z'", "kind in ['a']", "not flag", "day > '2024-01-02'"],
)
def test_groups_that_cannot_match_are_skipped(where):
    pq.write_table(TABLE[:6], "t.parquet", row_group_size=2)
    layout = Dataset.find("t.parquet").open(Analysis(y="y", d="d", x="*", where=where)).layout
    assert sum(block.rows for block in layout.blocks) == (4 if "real" in where else 2)


@pytest.mark.parametrize("bound", [20.5, 79.5])
@pytest.mark.parametrize("where", ["age > 18", "age < 99", "not age < 18", "age in [30.5]"])
def test_a_bound_of_nan_rules_nothing_out(bound, where):
    table, file = frame(age=np.arange(20.5, 80)), io.BytesIO()
    table.to_parquet(file)
    content = file.getvalue()
    footer = content[-8 - int.from_bytes(content[-8:-4], "little") :]
    spoiled = footer.replace(np.float64(bound).tobytes(), np.float64("nan").tobytes())
    assert spoiled != footer
    Path("t.parquet").write_bytes(content.removesuffix(footer) + spoiled)
    assert read("t.parquet", where=where)["age"] == table.query(where).age.tolist()
