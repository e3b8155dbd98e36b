"""Opening data of any kind: its listing and fingerprint first, then its layout and roles."""

import os
import secrets
import weakref
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import pyarrow as pa

from nos_dask import registry
from nos_dask.data.formats import formats_read
from nos_dask.data.frequency import check_frequency, repeated
from nos_dask.data.identifiers import keep_ids_apart
from nos_dask.data.levels import Levels
from nos_dask.data.listing import list_table, reader_of, split_pattern
from nos_dask.data.roles import Roles, assign_roles, check_types
from nos_dask.data.source import Layout
from nos_dask.data.sources.base import Listing
from nos_dask.data.sources.common.columnar import ColumnarTable, lacks
from nos_dask.data.sources.common.copied import CopiedTable
from nos_dask.data.sources.memory.table import LazyTable, MemoryTable, content_digest
from nos_dask.data.sources.parquet import ParquetTable
from nos_dask.data.spool import discard, draft_copy, keep_copy
from nos_dask.data.stamps import Files
from nos_dask.data.storage import Location, digest
from nos_dask.errors import DataError, OptionError
from nos_dask.spec import Analysis


@dataclass(frozen=True)
class Opened:
    """The result of loading. It holds no location, and so no credentials."""

    layout: Layout
    roles: Roles | None
    levels: Levels
    spool: str | None = None  # the Parquet copy of CSV or Stata files, which the passes read
    spool_files: Files | None = None
    given: Layout | None = None  # before `frequency` repeated its rows
    # Stands in for an omitted seed. A cache keeps it, so that an interrupted run can resume.
    spare_seed: int = field(default_factory=lambda: secrets.randbits(31))

    @property
    def is_intact(self) -> bool:
        if self.spool is None:
            return True
        return os.path.isdir(self.spool) and Location(self.spool).files() == self.spool_files


