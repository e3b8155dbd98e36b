"""The first read: check every row, count the usable ones, and keep a uniform sample of them."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nos_dask import limits
from nos_dask.data.roles import Roles
from nos_dask.data.source import Batch, Layout
from nos_dask.data.storage import Location
from nos_dask.data.types import nan_as_null
from nos_dask.data.usable import refuse_infinite, usable_rows
from nos_dask.errors import DataError, IdentificationError, listed
from nos_dask.pipeline.engine import Each, Engine, Reader
from nos_dask.stats.randomness import smallest, uniform

# A large pilot's fits would take their memory on top of the pages that Arrow keeps from the read.
# A small one's are over at once, and the second read is quicker for finding those pages.
_LARGE_PILOT_BYTES = 16 * 2**20


def pilot_keys(seed: int, rows: np.ndarray) -> np.ndarray:
    """A pilot of any size is the usable rows with the smallest keys."""
    return uniform(seed, "pilot", rows)


@dataclass(frozen=True)
class Census:
    usable: int
    dropped: Counter[str]
    groups: pa.Table | None  # each group's value and rows, and its treatments' extremes

    @classmethod
    def of(cls, batch: Batch, keep: np.ndarray, dropped: Counter[str], roles: Roles) -> Self:
        if not roles.by:
            return cls(len(keep), dropped, None)
        table = batch.table
        columns = {"group": nan_as_null(table[roles.by]), "rows": np.ones(len(table), np.int64)}
        columns |= {f"{end} {j}": table[d] for j, d in enumerate(roles.d) for end in ("min", "max")}
        return cls(len(keep), dropped, _by_group(pa.table(columns).take(keep)))

    def __add__(self, other: Self) -> Self:
        groups = None
        if self.groups is not None:
            groups = _by_group(pa.concat_tables([self.groups, other.groups]))
        return type(self)(self.usable + other.usable, self.dropped + other.dropped, groups)


def _by_group(table: pa.Table) -> pa.Table:
    names = table.column_names[1:]
    how = [(name, "sum" if name == "rows" else name[:3]) for name in names]
    merged = table.group_by("group", use_threads=False).aggregate(how)
    limits.require_at_most(len(merged), limits.GROUPS, "or more groups in `by`")
    merged = merged.select(["group", *(f"{name}_{function}" for name, function in how)])
    return merged.rename_columns(table.column_names).sort_by("group")


@dataclass(frozen=True)
class Pilot:
    """The `size` usable rows with the smallest keys, as they were read."""

    size: int
    table: pa.Table
    rows: np.ndarray
    keys: np.ndarray
    ceiling: float  # rows with larger keys may have been passed over

    def __add__(self, other: Self) -> Self:
        rows, keys = np.append(self.rows, other.rows), np.append(self.keys, other.keys)
        table, ceiling = (
            pa.concat_tables([self.table, other.table]),
            min(self.ceiling, other.ceiling),
        )
        merged = type(self)(self.size, table, rows, keys, ceiling)
        return merged.head(self.size) if len(keys) > 1.5 * self.size else merged

    def head(self, count: int, skip: int = 0) -> Self:
        """The rows with the smallest keys, in order of key, which is a random order."""
        order = np.argsort(self.keys)[skip : skip + count]
        return replace(
            self, table=self.table.take(order), rows=self.rows[order], keys=self.keys[order]
        )

    def __len__(self) -> int:
        return min(self.size, len(self.keys))

    @property
    def is_whole(self) -> bool:
        return self.ceiling >= 1 or int(np.sum(self.keys < self.ceiling)) >= self.size


def _gather(roles: Roles, requests: Sequence[tuple[int, int]], total: int, batch: Batch) -> Each:
    keep, dropped = usable_rows(batch, roles)
    refuse_infinite(batch, keep, roles.columns())
    parts: list = [Census.of(batch, keep, dropped, roles)]
    for seed, size in requests:
        keys = pilot_keys(seed, batch.rows[keep])
        # Where rows are lost, the pilot's keys may reach higher than the row count suggests.
        complete = len(keep) == len(batch.rows) and not roles.filter
        ceiling = (1.1 * size + 8 * np.sqrt(size)) / total if complete else 1.0
        chosen = np.flatnonzero(keys < ceiling)
        chosen = chosen[np.sort(smallest(keys[chosen], size))]
        table = batch.table if len(chosen) == len(batch.rows) else batch.table.take(keep[chosen])
        parts.append(Pilot(size, table, batch.rows[keep[chosen]], keys[chosen], ceiling))
    return Each(parts)


def draw_pilots(
    engine: Engine,
    location: Location | None,
    layout: Layout,
    roles: Roles,
    requests: Sequence[tuple[int, int]],
) -> tuple[Census, list[Pilot]]:
    """One read gives a pilot for each (seed, size)."""
    if not layout.blocks:
        raise DataError(f"no row passes the filter {roles.where!r}")
    for total in (layout.rows, 1):
        reader = Reader(location, layout.schema, partial(_gather, roles, requests, total))
        census, *pilots = engine.sweep(reader, layout.blocks)
        # Only if some blocks are whole and others mostly unusable does this take a second try.
        if all(pilot.is_whole for pilot in pilots):
            break
    if not census.usable:
        gaps = f"; rows lack {listed(census.dropped)}" if census.dropped else ""
        passing = f" that passes the filter {roles.where!r}" if roles.where else ""
        raise DataError(f"the data hold no usable row{passing}{gaps}")
    _refuse_flat_groups(census, roles)
    if sum(pilot.table.nbytes for pilot in pilots) > _LARGE_PILOT_BYTES:
        pa.default_memory_pool().release_unused()
    return census, pilots


def _refuse_flat_groups(census: Census, roles: Roles) -> None:
    for j, name in enumerate(roles.d if census.groups is not None else ()):
        groups: pa.Table = census.groups
        flat = groups.filter(pc.equal(groups[f"min {j}"], groups[f"max {j}"]))
        if len(flat):
            raise IdentificationError(
                f"treatment {name!r} is constant where {roles.by!r} is "
                f"{listed(flat['group'].to_pylist())}: leave such groups out with `where`"
            )
