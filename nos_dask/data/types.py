"""The few plain Arrow types that every source is brought to, and their values in NumPy."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

# Keys of a field's metadata.
CATEGORY = b"category"  # its writer declared it a category
LEVELS = b"levels"  # the declared order of its levels, as JSON
FAULT = b"fault"  # why the column cannot be used
AS_TEXT = b"as text"  # why a column that is mostly numbers was read as text
LONG_DECIMAL = b"long decimal"  # the scale of a decimal with more digits than a float holds

PERIOD, INTERVAL = "pandas.period", "pandas.interval"
# pandas registers these two types on first use. Until then Arrow reads a period as a bare count.
pa.array(pd.PeriodIndex([], freq="D").array)


def extension(kind: pa.DataType) -> str | None:
    return kind.extension_name if isinstance(kind, pa.BaseExtensionType) else None


def plain_field(field: pa.Field) -> pa.Field:
    kind = field.type
    notes = {k: v for k, v in (field.metadata or {}).items() if not k.startswith(b"ARROW:")}
    if types.is_dictionary(kind):
        kind, notes[CATEGORY] = kind.value_type, b""
    if extension(kind) == PERIOD:
        kind = pa.timestamp("us")
    elif extension(kind) == INTERVAL:
        kind, notes[CATEGORY] = pa.large_string(), b""
    elif extension(kind):
        kind = kind.storage_type
    if types.is_decimal(kind) and kind.precision > 15:
        notes[LONG_DECIMAL] = str(kind.scale).encode()
    if kind == pa.binary(16):  # a UUID
        kind, notes[CATEGORY] = pa.large_string(), b""
    elif types.is_decimal(kind) or types.is_null(kind):
        kind = pa.float64()
    elif types.is_float16(kind):
        kind = pa.float32()
    elif types.is_date(kind):
        kind = pa.timestamp("us")
    elif types.is_timestamp(kind) and kind.unit in ("s", "ms"):
        kind = pa.timestamp("us", kind.tz)
    elif str(kind).removeprefix("large_").removesuffix("_view") in ("string", "binary"):
        kind = pa.large_string()
    elif family(kind) is None:
        notes[FAULT] = f"has type {kind}, which cannot enter a model".encode()
    return pa.field(field.name, kind, metadata=notes)


def family(kind: pa.DataType) -> str | None:
    if types.is_integer(kind) or types.is_floating(kind):
        return "number"
    if types.is_temporal(kind) and not types.is_interval(kind):
        return "time"
    return "boolean" if types.is_boolean(kind) else "text" if types.is_large_string(kind) else None


def note(field: pa.Field, key: bytes) -> str | None:
    value = (field.metadata or {}).get(key)
    return None if value is None else value.decode()


def with_note(field: pa.Field, key: bytes, text: str = "") -> pa.Field:
    return field.with_metadata({**(field.metadata or {}), key: text.encode()})


def numbers(column: pa.ChunkedArray) -> np.ndarray:
    """Values as NumPy numbers, with NaN for nulls. Times count their own unit."""
    kind = column.type
    if types.is_temporal(kind):
        column = column.cast(pa.int64() if kind.bit_width == 64 else pa.int32())
    elif types.is_boolean(kind):
        column = column.cast(pa.int8())
    return (column.chunk(0) if column.num_chunks == 1 else column).to_numpy(zero_copy_only=False)


def nan_as_null(column: pa.ChunkedArray) -> pa.ChunkedArray:
    return pc.if_else(pc.is_nan(column), None, column) if types.is_floating(column.type) else column


def missing(column: pa.ChunkedArray) -> np.ndarray | None:
    """Which values are null or NaN; None if none are."""
    if types.is_floating(column.type):
        absent = np.isnan(numbers(column))
        return absent if absent.any() else None
    return column.is_null().to_numpy() if column.null_count else None
