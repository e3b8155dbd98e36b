"""Zarr v2 and v3: a group of 1-D and 2-D arrays, or one matrix that names its columns."""

import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import zarr
from zarr.storage import FsspecStore, LocalStore, StorePath

from nos_dask.data.arrays import ColumnMap, by_array, common_length, map_columns, split_columns
from nos_dask.data.filters import Filter
from nos_dask.data.levels import Levels
from nos_dask.data.source import BATCH_VALUES, Block, Layout, block_rows
from nos_dask.data.storage import Location, reading
from nos_dask.errors import DataError

# An array's or a group's attribute: true if every chunk was written, false if some were left out.
COMPLETE = "all_chunks_written"


def store_at(location: Location, read_only: bool = True) -> Any:
    if location.is_local:
        return LocalStore(location.path(), read_only=read_only)
    return FsspecStore.from_url(location.url, location.options, read_only=read_only)


@dataclass(frozen=True)
class ZarrRows:
    start: int
    rows: int
    metadata: dict[str, Any]
    columns: ColumnMap
    name: str = ""

    def tables(self, location: Location, schema: pa.Schema, verify: bool) -> Iterator[pa.Table]:
        store, found = store_at(location), dict[str, pa.Array]()
        rows = slice(self.start, self.start + self.rows)
        for key, wanted in by_array(self.columns, schema.names).items():
            array: Any = zarr.Array(zarr.AsyncArray(self.metadata[key], StorePath(store, key)))
            with reading(location.label(key)):
                if array.ndim == 1:
                    found.update(split_columns(array[rows], wanted))
                    continue
                for first, last, inside in _column_runs(wanted, array.chunks[1]):
                    found.update(split_columns(array[rows, first:last], inside))
        for name in schema.names:
            attributes = self.metadata[self.columns[name][0]].attributes
            if "categories" in attributes:
                found[name] = _labels(found[name], attributes["categories"])
        yield pa.table([found[name] for name in schema.names], names=schema.names)


def _labels(codes: pa.Array, levels: list[str]) -> pa.Array:
    """Category codes as their labels; -1 is a missing value, as in pandas."""
    values = codes.to_numpy()
    return pa.array(levels).take(pa.array(values, mask=values < 0))


def _column_runs(wanted: dict[str, Any], width: int) -> Iterator[tuple[int, int, dict[str, int]]]:
    """Spans of adjacent chunks that hold wanted columns, and the columns' places in each."""
    chunks = sorted({position // width for position in wanted.values()})
    for _, run in itertools.groupby(enumerate(chunks), lambda pair: pair[1] - pair[0]):
        indices = [chunk for _, chunk in run]
        first, last = indices[0] * width, (indices[-1] + 1) * width
        yield first, last, {n: j - first for n, j in wanted.items() if first <= j < last}


class ZarrTable:
    def __init__(self, location: Location, names: list[str]) -> None:
        self.location, self.files = location, set(names)
        with reading(str(location)):
            # Consolidated metadata may be older than the arrays.
            root: Any = zarr.open(store_at(location), mode="r", use_consolidated=False)
            self.arrays: dict[str, Any] = (
                {"": root} if isinstance(root, zarr.Array) else dict(sorted(root.arrays()))
            )
        self.attributes = dict(root.attrs)
        names_of: dict[str, Any] = {
            key: array.attrs.get("columns") for key, array in self.arrays.items()
        }
        if "" in names_of and not (names_of[""] and root.ndim == 2):
            raise DataError(f"{location} must be a matrix with names in its attribute 'columns'")
        self._schema, self.columns = map_columns(self.arrays, names_of)

    def schema(self) -> pa.Schema:
        fields = {field.name: field for field in self._schema}
        for name, (key, _) in self.columns.items():
            if "categories" in self.arrays[key].attrs:
                fields[name] = pa.field(name, pa.large_string())
        order = {name: j for j, name in enumerate(self.attributes.get("columns", []))}
        names = sorted(self._schema.names, key=lambda name: order.get(name, len(order)))
        return pa.schema(fields[name] for name in names)

    def levels(self, names: Sequence[str], exact: Sequence[str]) -> Levels:
        """`convert` calls an array text_0, text_1 and so on if nobody declared its order."""
        keys = {name: self.columns[name][0] for name in names}
        return {
            name: self.arrays[key].attrs["categories"]
            for name, key in keys.items()
            if "categories" in self.arrays[key].attrs and not re.fullmatch(r"text_[0-9]+", key)
        }

    def layout(self, schema: pa.Schema, row_filter: Filter | None) -> Layout:
        wanted = by_array(self.columns, schema.names)
        arrays = {key: self.arrays[key] for key in wanted}
        rows = common_length(arrays)
        for key, array in arrays.items():
            with reading(self.location.label(key)):
                self._refuse_lost_chunks(key, array, list(wanted[key].values()))
        # Blocks follow the chunks that hold most columns, unless those would not fit in memory.
        chunk = arrays[max(wanted, key=lambda key: len(wanted[key]))].chunks[0]
        size = chunk * max(1, block_rows(len(schema)) // chunk)
        size = -(-size // -(-size * len(schema) // (8 * BATCH_VALUES)))
        metadata = {key: array.metadata for key, array in arrays.items()}
        columns = {name: self.columns[name] for name in schema.names}
        pieces = [ZarrRows(i, min(size, rows - i), metadata, columns) for i in range(0, rows, size)]
        return Layout(schema, rows, [Block(p.start, p.rows, [p]) for p in pieces])

    def _refuse_lost_chunks(self, key: str, array: Any, positions: list[Any]) -> None:
        """Zarr reads an absent chunk as its fill value, whether it was omitted or lost."""
        complete = array.attrs.get(COMPLETE, self.attributes.get(COMPLETE))
        if complete is False:
            return
        shape = array.shards or array.chunks
        strips = {()} if array.ndim == 1 else {(j // shape[1],) for j in positions}
        for strip in sorted(strips):
            names = [
                f"{key}/{array.metadata.encode_chunk_key((i, *strip))}".lstrip("/")
                for i in range(-(-array.shape[0] // shape[0]))
            ]
            present = np.array([name in self.files for name in names], bool)
            if present.all():
                continue
            across = [slice(j * shape[1], (j + 1) * shape[1]) for j in strip]
            if complete or not _could_be_all_fill(array, present, shape[0], across):
                advice = (
                    f"; if it holds only {array.fill_value}, set the attribute {COMPLETE}=false"
                )
                raise DataError(
                    f"the Zarr chunk {self.location.label(names[int(present.argmin())])} is missing"
                    + ("" if complete else advice)
                )


def _could_be_all_fill(array: Any, present: np.ndarray, height: int, across: list[slice]) -> bool:
    """Whether the stored chunks nearest the gaps make a whole chunk of fill values plausible.

    It is, in a rare flag or a sorted column, where a value nearly always repeats the one before.
    """
    if not present.any():
        return True
    absent, stored = np.flatnonzero(~present), np.flatnonzero(present)
    nearest = np.sort(stored[np.argsort(np.abs(stored - absent[0]))[:4]])
    values = np.concatenate([array[slice(i * height, (i + 1) * height), *across] for i in nearest])
    values = values.reshape(len(values), -1)
    fill = 0 if array.fill_value is None else array.fill_value
    is_fill = ((values == fill) | (values != values)).all(axis=1)
    repeats = is_fill[1:][is_fill[:-1]]
    if len(repeats) < 10:
        repeats = (values[1:] == values[:-1]).all(axis=1)
    shortest = min(height, array.shape[0] - absent[0] * height)
    return not len(repeats) or bool(repeats.mean() ** shortest > 1e-6)
