"""Indexes and column types beyond plain numbers and text."""

import uuid
from decimal import Decimal

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from reading import frame, read, save
from support import assert_same

import nos_dask as nos
from nos_dask.data.dataset import Dataset
from nos_dask.spec import Analysis

HOLDERS = {
    "pandas": lambda table: table,
    "arrow": pa.table,
    "parquet": lambda table: save(table, "t.parquet"),
    "feather": lambda table: save(table, "t.feather"),
}
LONG = [3 * 10**19 + k for k in range(3)]


@pytest.fixture(params=HOLDERS)
def held(request):
    return HOLDERS[request.param]


def test_a_named_index_is_a_column(held):
    table = frame(shop=["a", "b"], week=[1.5, 2.5, 4.0], x=[1, 2])
    for index in ("shop", "week", ["shop", "week"]):
        indexed = table.set_index(index)
        assert read(held(indexed)) == table.to_dict("list")
        assert indexed.index.names == list(np.atleast_1d(index))
    assert read(held(table.iloc[[5, 1, 2]])).keys() == set(table)
    assert read(table.set_index("shop", drop=False)) == table.to_dict("list")


def test_an_evenly_spaced_index_is_a_column(held):
    table = frame(x=[1, 2]).set_axis(pd.RangeIndex(1900, 2020, 2, name="year"))
    assert read(held(table))["year"] == list(range(1900, 2020, 2))
    table.to_parquet("groups.parquet", row_group_size=7)
    assert read("groups.parquet", where=f"year > 1950 and y == {table.y[2000]}")["year"] == [2000]


def test_the_index_of_a_dask_frame_is_a_column():
    table = frame(shop=range(60), x=[1, 2])
    assert read(dd.from_pandas(table.set_index("shop"), 3)) == table.to_dict("list")


def test_levels_of_column_names_are_joined():
    table = frame(a=[1, 2], b=[3, 4])
    table.columns = pd.MultiIndex.from_tuples([("y", ""), ("d", ""), ("x", "min"), ("x", 2020)])
    found = read(table, x="x_*")
    assert (found["x_min"], found["x_2020"]) == ([1, 2] * 30, [3, 4] * 30)
    assert table.columns.nlevels == 2


def test_periods_are_dates_and_intervals_are_labels(held):
    table = frame(
        month=[*pd.period_range("2020-01", periods=2, freq="M"), None],
        band=[*pd.interval_range(0.0, 2.0), None],
    )
    found = read(held(table))
    assert found["month"] == [pd.Timestamp("2020-01-01"), pd.Timestamp("2020-02-01"), None] * 20
    assert found["band"] == ["(0.0, 1.0]", "(1.0, 2.0]", None] * 20


def test_cut_and_sparse_columns():
    table = frame(band=[1, 7, 99], flag=[0, 0, 1], gappy=[1.5, None])
    table["band"] = pd.cut(table.band, [0, 5, 10])
    found = read(table.astype({"flag": "Sparse[int]", "gappy": "Sparse[float]"}))
    assert found["band"] == ["(0, 5]", "(5, 10]", None] * 20
    assert found["flag"] == [0, 0, 1] * 20
    np.testing.assert_array_equal(found["gappy"], [1.5, np.nan] * 30)
    with pytest.raises(nos.DataError, match="has a category of intervals"):
        read(save(table, "t.feather"))


@pytest.mark.parametrize("kind", [pl.Categorical, pl.Enum(["b", "a"])])
@pytest.mark.parametrize("form", ["eager", "lazy", "parquet", "feather"])
def test_polars_categories(kind, form):
    data = pl.from_pandas(frame(x=["a", "b", None])).cast({"x": kind})
    data.write_parquet("t.parquet")
    data.write_ipc("t.feather")
    data = {"eager": data, "lazy": data.lazy()}.get(form, f"t.{form}")
    assert read(data)["x"] == ["a", "b", None] * 20
    assert read(data, where="x == 'b'")["x"] == ["b"] * 20


def test_a_lazy_frame_computes_only_the_columns_in_use():
    lazy = pl.from_pandas(frame(x=["a", "b"])).lazy().with_columns(bad=pl.col("x").cast(int))
    assert read(lazy, x="x")["x"] == ["a", "b"] * 30


@pytest.mark.parametrize("column", [pl.col("x").cast(int), pl.col("absent")], ids=str)
def test_a_lazy_frame_whose_query_fails(column):
    lazy = pl.from_pandas(frame(x=["a", "b"])).lazy().with_columns(bad=column)
    with pytest.raises(nos.DataError, match=r"LazyFrame's query failed: .*(conversion|absent)"):
        read(lazy)


