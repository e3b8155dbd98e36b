"""Frequency weights. Rows are repeated into a private copy, which is then the table.

As mere weights, the copies of a row would share a fold and a place in the pilot.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pyarrow as pa

from nos_dask import limits
from nos_dask.data.source import Batch, Layout, batch_rows, batches
from nos_dask.data.storage import Location
from nos_dask.data.types import family, numbers
from nos_dask.errors import DataError


def _counts(batch: Batch, name: str) -> np.ndarray:
    counts = numbers(batch.table[name]).astype(float)
    is_count = np.isfinite(counts) & (counts >= 0) & (counts == np.rint(counts))
    for position in np.flatnonzero(~is_count)[:1]:
        raise DataError(
            f"frequency {name!r} must hold whole numbers from 0 up, but has {counts[position]:g} "
            f"in {batch.origin(batch.rows[position])}; for other weights, use `weights`"
        )
    return counts


def check_frequency(layout: Layout, location: Location | None, name: str) -> None:
    """Before anything is written."""
    column = layout.schema.field(name)
    if family(column.type) != "number":
        raise DataError(f"frequency {name!r} must be numeric")
    alone = replace(layout, schema=pa.schema([column]))
    total = int(sum(_counts(batch, name).sum() for batch in batches(alone, location)))
    limits.require_at_most(total, limits.REPEATED_ROWS, f"rows that {name!r} stands for")


def repeated(layout: Layout, location: Location | None, name: str) -> Iterator[pa.Table]:
    """In the table's order, and in pieces of bounded size."""
    step = batch_rows(len(layout.schema))
    for batch in batches(layout, location):
        ends = _counts(batch, name).astype(np.int64).cumsum()
        for start in range(0, int(ends[-1]), step):
            copies = np.arange(start, min(start + step, ends[-1]))
            yield batch.table.take(np.searchsorted(ends, copies, "right"))
