"""One test of a filter, on rows or on a file's statistics.

Values are given the column's own type. Arrow would otherwise cast the column, which fails for
large integers and keeps it from using the statistics.
"""

import math
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from nos_dask.data.types import family, nan_as_null

# Among whole numbers, > 2.5 is > 2, and >= 2.5 is >= 3.
_TO_WHOLE = {
    "greater": math.floor,
    "less_equal": math.floor,
    "less": math.ceil,
    "greater_equal": math.ceil,
}
_FLOATS = (pa.float32(), pa.float64())
_ORDERED_AS_READ = (pa.bool_(), pa.string(), pa.large_string(), pa.date32(), *_FLOATS)


def passes(test: tuple, table: pa.Table) -> pa.ChunkedArray:
    """True, false or null for each row."""
    name, (_, own), *others = test
    column = nan_as_null(table[own])
    if name == "is_null":
        return column.is_null()
    role, operand = others[0]
    if name == "is_in":
        found = pc.is_in(column, _value_set(operand, column.type))
        return pc.if_else(column.is_null(), None, found)
    if role == "column":
        other = nan_as_null(table[operand])
    elif (other := _bound(name, operand, column.type)) is None:
        other = pa.scalar(float(operand) if family(column.type) == "number" else operand)
    if column.type != other.type and family(column.type) == family(other.type) == "number":
        whole = types.is_integer(column.type) and types.is_integer(other.type)
        common = pa.decimal128(20) if whole else pa.float64()
        column, other = column.cast(common, safe=False), other.cast(common, safe=False)
    return getattr(pc, name)(column, other)


def on_statistics(test: tuple, kind: pa.DataType | None) -> pc.Expression | None:
    """The test for a column that a file stores in this type; None if statistics cannot judge it.

    They do not count NaN as missing, and a decimal is compared only once it is a float.
    """
    name, (_, own), *others = test
    if kind is None or name == "is_null" or others[0][0] == "column":
        return None
    if not (kind in _ORDERED_AS_READ or types.is_integer(kind) or types.is_timestamp(kind)):
        return None
    if name == "is_in":
        return pc.field(own).isin(_value_set(others[0][1], kind))
    bound = _bound(name, others[0][1], kind)
    return None if bound is None else getattr(pc, name)(pc.field(own), bound)


def _bound(comparison: str, value: Any, kind: pa.DataType) -> pa.Scalar | None:
    if types.is_integer(kind) and isinstance(value, float) and math.isfinite(value):
        value = _TO_WHOLE.get(comparison, float)(value)
    return _exactly(value, kind)


def _value_set(values: list[Any], kind: pa.DataType) -> pa.Array:
    if kind in _FLOATS and 0 in values:
        values = [*values, 0.0, -0.0]  # Arrow's sets tell the two zeros apart
    held = (_exactly(value, kind) for value in values)
    return pa.array([value for value in held if value is not None], kind)


def _exactly(value: Any, kind: pa.DataType) -> pa.Scalar | None:
    """`value` in the type `kind`; None if that cannot hold it."""
    try:
        if isinstance(value, pd.Timestamp):
            moment = pa.array(pd.Series([value if value.tz is None else value.tz_convert(None)]))
            held = moment.cast(kind)
            return held[0] if held.cast(moment.type).equals(moment) else None
        plain = int(value) if types.is_integer(kind) else float(value) if kind in _FLOATS else value
        scalar = pa.scalar(plain, kind)
    except (ValueError, TypeError, OverflowError):
        return None
    return scalar if scalar.as_py() == value else None
