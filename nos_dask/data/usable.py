"""Which rows of a batch enter the analysis. Every pass decides it here, and so decides alike."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pyarrow as pa

from nos_dask.data.roles import Roles
from nos_dask.data.source import Batch
from nos_dask.data.types import missing, numbers
from nos_dask.data.undefined import refuse_undefined
from nos_dask.errors import DataError


@dataclass(frozen=True)
class Usable:
    batch: Batch
    keep: np.ndarray  # positions in the batch
    dropped: Counter[str]  # rows that the filter passed, by the column whose gap dropped them

    @classmethod
    def of(cls, roles: Roles, batch: Batch, controls: tuple[str, ...] | None = None) -> Self:
        """From a batch as it was read. From here on, an expression is a column like any other."""
        if not roles.derived:
            return cls(batch, *_usable_rows(batch, roles))
        names, stored = roles.columns(controls), batch.table
        made = {name: own.compute(stored) for name, own in roles.derived.items() if name in names}
        columns = [made[name].values if name in made else stored[name] for name in names]
        batch = replace(batch, table=pa.table(columns, names))
        usable = cls(batch, *_usable_rows(batch, roles))
        refuse_undefined(batch, usable.keep, {name: own.undefined for name, own in made.items()})
        return usable

    @property
    def rows(self) -> np.ndarray:
        return self.batch.rows[self.keep]


def _usable_rows(batch: Batch, roles: Roles) -> tuple[np.ndarray, Counter[str]]:
    table, dropped = batch.table, Counter[str]()
    wanted = roles.filter.mask(table) if roles.filter else np.ones(len(table), bool)
    keep = wanted.copy()
    for name in roles.required:
        absent = missing(table[name])
        if name == roles.weights:
            weights = numbers(table[name])
            for position in np.flatnonzero((weights < 0) & wanted)[:1]:
                where = batch.origin(batch.rows[position])
                raise DataError(f"weights {name!r} hold a negative value in {where}")
            absent = ~(weights > 0)
        if absent is not None and (count := int(np.count_nonzero(absent & wanted))):
            dropped[name] = count
            keep &= ~absent
    return np.flatnonzero(keep), dropped


def refuse_infinite(batch: Batch, keep: np.ndarray, names: Iterable[str]) -> None:
    for name in names:
        column = batch.table[name]
        if pa.types.is_floating(column.type) and (infinite := np.isinf(numbers(column))).any():
            for position in keep[infinite[keep]][:1]:
                where = batch.origin(batch.rows[position])
                raise DataError(f"column {name!r} holds an infinite value in {where}")
