"""The values that the passes would see, so that a reader's tests can assert them exactly."""

import os

import numpy as np
import pandas as pd
import pyarrow as pa

from nos_dask.data.dataset import Dataset
from nos_dask.data.source import batches
from nos_dask.spec import Analysis


def frame(rows=60, **columns):
    """y and d, beside `columns`, whose values are repeated to fill the rows."""
    rng = np.random.default_rng(0)
    filled = {name: (list(values) * rows)[:rows] for name, values in columns.items()}
    numbers = {name: rng.normal(5, 1, rows).round(4) for name in ("y", "d")}
    return pd.DataFrame(numbers | filled)


def read(data, **options):
    """Each column in use as a list, for the rows that pass the filter."""
    dataset = Dataset.find(data)
    opened = dataset.open(Analysis(**{"y": "y", "d": "d", "x": "*"} | options))
    tables = [batch.table for batch in batches(opened.layout, dataset.location_to_read(opened))]
    table = pa.concat_tables([opened.layout.schema.empty_table(), *tables])
    row_filter = opened.roles.filter
    return (table.filter(row_filter.mask(table)) if row_filter else table).to_pydict()


def save(table, path):
    """Write a pandas frame in the format of the path's suffix."""
    os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
    suffix = path.rpartition(".")[2]
    settings = {"csv": {"index": False}, "dta": {"write_index": False}}.get(suffix, {})
    getattr(table, f"to_{'stata' if suffix == 'dta' else suffix}")(path, **settings)
    return path
