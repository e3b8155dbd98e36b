"""The first read's count of usable rows, overall and by group."""

from collections import Counter
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nos_dask import limits
from nos_dask.data import arms
from nos_dask.data.roles import Roles
from nos_dask.data.types import nan_as_null
from nos_dask.data.usable import Usable, refuse_infinite
from nos_dask.errors import DataError, IdentificationError, listed
from nos_dask.stats.reducer import Reducer


@dataclass(frozen=True)
class Census:
    usable: int
    dropped: Counter[str]
    groups: pa.Table | None  # each group's value and rows, and its treatments' extremes
    levels: arms.Counts
    roles: Roles  # in the end, with an indicator for each of a treatment's levels

    @property
    def labels(self) -> pa.Array | None:
        return None if self.groups is None else self.groups["group"].combine_chunks()


class TakeCensus(Reducer):
    """It also refuses what only a look at every row can show."""

    def __init__(self, roles: Roles) -> None:
        self.roles = roles

    def chunk(self, usable: Usable) -> Census:
        roles, table, groups = self.roles, usable.batch.table, None
        refuse_infinite(usable.batch, usable.keep, roles.columns())
        if roles.by:
            columns = {"group": nan_as_null(table[roles.by]), "rows": np.ones(len(table), np.int64)}
            for j, name in enumerate(roles.d):
                columns |= {f"min {j}": table[name], f"max {j}": table[name]}
            groups = _by_group(pa.table(columns).take(usable.keep))
        group = nan_as_null(table[roles.by]) if roles.by else None
        levels = arms.count_levels(roles, table, usable.keep, group)
        return Census(len(usable.keep), usable.dropped, groups, levels, roles)

    def combine(self, left: Census, right: Census) -> Census:
        groups = _by_group(pa.concat_tables([left.groups, right.groups])) if self.roles.by else None
        levels = arms.merged(self.roles, left.levels, right.levels)
        dropped = left.dropped + right.dropped
        return Census(left.usable + right.usable, dropped, groups, levels, self.roles)

    def finalize(self, census: Census) -> Census:
        roles = self.roles
        if not census.usable:
            gaps = f"; rows lack {listed(census.dropped)}" if census.dropped else ""
            passing = f" that passes the filter {roles.where!r}" if roles.where else ""
            raise DataError(f"the data hold no usable row{passing}{gaps}")
        for j, name in enumerate(roles.d if roles.by else ()):
            groups: pa.Table = census.groups
            if len(flat := groups.filter(pc.equal(groups[f"min {j}"], groups[f"max {j}"]))):
                raise IdentificationError(
                    f"treatment {name!r} is constant where {roles.by!r} is "
                    f"{listed(flat['group'].to_pylist())}: leave such groups out with `where`"
                )
        return replace(census, roles=arms.with_arms(roles, census.levels))


def _by_group(table: pa.Table) -> pa.Table:
    names = table.column_names[1:]
    how = [(name, "sum" if name == "rows" else name[:3]) for name in names]
    merged = table.group_by("group", use_threads=False).aggregate(how)
    limits.require_at_most(len(merged), limits.GROUPS, "or more groups in `by`")
    merged = merged.select(["group", *(f"{name}_{function}" for name, function in how)])
    return merged.rename_columns(table.column_names).sort_by("group")
