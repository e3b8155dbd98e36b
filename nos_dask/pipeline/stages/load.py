"""Find the data and check their roles. No row is read, except where text must be parsed."""

import uuid
from functools import partial
from typing import Any

import dask.array as da
import numpy as np

from nos_dask.data.dataset import Dataset, Opened
from nos_dask.data.roles import Roles
from nos_dask.data.streams import map_batches, read_columns, to_values
from nos_dask.data.types import family, numbers
from nos_dask.data.usable import Usable
from nos_dask.errors import DataError, OptionError, suggest
from nos_dask.pipeline.engine import Engine
from nos_dask.pipeline.runner import Product, stage
from nos_dask.spec import ROLE_OPTIONS, Analysis


class Source:
    """Where a table is. It may hold credentials, so it is never cached, logged or recorded."""

    def __init__(
        self,
        data: Any,
        storage_options: Any = None,
        format: str | None = None,
        name: str | None = None,
    ) -> None:
        self._place, self.name = (data, storage_options, format), name
        self.spool_folder: str | None = None  # where copies of text files outlast the run

    def find(self) -> Dataset:
        """List the files as they are now."""
        dataset = Dataset.find(*self._place)
        dataset.name, dataset.spool_folder = self.name, self.spool_folder
        return dataset


class Table(Product):
    """The columns that have a role, as lazy Dask arrays with known chunks."""

    def __init__(self, dataset: Dataset, opened: Opened) -> None:
        assert opened.roles is not None
        self.dataset, self.opened, self.layout = dataset, opened, opened.layout
        self.roles: Roles = opened.roles
        self.schema = self.roles.schema(self.layout.schema)  # with the expressions' columns
        self.verified = False  # whether this run has already checked every checksum

    @property
    def is_intact(self) -> bool:
        return self.opened.is_intact

    @property
    def columns(self) -> list[str]:
        return self.schema.names

    def usable_rows(self, controls: tuple[str, ...] | None = None) -> da.Array:
        """Batches of rows. Only these controls are decoded, and `where` reaches the reader."""
        location, names = self.dataset.location_to_read(self.opened), self.roles.stored(controls)
        rows = read_columns(location, self.layout, names, verify=not self.verified)
        return map_batches(rows, partial(Usable.of, self.roles, controls=controls), "usable")

    def __getitem__(self, name: str) -> da.Array:
        """One column, as floats or text. Rows that the analysis cannot use are missing."""
        if name not in self.columns:
            raise OptionError(f"no role has the column {name!r}{suggest(name, self.columns)}")
        is_text = family(self.schema.field(name).type) == "text"

        def values(usable: Usable) -> tuple[np.ndarray, np.ndarray]:
            column = usable.batch.table[name]
            return usable.rows, (column.to_numpy() if is_text else numbers(column))[usable.keep]

        kind = (None, object) if is_text else (np.nan, float)
        return to_values(self.usable_rows((name,)), values, *kind)


def _identity(dataset: Dataset, analysis: Analysis) -> Any:
    listing = dataset.fingerprint() if dataset.location else uuid.uuid4().hex
    return str(dataset), listing, analysis.model_dump(include=ROLE_OPTIONS), analysis.kind


@stage(
    "load",
    prepare=lambda source, analysis: (source.find(), analysis),
    depends_on=_identity,
    reads=lambda dataset, analysis: dataset,
    quiet=True,  # so that a fault in the options is the only line printed
)
def load(engine: Engine, source: Dataset, analysis: Analysis) -> Table:
    """Open Parquet, Zarr or another source as Dask arrays."""
    opened = source.open(analysis)
    if not opened.layout.blocks:
        raise DataError(f"no row passes the filter {analysis.where!r}")
    return Table(source, opened)
