"""Zarr v2 and v3: a group of 1-D and 2-D arrays, or one matrix that names its columns."""

import itertools
import re
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import zarr
from zarr.storage import FsspecStore, LocalStore, StorePath

from nos_dask.data.casts import labelled
from nos_dask.data.faults import reading
from nos_dask.data.filters import Filter
from nos_dask.data.formats import unsupported
from nos_dask.data.levels import Levels
from nos_dask.data.source import BATCH_VALUES, Block, Layout, block_rows
from nos_dask.data.sources.base import Listing, StoredTable
from nos_dask.data.sources.common.arrays import (
    ColumnMap,
    by_array,
    common_length,
    map_columns,
    split_columns,
)
from nos_dask.data.sources.common.columnar import lacks
from nos_dask.data.sources.zarr.packing import dimensions, packings, unpack
from nos_dask.data.storage import Location
from nos_dask.data.types import CATEGORY, nan_as_null, with_note
from nos_dask.errors import DataError

# An array's or a group's attribute: true if every chunk was written, false if some were left out.
COMPLETE = "all_chunks_written"
# A group's attributes, for what Zarr's own types cannot say of its columns.
BOOLEANS, CATEGORICAL, TIME_ZONES = "boolean_columns", "categorical_columns", "time_zones"


def store_at(location: Location, read_only: bool = True) -> Any:
    if location.is_local:
        return LocalStore(location.path(), read_only=read_only)
    return FsspecStore.from_url(location.url, location.options, read_only=read_only)


@dataclass(frozen=True)
class ZarrRows:
    start: int
    rows: int
    metadata: dict[str, Any]
    packings: dict[str, dict[str, Any]]
    columns: ColumnMap
    name: str = ""

    def tables(self, location: Location, schema: pa.Schema, verify: bool) -> Iterator[pa.Table]:
        store, found = store_at(location), dict[str, pa.Array]()
        rows = slice(self.start, self.start + self.rows)
        for key, wanted in by_array(self.columns, schema.names).items():
            array: Any = zarr.Array(zarr.AsyncArray(self.metadata[key], StorePath(store, key)))
            packing = self.packings.get(key)
            with reading(location.label(key)):
                if array.ndim == 1:
                    found.update(split_columns(unpack(array[rows], packing), wanted))
                    continue
                for first, last, inside in _column_runs(wanted, array.chunks[1]):
                    values = unpack(array[rows, first:last], packing)
                    found.update(split_columns(values, inside))
        for field in schema:
            values = found[field.name]
            attributes = self.metadata[self.columns[field.name][0]].attributes
            if "categories" in attributes:
                found[field.name] = labelled(values.to_numpy(False), attributes["categories"])
            elif field.type == pa.bool_():
                found[field.name] = nan_as_null(values)
        yield pa.table([found[name] for name in schema.names], names=schema.names)


