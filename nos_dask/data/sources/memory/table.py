"""Tables already in Python: pandas, Arrow, polars and Dask frames, and dicts of arrays."""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import dask
import numpy as np
import pandas as pd
import pyarrow as pa

from nos_dask.data.filters import Filter
from nos_dask.data.levels import Levels, table_levels
from nos_dask.data.partitions import is_unnamed_index, range_index, with_implied
from nos_dask.data.source import Block, Layout, batches, block_rows
from nos_dask.data.sources.common.arrays import (
    ColumnMap,
    by_array,
    common_length,
    map_columns,
    split_columns,
)
from nos_dask.data.sources.memory.frames import declared_levels, flattened, series_field, to_arrow
from nos_dask.data.types import CATEGORY, plain_field, with_note
from nos_dask.errors import DataError, OptionError


@dataclass(frozen=True, repr=False)
class MemoryRows:
    start: int
    rows: int
    data: Any  # an Arrow table, a pandas frame, or arrays by name
    columns: ColumnMap
    name: str = ""

    def tables(self, location: None, schema: pa.Schema, verify: bool) -> Iterator[pa.Table]:
        if isinstance(self.data, pa.Table):
            yield self.data.select(schema.names)
        elif isinstance(self.data, pd.DataFrame):
            yield pa.table({name: to_arrow(self.data[name]) for name in schema.names})
        else:
            found = dict[str, pa.Array]()
            for key, wanted in by_array(self.columns, schema.names).items():
                found.update(split_columns(self.data[key], wanted))
            yield pa.table({name: found[name] for name in schema.names})


def _pieces(start: int, rows: int, data: Any, columns: ColumnMap) -> list[MemoryRows]:
    return [MemoryRows(start, rows, data, columns)]


def _arrow_table(data: Any) -> pa.Table:
    try:
        table = data if isinstance(data, pa.Table) else pa.table(data)
    except pa.ArrowException as failure:
        raise DataError(f"the table has a type that Arrow does not read: {failure}") from None
    index = range_index(table.schema, len(table))
    table = with_implied(table, index, pa.schema(dict.fromkeys(index, pa.int64())), 0)
    return table.drop_columns(list(filter(is_unnamed_index, table.column_names)))


class LazyTable:
    """A polars LazyFrame, of which only the columns in use are computed."""

    def __init__(self, frame: Any) -> None:
        self.frame = frame

    def schema(self) -> pa.Schema:
        with _querying():
            return pa.schema((name, pa.null()) for name in self.frame.collect_schema().names())

    def collect(self, names: list[str]) -> "MemoryTable":
        with _querying():
            collected = self.frame.select(names).collect()
        return MemoryTable(collected)


@contextmanager
def _querying() -> Iterator[None]:
    from polars.exceptions import PolarsError

    try:
        yield
    except (PolarsError, OSError) as failure:
        cause = str(failure).partition("\n")[0]  # the query's plan follows
        raise DataError(f"the LazyFrame's query failed: {cause}") from failure


class MemoryTable:
    def __init__(self, data: Any) -> None:
        self.columns, self._source = ColumnMap(), data
        if isinstance(data, Mapping):
            self._source = {str(key): array for key, array in data.items()}
            data = {str(key): _as_array(array) for key, array in data.items()}
            schema, self.columns = map_columns(data, {})
            kinds = {key: str(getattr(array, "dtype", "")) for key, array in self._source.items()}
            self._schema = pa.schema(
                with_note(field, CATEGORY) if kinds.get(field.name) == "category" else field
                for field in schema
            )
        elif isinstance(data, pd.DataFrame) or hasattr(data, "map_partitions"):
            data = flattened(data)
            example = getattr(data, "_meta_nonempty", data)
            self._schema = pa.schema(series_field(*pair) for pair in example.items())
        elif hasattr(data, "__arrow_c_stream__"):
            data = _arrow_table(data)
            self._schema = pa.schema(map(plain_field, data.schema))
        else:
            raise OptionError(
                "data must be a catalog name, a path, a data frame or a dict of arrays, "
                f"not {type(data).__name__}"
            )
        self.data = data

    def schema(self) -> pa.Schema:
        return self._schema

    def levels(self, names: Sequence[str], exact: Sequence[str]) -> Levels:
        if isinstance(self.data, pa.Table):
            return table_levels(self.data, names)
        source = self._source if isinstance(self.data, dict) else self.data
        found = {name: declared_levels(source[name]) for name in names if name in source}
        return {name: levels for name, levels in found.items() if levels}

    def layout(self, schema: pa.Schema, row_filter: Filter | None) -> Layout:
        data, size = self.data, block_rows(len(schema))
        if isinstance(data, dict):
            data = {key: data[key] for key in by_array(self.columns, schema.names)}
            if any(map(dask.is_dask_collection, data.values())):
                return self._lazy(schema, *_array_parts(data, size))
            rows = common_length(data)
        else:
            data = data.select(schema.names) if isinstance(data, pa.Table) else data[schema.names]
            if dask.is_dask_collection(data):
                return self._lazy(schema, data.map_partitions(len).compute(), data.to_delayed())
            rows = len(data)

        def part(span: slice) -> Any:
            return {k: a[span] for k, a in data.items()} if isinstance(data, dict) else data[span]

        spans = [(start, min(size, rows - start)) for start in range(0, rows, size)]
        blocks = [Block(i, n, _pieces(i, n, part(slice(i, i + n)), self.columns)) for i, n in spans]
        return Layout(schema, rows, blocks)

    def _lazy(self, schema: pa.Schema, lengths: Any, parts: list[Any]) -> Layout:
        blocks, start = [], 0
        for rows, part in zip(map(int, lengths), parts):
            if rows:
                pieces = dask.delayed(_pieces)(start, rows, part, self.columns)
                blocks.append(Block(start, rows, pieces))
            start += rows
        return Layout(schema, start, blocks)


def _as_array(values: Any) -> Any:
    if hasattr(values, "to_dask_array"):
        return values.to_dask_array(lengths=True)
    if dask.is_dask_collection(values):
        return values.compute_chunk_sizes() if np.isnan(values.size) else values
    if isinstance(values, np.ma.MaskedArray):
        return np.ma.filled(values.astype(float), np.nan)
    return np.asarray(values)


def _array_parts(arrays: dict[str, Any], size: int) -> tuple[Any, list[Any]]:
    import dask.array as da

    common_length(arrays)
    chunks = next(a for a in arrays.values() if dask.is_dask_collection(a)).chunks[0]
    rows = chunks if max(chunks) <= 8 * size else size
    aligned = {k: da.asarray(a).rechunk((rows, -1)[: a.ndim]) for k, a in arrays.items()}
    parts = zip(*(array.to_delayed(optimize_graph=False).ravel() for array in aligned.values()))
    return next(iter(aligned.values())).chunks[0], [dict(zip(aligned, part)) for part in parts]


def content_digest(layout: Layout) -> str:
    """A fingerprint of the values in use, one block at a time."""
    hasher = hashlib.sha256(str(layout.schema.names).encode())
    for batch in batches(layout, None):
        for column in batch.table.columns:
            hasher.update(pd.util.hash_array(column.to_numpy()).tobytes())
    return hasher.hexdigest()
