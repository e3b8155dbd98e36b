"""The read that fetches the plan's rows, and checks that the table is still the plan's."""

from functools import partial

import numpy as np
import pyarrow as pa

from nos_dask.data.streams import reduce_batches
from nos_dask.data.usable import Usable
from nos_dask.measuring.contents import Contents
from nos_dask.measuring.table import UnlabelledTable, in_memory
from nos_dask.pipeline.engine import Engine
from nos_dask.pipeline.runner import Product, stage
from nos_dask.stats.reducer import Sum, Together


class ListedRows(Product):
    """As they were read, in the table's order."""

    def __init__(self, table: pa.Table, rows: np.ndarray) -> None:
        self.table, self.rows = table, rows

    @property
    def usable(self) -> Usable:
        return in_memory(self.table, self.rows)


def _pick(wanted: np.ndarray, usable: Usable) -> list[tuple[np.ndarray, pa.Table]]:
    keep = usable.keep[np.isin(usable.rows, wanted)]
    return [(usable.batch.rows[keep], usable.batch.table.take(keep))] if len(keep) else []


@stage(
    "gather rows",
    depends_on=lambda table, rows, contents: (rows.tolist(), vars(contents)),
    reads=lambda table, *_: table.dataset,
)
def gather_rows(
    engine: Engine, table: UnlabelledTable, rows: np.ndarray, contents: Contents
) -> ListedRows:
    """Read the table for the rows that the plan lists."""
    reducer = Together({"rows": Sum(partial(_pick, rows)), "contents": Sum(Contents.of)})
    (found,) = engine.compute([reduce_batches(table.usable_rows(), reducer)])
    contents.refuse_change(found["contents"], str(table.dataset))
    numbers, parts = zip(*sorted(found["rows"], key=lambda part: part[0][0]))
    return ListedRows(pa.concat_tables(parts).combine_chunks(), np.concatenate(numbers))