@dataclass(repr=False)
class Dataset:
    """Data that have been found, but not read."""

    data: Any
    format: str | None = None
    pattern: str = ""
    listing: Listing = field(default_factory=lambda: Listing({}))
    spool_folder: str | None = None  # a temporary one unless set
    name: str | None = None  # in the catalog

    @classmethod
    def find(cls, data: Any, options: Any = None, format: str | None = None) -> "Dataset":
        if not isinstance(data, str | os.PathLike):
            return cls(data)
        if format not in (None, *registry.SOURCES):
            known = ", ".join(registry.SOURCES)
            raise OptionError(f"format must be one of {known}, not {format!r}")
        url, pattern = split_pattern(os.fspath(data))
        location = Location(url, options)
        kind, listing = list_table(location, pattern, format)
        found = cls(location, kind, pattern, listing)
        if not listing.files:
            hint = "; * stays in its folder, and **/ enters those below" * bool(pattern)
            raise DataError(f"{found} does not exist or holds no {formats_read()} data{hint}")
        return found

    @property
    def location(self) -> Location | None:
        return self.data if isinstance(self.data, Location) else None

    @property
    def files(self) -> Files:
        return self.listing.files

    @property
    def needs_copy(self) -> bool:
        """Whether opening parses every row."""
        return self.format is not None and issubclass(reader_of(self.format), CopiedTable)

    def __repr__(self) -> str:
        return self.location.label(self.pattern) if self.location else "a table in memory"

    def fingerprint(self, layout: Layout | None = None) -> str:
        """Of every file's name, size and version; in memory, of the values themselves."""
        if self.location is None:
            assert layout is not None
            return content_digest(layout)
        of_files, version = digest(self.format, list(self.files.items())), self.listing.version
        return of_files if version is None else f"v{version}:{of_files}"

    def refuse_change(self) -> None:
        if self.location and list_table(self.data, self.pattern, self.format)[1] != self.listing:
            raise DataError(f"{self} changed while it was being read: run again once it is at rest")

    def location_to_read(self, opened: Opened) -> Location | None:
        return Location(opened.spool) if opened.spool else self.location

    def roles(self, spec: Analysis) -> Roles:
        return _assign_roles(spec, self._table())

    def open(self, spec: Analysis | None, labels: Collection[str] = ()) -> Opened:
        """Check the roles and find the blocks.

        Without a `spec`, every column is taken, and `labels` are those that only name things.
        """
        table = self._table()
        roles = _assign_roles(spec, table) if spec else None
        names = roles.stored() if roles else table.schema().names
        labels = roles.identifying if roles else labels
        if self.needs_copy:
            lay_out = partial(self._lay_out, names=names, roles=roles, labels=labels)
            opened = self._open_copy(partial(table.tables, names, roles, labels), lay_out)
        else:
            if isinstance(table, LazyTable):
                table = table.collect(names)
            opened = self._lay_out(table, names, roles, labels)
            _refuse_later_columns(spec, table)
        return self._repeated(opened, roles.frequency) if roles and roles.frequency else opened

    def _repeated(self, opened: Opened, name: str) -> Opened:
        given, location = opened.layout, self.location_to_read(opened)
        row_filter = opened.roles.filter if opened.roles else None
        check_frequency(given, location, name)
        return self._open_copy(
            partial(repeated, given, location, name),
            lambda copy: replace(opened, layout=copy.layout(given.schema, row_filter), given=given),
        )

    def _lay_out(
        self, table: Any, names: list[str], roles: Roles | None, labels: Collection[str]
    ) -> Opened:
        schema = pa.schema(map(table.schema().field, names))
        schema = keep_ids_apart(table, getattr(table, "location", None), schema, labels)
        stored = set(names)
        # Clusters may have millions of levels, whose order says nothing.
        targets = list(dict.fromkeys([*roles.outcomes, *roles.targets])) if roles else names
        ordered = [n for n in (*targets, *roles.x) if n in stored] if roles else names
        levels = table.levels(ordered, targets)
        if roles:
            roles = check_types(roles, schema, levels)
        # Repeated rows are numbered by counting, so no block may be skipped before that.
        layout = table.layout(schema, roles.filter if roles and not roles.frequency else None)
        if not layout.rows:
            raise DataError(f"{self} has no rows")
        return Opened(layout, roles, levels)

    def _open_copy(
        self, tables: Callable[[], Iterator[pa.Table]], lay_out: Callable[[ParquetTable], Opened]
    ) -> Opened:
        parent, version = (self.spool_folder, self.fingerprint()) if self.location else (None, "")
        with draft_copy(tables, parent, str(self), version) as folder:
            if not (parts := Location(folder).files()):
                raise DataError(f"{self} has no rows")
            opened = lay_out(ParquetTable(Location(folder), Listing(parts)))
            if parent:
                self.refuse_change()  # or this copy would displace one of newer data
                folder = keep_copy(folder)
            else:
                weakref.finalize(self, discard, folder)
            return replace(opened, spool=folder, spool_files=Location(folder).files())

    def _table(self) -> Any:
        if self.location is None:
            lazy = hasattr(type(self.data), "collect_async")
            return LazyTable(self.data) if lazy else MemoryTable(self.data)
        assert self.format is not None
        return reader_of(self.format)(self.location, self.listing)


def _assign_roles(spec: Analysis, table: Any) -> Roles:
    try:
        return assign_roles(spec, table.schema())
    except OptionError:
        if isinstance(table, ColumnarTable):  # a later file may have the unknown column
            table.layout(pa.schema([]), None)
            _refuse_later_columns(spec, table)
        raise


def _refuse_later_columns(spec: Analysis | None, table: Any) -> None:
    """The first file gives the columns, so one that it lacks would silently miss its role."""
    if isinstance(table, ColumnarTable) and table.later_columns:
        schema = pa.schema([*table.schema(), *((n, pa.null()) for n in table.later_columns)])
        in_use = assign_roles(spec, schema).stored() if spec else schema.names
        for name in (name for name in in_use if name in table.later_columns):
            raise lacks(table.location.label(table.first[0]), name)
