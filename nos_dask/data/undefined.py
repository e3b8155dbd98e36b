"""Rows on which an expression has no value. They are an error, which counts them over the table."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from nos_dask.data.source import Batch
from nos_dask.errors import DataError


@dataclass(frozen=True)
class Tally:
    """By expression, how many such rows there are, and where the first one is."""

    counts: Counter[str] = field(default_factory=Counter)
    first: dict[str, str] = field(default_factory=dict)

    @staticmethod
    def of(batches: Iterator[Any]) -> "Tally":
        """`batches` must be able to go on after an error, as `map` can and a generator cannot."""
        tally = Tally()
        while True:
            try:
                next(batches)
            except UndefinedRows as failure:
                tally += failure.tally
            except StopIteration:
                return tally

    def __add__(self, later: "Tally") -> "Tally":
        return Tally(self.counts + later.counts, later.first | self.first)

    def error(self) -> DataError:
        faults = (
            f"{name!r} is undefined in {count:,} row{'s' * (count > 1)}, "
            f"first in {self.first[name]}"
            for name, count in sorted(self.counts.items())
        )
        return DataError(
            f"{'; '.join(faults)}: leave such rows out with `where`, or change the expression"
        )


class UndefinedRows(DataError):
    """Those of one batch."""

    tally: Tally


def refuse_undefined(batch: Batch, keep: np.ndarray, undefined: dict[str, np.ndarray]) -> None:
    """Only the rows at `keep` count, since the others would not be used anyway."""
    found = {name: rows for name, mask in undefined.items() if len(rows := keep[mask[keep]])}
    if found:
        first = {name: batch.origin(batch.rows[rows[0]]) for name, rows in found.items()}
        failure = UndefinedRows("; ".join(f"{n!r} is undefined in {at}" for n, at in first.items()))
        failure.tally = Tally(Counter({name: len(rows) for name, rows in found.items()}), first)
        raise failure
