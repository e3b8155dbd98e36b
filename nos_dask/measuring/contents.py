"""Checksums of a table's values, by which a plan knows its table wherever it is kept."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
import pyarrow as pa

from nos_dask.data.types import family, numbers
from nos_dask.data.usable import Usable
from nos_dask.errors import DataError, listed
from nos_dask.spec import NO_OUTCOME
from nos_dask.stats.randomness import scramble


@dataclass(frozen=True)
class Contents:
    """Of the usable rows. Each value counts together with its row's number."""

    rows: int
    checksums: dict[str, int]

    @classmethod
    def of(cls, usable: Usable) -> Self:
        table, places = usable.batch.table, scramble(usable.rows.astype(np.uint64)) | np.uint64(1)
        names = (name for name in table.column_names if name != NO_OUTCOME)
        sums = {name: int(_hashes(table[name])[usable.keep] @ places) for name in names}
        return cls(len(places), sums)

    def __add__(self, other: Self) -> Self:
        sums = {name: (own + other.checksums[name]) % 2**64 for name, own in self.checksums.items()}
        return type(self)(self.rows + other.rows, sums)

    def refuse_change(self, now: "Contents", label: str) -> None:
        then = self.checksums
        if other := then.keys() ^ now.checksums.keys():
            change = f"the columns in use differ by {listed(sorted(other))}"
        elif self.rows != now.rows:
            change = f"it has {now.rows:,} usable rows, and had {self.rows:,}"
        elif edited := [name for name, own in then.items() if own != now.checksums[name]]:
            change = f"{listed(edited)} holds other values"
            change = "its rows are others, or in another order" if edited == list(then) else change
        else:
            return
        raise DataError(
            f"{label} has changed since the plan was made: {change}; "
            "give the table as it was in `data`"
        )


def _hashes(column: pa.ChunkedArray) -> np.ndarray:
    if family(column.type) == "text":
        return pd.util.hash_array(column.to_numpy())
    # Whole numbers become floats in a batch with a gap, so all numbers are hashed as floats.
    values = numbers(column).astype(float) + 0.0
    return scramble(np.where(np.isnan(values), np.nan, values).view(np.uint64))
