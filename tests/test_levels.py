"""Which sources declare an order of levels, and which only list them as they appeared."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import zarr

import nos_dask as nos
from nos_dask.data.dataset import Dataset
from nos_dask.spec import Analysis

ORDER = ["placebo", "drug"]
CODES = np.arange(60) % 2
TEXT = pd.DataFrame({"y": np.arange(60.0), "x": np.arange(60.0) % 7, "d": np.take(ORDER, CODES)})
FRAME = TEXT.assign(d=pd.Categorical(TEXT.d, ORDER))


def parquet(*frames, **settings):
    for number, frame in enumerate(frames):
        frame.to_parquet(f"t{number}.parquet", **settings)
    return "t*.parquet"


def written(write, name):
    write(name)
    return name


def arrow(column):
    return pa.table({"y": TEXT.y.to_numpy(), "x": TEXT.x.to_numpy(), "d": column})


def polars(kind):
    return pl.from_pandas(TEXT).cast({"d": kind})


def zarr_codes():
    group = zarr.open_group("t.zarr", mode="w")
    for name in ("y", "x"):
        group.create_array(name, data=TEXT[name].to_numpy())
    group.create_array("d", data=CODES, attributes={"categories": ORDER})
    return "t.zarr"


def row_groups_that_differ():
    tables = [pa.table(FRAME), pa.table(TEXT.astype({"d": "category"}))]
    with pq.ParquetWriter("t.parquet", tables[0].schema) as writer:
        for table in tables:
            writer.write_table(table)
    return "t.parquet"


DECLARED = {
    "pandas": lambda: FRAME,
    "pandas ordered": lambda: FRAME.assign(d=FRAME.d.cat.as_ordered()),
    "dict of series": lambda: dict(FRAME.items()),
    "dask": lambda: dd.from_pandas(FRAME, 3),
    "arrow from pandas": lambda: pa.table(FRAME),
    "arrow ordered": lambda: arrow(pa.DictionaryArray.from_arrays(CODES, ORDER, ordered=True)),
    "arrow by hand": lambda: arrow(pa.DictionaryArray.from_arrays(1 - CODES, ORDER)),
    "polars": lambda: polars(pl.Enum(ORDER)),
    "parquet by pandas": lambda: parquet(FRAME, FRAME[1::2], row_group_size=7),
    "parquet by polars": lambda: written(polars(pl.Enum(ORDER)).write_parquet, "t.parquet"),
    "feather": lambda: written(FRAME.to_feather, "t.feather"),
    "lazy polars": lambda: polars(pl.Enum(ORDER)).lazy(),
    "stata": lambda: written(FRAME.to_stata, "t.dta"),
    "stata converted": lambda: nos.convert(written(FRAME.to_stata, "t.dta"), "c.zarr"),
    "zarr": zarr_codes,
    "converted to parquet": lambda: nos.convert(parquet(FRAME[1:]), "c"),
    "converted to zarr": lambda: nos.convert(parquet(FRAME[1:]), "c.zarr"),
    "converted twice": lambda: nos.convert(nos.convert(zarr_codes(), "c"), "c.zarr"),
}
UNDECLARED = {
    "text": lambda: TEXT,
    "dask unknown": lambda: dd.from_pandas(TEXT, 3).astype({"d": "category"}),
    "dictionary_encode": lambda: arrow(pa.array(TEXT.d).dictionary_encode()),
    "polars": lambda: polars(pl.Categorical).reverse(),
    "parquet by polars": lambda: written(polars(pl.Categorical).write_parquet, "t.parquet"),
    "parquet without dictionaries": lambda: parquet(FRAME, use_dictionary=False),
    "files that differ": lambda: parquet(*[FRAME] * 7, TEXT.astype({"d": "category"})),
    "feather by polars": lambda: written(polars(pl.Categorical).write_ipc, "t.feather"),
    "row groups that differ": row_groups_that_differ,
    "converted to zarr": lambda: nos.convert(parquet(TEXT), "c.zarr"),
}


def levels(data):
    return Dataset.find(data).open(Analysis(y="y", d="d", x="x")).roles.levels


@pytest.mark.parametrize("name", DECLARED)
def test_a_declared_order_is_kept(name):
    assert levels(DECLARED[name]()) == {"d": ORDER}


@pytest.mark.parametrize("name", UNDECLARED)
def test_an_order_of_appearance_declares_nothing(name):
    assert levels(UNDECLARED[name]()) == {}
