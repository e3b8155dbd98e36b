"""Bringing stored values to the plain types of `types.py`."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from nos_dask.data.types import INTERVAL, PERIOD, extension

_TEXT = pa.large_string()


def conform(table: pa.Table, schema: pa.Schema) -> pa.Table:
    """`table` with the columns and types of `schema`."""
    if table.schema.equals(schema):
        return table
    columns = [table[field.name] for field in schema]
    for i, (column, field) in enumerate(zip(columns, schema)):
        if column.type != field.type:
            columns[i] = pa.chunked_array([cast(c, field.type) for c in column.chunks], field.type)
    return pa.Table.from_arrays(columns, schema=schema)


def cast(values: pa.Array, kind: pa.DataType) -> pa.Array:
    stored = values.type
    if types.is_dictionary(stored):
        return cast(values.dictionary, kind).take(values.indices)
    if extension(stored) == PERIOD:
        return cast(pa.array(stored.to_pandas_dtype().__from_arrow__(values).start_time), kind)
    if extension(stored) == INTERVAL:
        codes, distinct = stored.to_pandas_dtype().__from_arrow__(values).factorize()
        return labelled(codes, list(map(str, distinct)))
    if extension(stored):
        return cast(values.storage, kind)
    if stored == pa.binary(16):
        return _uuid_text(values)
    if types.is_decimal(stored) and stored.scale > 0 and types.is_floating(kind):
        return _nearest_float(values).cast(kind)
    if "binary" in str(stored) and kind == _TEXT:
        return _bytes_as_text(values)
    options = pc.CastOptions(kind, allow_float_truncate=True, allow_time_truncate=True)
    return pc.cast(values, options=options)


def labelled(codes: np.ndarray, labels: list) -> pa.Array:
    """Category codes as their labels. A negative code is a missing value, as in pandas."""
    present = codes >= 0
    positions = pa.array(np.where(present, codes, 0).astype(np.int64), mask=~present)
    return pa.array(labels).cast(_TEXT).take(positions)


def _nearest_float(decimals: pa.Array) -> pa.Array:
    """Arrow's own cast can be one bit off, and then `price == 0.35` would miss its rows."""
    if decimals.type.scale > 9:
        return decimals.cast(_TEXT).cast(pa.float64())
    unit = 10.0**decimals.type.scale
    return pc.divide(pc.round(pc.multiply(decimals.cast(pa.float64()), unit)), unit)


def _uuid_text(values: pa.Array) -> pa.Array:
    stored = values.buffers()[1].slice(16 * values.offset, 16 * len(values))
    digits = np.frombuffer(stored.hex().lower(), np.uint8).reshape(-1, 32)
    dashed = np.ascontiguousarray(np.insert(digits, [8, 12, 16, 20], ord("-"), axis=1))
    absent = values.is_null().to_numpy(zero_copy_only=False)
    return pa.array(dashed.view("S36").ravel(), mask=absent).cast(_TEXT)


def _bytes_as_text(values: pa.Array) -> pa.Array:
    try:
        return values.cast(_TEXT)
    except pa.ArrowInvalid:  # hashes and the like, which need only stay distinct
        coded = values.cast(pa.large_binary()).dictionary_encode()
        labels = [raw.decode(errors="backslashreplace") for raw in coded.dictionary.to_pylist()]
        return pa.array(labels, _TEXT).take(coded.indices)
