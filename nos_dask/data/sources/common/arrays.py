"""Named 1-D and 2-D arrays as a table: what Zarr stores and dicts of arrays have in common."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from nos_dask.data.types import FAULT, plain_field, with_note
from nos_dask.errors import DataError

# For each column, its array and its position in that array (None in a 1-D one).
ColumnMap = dict[str, tuple[str, int | None]]


def map_columns(
    arrays: Mapping[str, Any], names: Mapping[str, Sequence[str] | None]
) -> tuple[pa.Schema, ColumnMap]:
    """A 2-D array's columns take the given names, or else name_0, name_1 and so on."""
    fields, columns = [], ColumnMap()
    for key, array in arrays.items():
        own: Sequence[str] = [key]
        if array.ndim == 2:
            own = names.get(key) or [f"{key}_{j}" for j in range(array.shape[1])]
            if len(own) != array.shape[1]:
                raise DataError(f"array {key!r} has {array.shape[1]} columns, but {len(own)} names")
        field = _field(key, array)
        for j, name in enumerate(map(str, own)):
            fields.append(field.with_name(name))
            columns[name] = key, j if array.ndim == 2 else None
    return pa.schema(fields), columns


def _field(name: str, array: Any) -> pa.Field:
    kind = array.dtype.kind
    try:
        if array.ndim not in (1, 2):
            raise ValueError(f"it has {array.ndim} dimensions")
        if kind == "O" and isinstance(array, np.ndarray):
            return plain_field(pa.field(name, pa.array(array.ravel(), from_pandas=True).type))
        native = (
            pa.string() if kind in "OTU" else pa.from_numpy_dtype(array.dtype.newbyteorder("="))
        )
        return plain_field(pa.field(name, native))
    except (ValueError, pa.ArrowException) as failure:
        return with_note(pa.field(name, pa.null()), FAULT, f"cannot be used: {failure}")


def by_array(columns: ColumnMap, names: Sequence[str]) -> dict[str, dict[str, int | None]]:
    grouped: dict[str, dict[str, int | None]] = {}
    for name in names:
        key, position = columns[name]
        grouped.setdefault(key, {})[name] = position
    return grouped


def common_length(arrays: Mapping[str, Any]) -> int:
    (first, length), *others = ((key, array.shape[0]) for key, array in arrays.items())
    for key, other in others:
        if other != length:
            raise DataError(f"array {key!r} has {other:,} rows, but {first!r} has {length:,}")
    return int(length)


def split_columns(values: np.ndarray, wanted: Mapping[str, Any]) -> Iterator[tuple[str, pa.Array]]:
    """The wanted columns of a block of rows."""
    if values.dtype.kind in "TU":
        values = values.astype(object)
    elif not values.dtype.isnative:
        values = values.astype(values.dtype.newbyteorder("="))
    if values.ndim == 1:
        columns: Any = [values]
    elif values.strides[0] <= values.itemsize:
        columns = [values[:, position] for position in wanted.values()]
    else:
        positions = list(wanted.values())
        chosen = slice(None) if positions == list(range(values.shape[1])) else positions
        columns = np.empty((len(positions), len(values)), values.dtype)
        for start in range(0, len(values), 512):  # a slab at a time stays in cache
            columns[:, start : start + 512] = values[start : start + 512, chosen].T
    for name, column in zip(wanted, columns):
        yield name, pa.array(column, from_pandas=column.dtype.kind != "f")