def test_an_unsigned_control_beyond_the_largest_signed_integer(held):
    rng = np.random.default_rng(0)
    step = rng.integers(40, size=4_000).astype(np.uint64)
    d = step / 10 + rng.normal(size=len(step))
    table = pd.DataFrame({"y": d + step / 5 + rng.normal(size=len(step)), "d": d})
    options = {"y": "y", "d": "d", "x": "x", "learner": "lasso", "seed": 1}
    # On both sides of 2^63, where a cast to int64 would wrap around.
    large = table.assign(x=np.uint64(2**63 - 20 * 2**40) + step * np.uint64(2**40))
    assert_same(nos.fit(held(large), **options), nos.fit(table.assign(x=step), **options), 1e-6)


@pytest.mark.parametrize("path", ["t.parquet", "t.csv"])
def test_unsigned_ids_beyond_the_largest_signed_integer(path):
    """As floats, all these ids would be one number."""
    first, options = 2**64 - 100, {"y": "y", "d": "d", "learner": "lasso", "seed": 1}
    small = frame(1_020, x=range(7), id=[*range(50), None], g=range(3)).astype({"id": "UInt64"})
    large = small.assign(id=small["id"] + np.uint64(first), g=small["g"].astype("uint64") + first)
    save(large, path)
    result = nos.fit(path, **options, x="x", cluster="id", by="g", where=f"id != {first + 1}")
    assert (result.n, result.facts.clusters[0]) == (980, 49)
    assert [int(label) - first for label in result.facts.groups] == [0, 1, 2]
    options |= {"x": "id", "categorical": "id"}
    assert_same(nos.fit(path, **options), nos.fit(small, **options))


@pytest.mark.parametrize("kind", [None, pa.uuid(), pa.binary(16), pa.binary()], ids=str)
def test_uuid_clusters(kind):
    ids = [uuid.UUID(int=2**127 + 7**40 * k) for k in range(50)]
    table = frame(600, x=range(7), id=[*ids, None])
    options = {"y": "y", "d": "d", "x": "x", "cluster": "id", "learner": "lasso", "seed": 1}
    data = table
    if kind:
        column = pa.array([own and own.bytes for own in table.id], kind)
        pq.write_table(pa.table(table[["y", "d", "x"]]).append_column("id", column), "t.parquet")
        data = "t.parquet"
    if kind == pa.binary():
        assert len(set(read(data, cluster="id")["id"])) == 51
    else:
        as_text = table.assign(id=table.id.map(str, na_action="ignore"))
        assert_same(nos.fit(data, **options), nos.fit(as_text, **options))


def test_a_category_that_became_a_partition_key_stays_one():
    frame(code=[7, 3]).astype({"code": "category"}).to_parquet("t", partition_cols=["code"])
    assert Dataset.find("t").open(Analysis(y="y", d="d", x="*")).roles.categorical == ("code",)


def test_boolean_groups_and_clusters():
    table = frame(600, x=range(7), flag=[True, False], site=range(75))
    options = {"y": "y", "d": "d", "x": "x", "by": "flag", "learner": "lasso", "seed": 1}
    options["cluster"] = "site:flag"
    assert_same(nos.fit(table, **options), nos.fit(table.astype({"flag": int}), **options))


def test_long_ids_stay_apart(held):
    for data in frame(id=LONG, x=[1, 2]), held(frame(id=map(Decimal, LONG), x=[1, 2])):
        for role in ("cluster", "categorical"):
            assert read(data, **{role: "id"})["id"] == list(map(str, LONG)) * 20
        with pytest.raises(nos.DataError, match=f"'{LONG[0]}' and '{LONG[1]}' would be the same"):
            read(data)


def test_long_decimals_that_floats_keep_apart_are_numbers():
    table = pa.table(frame(x=[1, 2]))
    table = table.append_column("id", pa.array([1, 2, 10**25] * 20, pa.decimal128(38, 0)))
    assert read(table, cluster="id")["id"] == read(table)["id"] == [1, 2, 1e25] * 20


@pytest.mark.parametrize("scale", [2, 18])
def test_decimals_become_the_nearest_floats(scale):
    prices = pa.array([Decimal(k) / 100 for k in range(500)], pa.decimal128(30, scale))
    assert read(pa.table(frame(500)).append_column("x", prices))["x"] == [*np.arange(500) / 100]


@pytest.mark.parametrize("out", ["c", "c.zarr"])
def test_convert_keeps_zones_booleans_and_categories(out):
    moments = pd.date_range("2024-01-01", periods=60, freq="h", tz="Asia/Tokyo")
    table = frame(when=moments, flag=[True, False, None], code=[7, 3]).astype({"code": "category"})
    copy = nos.convert(save(table, "t.parquet"), out)
    assert read(copy, where="when >= '2024-01-02'")["when"] == list(moments[24:])
    assert read(copy, where="not flag")["flag"] == [False] * 20
    fitted = nos.fit(copy, y="y", d="d", x="code", learner="lasso").origin.fitted()
    assert sorted(fitted["encoding"]["controls"][0]["levels"]) == [3, 7]
