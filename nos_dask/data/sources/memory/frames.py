"""The shapes and types that only pandas has, as plain columns."""

import uuid
from typing import Any

import dask
import numpy as np
import pandas as pd
import pyarrow as pa

from nos_dask.data.types import FAULT, plain_field, with_note


def flattened(frame: Any) -> Any:
    """A pandas or Dask frame whose columns have plain names, and include its named index."""
    names = [_plain_name(name) for name in frame.columns]
    index = getattr(frame, "_meta", frame).index
    levels = {str(n): j for j, n in enumerate(index.names) if n is not None and str(n) not in names}
    frame = frame.copy(deep=False)
    if names != list(frame.columns):
        frame.columns = names
    if dask.is_dask_collection(frame):
        return frame.reset_index().rename(columns=str) if levels else frame
    for position, (name, level) in enumerate(levels.items()):
        frame.insert(position, name, index.get_level_values(level))
    frame.index = pd.RangeIndex(len(frame))  # slices of a float index may go by label
    return frame


def _plain_name(name: Any) -> str:
    """The levels of a MultiIndex are joined: ('sales', 'mean') is sales_mean."""
    parts = name if isinstance(name, tuple) else (name,)
    return "_".join(filter(None, map(str, parts)))


def to_arrow(series: pd.Series) -> Any:
    if isinstance(series.dtype, pd.SparseDtype):
        series = series.sparse.to_dense()
    if isinstance(series.dtype, np.dtype) and series.dtype.kind == "f":
        # NaN already means missing, so floats can be shared without a copy or a null mask.
        return pa.array(series.to_numpy())
    if series.dtype == object and isinstance(_first_value(series), uuid.UUID):
        series = series.map(str, na_action="ignore")
    try:
        return pa.array(series)
    except OverflowError:  # Python's integers have no largest value
        return pa.array(series, pa.decimal256(76))


def _first_value(series: pd.Series) -> Any:
    return next((value for value in series if pd.isna(value) is not True), None)


def series_field(name: str, series: pd.Series) -> pa.Field:
    try:
        example = series if series.dtype == object else series.iloc[:1]
        return plain_field(pa.field(name, to_arrow(example).type))
    except (ValueError, TypeError, pa.ArrowException) as failure:
        return with_note(pa.field(name, pa.null()), FAULT, f"mixes types: {failure}")


def declared_levels(column: Any) -> list[str] | None:
    kind = getattr(column, "dtype", None)
    if not isinstance(kind, pd.CategoricalDtype):
        return None
    unknown = dask.is_dask_collection(column) and not column.cat.known
    as_text = kind.categories.inferred_type in ("string", "interval")
    return list(map(str, kind.categories)) if as_text and not unknown else None
