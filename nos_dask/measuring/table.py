"""A table without its outcome. A stand-in takes that role, so the ordinary stages apply.

The stand-in is the proxy, whose nuisance is then learned from every row, or else nothing. Noise is
added for the learners alone: a proxy may be an exact function of the controls, and an outcome not.
"""

from collections import Counter
from dataclasses import replace
from functools import partial

import dask.array as da
import numpy as np
import pyarrow as pa

from nos_dask.data.dataset import Dataset
from nos_dask.data.source import Batch
from nos_dask.data.streams import map_batches, reduce_batches
from nos_dask.data.types import AS_TEXT, family, missing, note, numbers
from nos_dask.data.usable import Usable, refuse_infinite
from nos_dask.errors import DataError
from nos_dask.measuring.options import Unlabelled
from nos_dask.pipeline.engine import Engine
from nos_dask.pipeline.runner import stage
from nos_dask.pipeline.stages.load import Table, load
from nos_dask.spec import NO_OUTCOME
from nos_dask.stats.randomness import uniform
from nos_dask.stats.reducer import Reducer


class UnlabelledTable(Table):
    def __init__(self, table: Table, analysis: Unlabelled, jitter: float) -> None:
        super().__init__(table.dataset, table.opened)
        self.id, self.proxy, self.jitter = analysis.id, analysis.proxy, jitter

    def usable_rows(self, controls: tuple[str, ...] | None = None) -> da.Array:
        if controls is not None and self.proxy:
            controls = (*controls, self.proxy)
        step = partial(with_stand_in, self.proxy, self.jitter)
        return map_batches(super().usable_rows(controls), step, "stand-in")


def with_stand_in(proxy: str | None, jitter: float, usable: Usable) -> Usable:
    table, rows = usable.batch.table, usable.batch.rows
    values = numbers(table[proxy]).astype(float) if proxy else np.zeros(len(table))
    if jitter:
        values += jitter * (uniform(0, "stand-in", rows) - 0.5)
    if NO_OUTCOME in table.column_names:
        table = table.drop_columns(NO_OUTCOME)
    table = table.append_column(NO_OUTCOME, pa.array(values))
    return replace(usable, batch=replace(usable.batch, table=table))


def refuse_gaps(usable: Usable, name: str, role: str) -> None:
    """Dropping such rows would silently change whose effect is estimated."""
    if (absent := missing(usable.batch.table[name])) is not None:
        for row in usable.rows[absent[usable.keep]][:1]:
            raise DataError(
                f"{role} {name!r} is missing in {usable.batch.origin(row)}: every row needs one, "
                "so fill it in, or leave such rows out with `where`"
            )


def in_memory(table: pa.Table, rows: np.ndarray) -> Usable:
    """Usable rows that an earlier read kept."""
    return Usable(Batch(table, rows, str), np.arange(len(rows)), Counter())


class _Spread(Reducer):
    """Of the proxy: its rows, mean and sum of squared deviations."""

    def __init__(self, proxy: str) -> None:
        self.proxy = proxy

    def chunk(self, usable: Usable) -> tuple[int, float, float]:
        refuse_gaps(usable, self.proxy, "proxy")
        refuse_infinite(usable.batch, usable.keep, [self.proxy])
        values = numbers(usable.batch.table[self.proxy])[usable.keep].astype(float)
        return (len(values), values.mean(), values.var() * len(values)) if len(values) else (0,) * 3

    def combine(self, left: tuple, right: tuple) -> tuple[int, float, float]:
        count, gap = left[0] + right[0], right[1] - left[1]
        share = right[0] / max(count, 1)
        return count, left[1] + share * gap, left[2] + right[2] + gap**2 * left[0] * share

    def finalize(self, total: tuple) -> float:
        """Rounded to a power of two, so that chunking cannot change it."""
        spread = np.sqrt(total[2] / max(total[0], 1))
        return float(2 ** np.round(np.log2(max(spread, 1e-6 * abs(total[1])) or 1)))


def _identity(dataset: Dataset, analysis: Unlabelled) -> tuple:
    assert load.depends_on is not None
    return load.depends_on(dataset, analysis), analysis.carried


@stage(load.name, prepare=load.prepare, depends_on=_identity, reads=load.reads, quiet=True)
def load_unlabelled(engine: Engine, source: Dataset, analysis: Unlabelled) -> UnlabelledTable:
    """Open a table that has an id, perhaps a proxy, and no outcome."""
    table, proxy = load.work(engine, source, analysis), analysis.proxy
    schema = table.schema
    if (kind := family(schema.field(analysis.id).type)) not in ("number", "text"):
        raise DataError(f"id {analysis.id!r} must hold numbers or text, not {kind} values")
    if not proxy:
        return UnlabelledTable(table, analysis, 1.0)
    if (kind := family(schema.field(proxy).type)) not in ("number", "boolean"):
        cause = note(schema.field(proxy), AS_TEXT) or f"holds {kind} values"
        raise DataError(f"proxy {proxy!r} must be numeric, but {cause}")
    (spread,) = engine.compute([reduce_batches(table.usable_rows((proxy,)), _Spread(proxy))])
    return UnlabelledTable(table, analysis, spread / 2)