def _column_runs(wanted: dict[str, Any], width: int) -> Iterator[tuple[int, int, dict[str, int]]]:
    """Spans of adjacent chunks that hold wanted columns, and the columns' places in each."""
    chunks = sorted({position // width for position in wanted.values()})
    for _, run in itertools.groupby(enumerate(chunks), lambda pair: pair[1] - pair[0]):
        indices = [chunk for _, chunk in run]
        first, last = indices[0] * width, (indices[-1] + 1) * width
        yield first, last, {n: j - first for n, j in wanted.items() if first <= j < last}


def _arrays_of(group: Any) -> dict[str, Any]:
    with warnings.catch_warnings():  # of other files, such as the one that claims a bucket's name
        warnings.filterwarnings("ignore", "Object at .* is not recognized")
        return dict(sorted(group.arrays()))


def _along_rows(arrays: dict[str, Any]) -> dict[str, Any]:
    """Without scalars, and without the coordinates by which xarray labels a matrix's columns."""
    across = {name for array in arrays.values() for name in dimensions(array)[1:]}
    return {key: array for key, array in arrays.items() if array.ndim and key not in across}


class ZarrTable(StoredTable):
    def __init__(self, location: Location, listing: Listing) -> None:
        super().__init__(location, listing)
        with reading(str(location)):
            try:
                # Consolidated metadata may be older than the arrays.
                root: Any = zarr.open(store_at(location), mode="r", use_consolidated=False)
                self.attributes = dict(root.attrs)
                self._refuse_lost_metadata()
                arrays = {"": root} if isinstance(root, zarr.Array) else _arrays_of(root)
            except (ValueError, KeyError) as failure:
                if re.search(r"(?i)codec|data type", str(failure)):
                    raise unsupported(str(location), failure) from None
                raise
            self.arrays = _along_rows(arrays)
            self.packings = packings(store_at(location), self.arrays)
            unpacked = {key: self._as_unpacked(key) for key in self.arrays}
        names_of = {key: array.attrs.get("columns") for key, array in self.arrays.items()}
        if "" in arrays and not (root.ndim == 2 and names_of[""]):
            raise DataError(f"{location} must be a matrix with names in its attribute 'columns'")
        self._schema, self.columns = map_columns(unpacked, names_of)
        if self.attributes.get(COMPLETE):
            for name in (n for n in self.attributes.get("columns", []) if n not in self.columns):
                raise lacks(str(location), name)

    def _refuse_lost_metadata(self) -> None:
        """Zarr passes over a folder of chunks that has lost its description."""
        found = (re.fullmatch(r"([^/]+)/(c[./])?[0-9][0-9./]*", name) for name in self.files)
        for key in sorted({chunk[1] for chunk in found if chunk}):
            described = {f"{key}/{name}" for name in ("zarr.json", ".zarray", ".zgroup")}
            if not re.fullmatch("c|[0-9]+", key) and not described & self.files.keys():
                raise DataError(f"the Zarr array {self.location.label(key)} has lost its metadata")

    def _as_unpacked(self, key: str) -> Any:
        """Something with the array's shape and the type of its decoded values."""
        array = self.arrays[key]
        if key not in self.packings:
            return array
        return np.broadcast_to(unpack(np.zeros(1, array.dtype), self.packings[key]), array.shape)

    def _declares_levels(self, name: str) -> bool:
        """`convert` calls an array text_0, text_1 and so on if nobody declared its order."""
        key = self.columns[name][0]
        return "categories" in self.arrays[key].attrs and not re.fullmatch(r"text_[0-9]+", key)

    def _field(self, field: pa.Field) -> pa.Field:
        name = field.name
        if "categories" in self.arrays[self.columns[name][0]].attrs:
            field = pa.field(name, pa.large_string())
        elif name in self.attributes.get(BOOLEANS, []):
            field = field.with_type(pa.bool_())
        elif zone := self.attributes.get(TIME_ZONES, {}).get(name):
            field = field.with_type(pa.timestamp(field.type.unit, zone))
        declared = self._declares_levels(name) or name in self.attributes.get(CATEGORICAL, [])
        return with_note(field, CATEGORY) if declared else field

    def schema(self) -> pa.Schema:
        order = {name: j for j, name in enumerate(self.attributes.get("columns", []))}
        fields = sorted(self._schema, key=lambda field: order.get(field.name, len(order)))
        return pa.schema(map(self._field, fields))

    def levels(self, names: Sequence[str], exact: Sequence[str]) -> Levels:
        found = {}
        for name in filter(self._declares_levels, names):
            labels = self.arrays[self.columns[name][0]].attrs["categories"]
            found[name] = labelled(np.arange(len(labels)), labels).to_pylist()
        return found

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
        described = metadata, self.packings, columns
        pieces = [ZarrRows(i, min(size, rows - i), *described) for i in range(0, rows, size)]
        return Layout(schema, rows, [Block(p.start, p.rows, [p]) for p in pieces])

    def _refuse_lost_chunks(self, key: str, array: Any, positions: list[Any]) -> None:
        """Zarr reads an absent chunk as its fill value, whether it was omitted or lost."""
        complete = array.attrs.get(COMPLETE, self.attributes.get(COMPLETE))
        shape = array.shards or array.chunks
        strips = {()} if array.ndim == 1 else {(j // shape[1],) for j in positions}
        for strip in sorted(strips):
            names = [
                f"{key}/{array.metadata.encode_chunk_key((i, *strip))}".lstrip("/")
                for i in range(-(-array.shape[0] // shape[0]))
            ]
            present = np.array([name in self.files for name in names], bool)
            for name in (name for name in names if self.files.get(name, (1,))[0] == 0):
                raise DataError(f"the Zarr chunk {self.location.label(name)} is an empty file")
            if present.all() or complete is False:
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
        return False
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
