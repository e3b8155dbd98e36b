"""The first read: check every row, count the usable ones, and keep a uniform sample of them."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np
import pyarrow as pa

from nos_dask import limits
from nos_dask.data.streams import reduce_batches
from nos_dask.data.usable import Usable
from nos_dask.models import model_named
from nos_dask.pipeline.census import Census, TakeCensus
from nos_dask.pipeline.engine import Engine
from nos_dask.pipeline.plan import PilotRequest
from nos_dask.pipeline.runner import Product, stage
from nos_dask.pipeline.stages.load import Table
from nos_dask.spec import Analysis
from nos_dask.stats.moments import product_index
from nos_dask.stats.partition import pilot_keys
from nos_dask.stats.randomness import smallest
from nos_dask.stats.reducer import Reducer, Together

# A large pilot's fits would take their memory on top of the pages that Arrow keeps from the read.
# A small one's are over at once, and the second read is quicker for finding those pages.
_LARGE_PILOT_BYTES = 16 * 2**20


@dataclass(frozen=True)
class KeptRows:
    """Usable rows with small keys, as they were read."""

    table: pa.Table
    rows: np.ndarray
    keys: np.ndarray
    ceiling: float  # rows with larger keys may have been passed over

    def head(self, count: int, skip: int = 0) -> Self:
        """The rows with the smallest keys, in order of key, which is a random order."""
        order = np.argsort(self.keys)[skip : skip + count]
        return replace(
            self, table=self.table.take(order), rows=self.rows[order], keys=self.keys[order]
        )

    def holds_smallest(self, count: int) -> bool:
        return self.ceiling >= 1 or int(np.sum(self.keys < self.ceiling)) >= count


KeysOf = Callable[[Usable], np.ndarray]


def _by_row(seed: int, usable: Usable) -> np.ndarray:
    return pilot_keys(seed, usable.rows)


class KeepSmallestKeys(Reducer):
    def __init__(self, size: int, keys_of: KeysOf, expected_rows: int | None) -> None:
        """Knowing how many rows to expect, it passes over those whose keys are surely too large."""
        self.size, self.keys_of = size, keys_of
        self.ceiling = (1.1 * self.size + 8 * np.sqrt(self.size)) / (expected_rows or 1)

    def chunk(self, usable: Usable) -> KeptRows:
        table, keys = usable.batch.table, self.keys_of(usable)
        # Where rows are lost, the pilot's keys may reach higher than the row count suggests.
        ceiling = self.ceiling if len(keys) == len(table) else 1.0
        chosen = np.flatnonzero(keys < ceiling)
        chosen = chosen[np.sort(smallest(keys[chosen], self.size))]
        table = table if len(chosen) == len(table) else table.take(usable.keep[chosen])
        return KeptRows(table, usable.rows[chosen], keys[chosen], ceiling)

    def combine(self, left: KeptRows, right: KeptRows) -> KeptRows:
        rows, keys = np.append(left.rows, right.rows), np.append(left.keys, right.keys)
        table = pa.concat_tables([left.table, right.table])
        merged = KeptRows(table, rows, keys, min(left.ceiling, right.ceiling))
        return merged.head(self.size) if len(keys) > 1.5 * self.size else merged


class Pilot(Product):
    """The census, and the rows kept for each analysis."""

    def __init__(self, table: Table, census: Census, kept: dict[PilotRequest, KeptRows]) -> None:
        self.table, self.census, self.kept, self.usable = table, census, kept, census.usable

    def request_of(self, analysis: Analysis) -> PilotRequest:
        return _requests(self.table, analysis)[0]


def _requests(table: Table, *analyses: Analysis) -> list[PilotRequest]:
    known = table.layout.rows, len(table.columns), table.opened.spare_seed
    return sorted({PilotRequest.of(analysis, *known) for analysis in analyses})


@stage("draw pilot", depends_on=_requests, reads=lambda table, *analyses: table.dataset)
def draw_pilot(engine: Engine, table: Table, *analyses: Analysis) -> Pilot:
    """Read the table once, for its census and a pilot for each analysis."""
    requests, rows = _requests(table, *analyses), table.usable_rows()
    for expected_rows in (None if table.roles.where else table.layout.rows, None):
        keepers = {
            own: KeepSmallestKeys(own.size, partial(_by_row, own.seed), expected_rows)
            for own in requests
        }
        reducer = Together({"census": TakeCensus(table.roles), "kept": Together(keepers)})
        (found,) = engine.compute([reduce_batches(rows, reducer)])
        # Only if some blocks are whole and others mostly unusable does this take a second try.
        if all(own.holds_smallest(request.size) for request, own in found["kept"].items()):
            break
    _refuse_too_many_moments(analyses[0], found["census"])
    if sum(own.table.nbytes for own in found["kept"].values()) > _LARGE_PILOT_BYTES:
        pa.default_memory_pool().release_unused()
    table.verified = True
    return Pilot(table, **found)


def _refuse_too_many_moments(analysis: Analysis, census: Census) -> None:
    p, groups = len(census.roles.d), 0 if census.groups is None else len(census.groups)
    index = product_index(p, len(analysis.z) or p, model_named(analysis.kind).w_is_slope)
    entries = (int(index.max()) + 1) ** 2 * (1 + groups) * analysis.repeats
    what = "fourth moments (from so many treatments, instruments, groups and repeats)"
    limits.require_at_most(entries, limits.MOMENT_ENTRIES, what)
