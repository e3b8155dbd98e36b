"""Opening data of any kind: its listing and fingerprint first, then its layout and roles."""

import os
import re
import secrets
import shutil
import tempfile
import weakref
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Any

import pyarrow as pa
from fsspec.utils import infer_compression

from nos_dask.data.delimited import SUFFIXES, DelimitedTable, Retype
from nos_dask.data.levels import Levels
from nos_dask.data.memory import MemoryTable, content_digest
from nos_dask.data.parquet import ParquetTable
from nos_dask.data.roles import Roles, assign_roles, check_types
from nos_dask.data.source import Layout
from nos_dask.data.storage import Location, digest, writing
from nos_dask.data.writers import write_table
from nos_dask.errors import DataError, OptionError
from nos_dask.spec import Analysis

FORMATS = ("parquet", "zarr", "csv")
_ZARR_ROOTS = {"zarr.json", ".zgroup", ".zarray"}


@dataclass(frozen=True)
class Opened:
    """The result of loading. It holds no location, and so no credentials."""

    layout: Layout
    roles: Roles | None
    levels: Levels
    spool: str | None = None  # the Parquet copy of a CSV file, which the passes read
    spool_files: dict[str, tuple[int, str]] | None = None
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
    files: dict[str, tuple[int, str]] = field(default_factory=dict)
    spool_folder: str | None = None  # a temporary one unless set
    name: str | None = None  # in the catalog

    @classmethod
    def find(cls, data: Any, options: Any = None, format: str | None = None) -> "Dataset":
        if not isinstance(data, str | os.PathLike):
            return cls(data)
        if format not in (None, *FORMATS):
            raise OptionError(f"format must be one of {', '.join(FORMATS)}, not {format!r}")
        url, pattern = os.fspath(data), ""
        if "*" in url and not os.path.exists(url):
            folder, slash, _ = url[: url.index("*")].rpartition("/")
            url, pattern = folder or slash or ".", url[len(folder + slash) :]
        found = cls(Location(url, options), format, pattern)
        found.files = found._list()
        if not found.files:
            raise DataError(f"{found} does not exist or holds no Parquet, Zarr or CSV data")
        return found

    @property
    def location(self) -> Location | None:
        return self.data if isinstance(self.data, Location) else None

    def __repr__(self) -> str:
        return self.location.label(self.pattern) if self.location else "a table in memory"

    def _list(self) -> dict[str, tuple[int, str]]:
        files = self.data.files()
        if self.format == "zarr" or (self.format is None and _ZARR_ROOTS & files.keys()):
            self.format = "zarr"
            return files
        if any(name.startswith(("_delta_log/", "metadata/snap-")) for name in files):
            raise DataError(
                f"{self} is a Delta or Iceberg table, whose old files would be read too"
            )
        files = {
            name: version
            for name, version in files.items()
            if version[0]
            and not re.search(r"(^|/)[._][^=/]*(/|$)", name)
            and (not self.pattern or fnmatchcase(name, self.pattern))
        }
        if "" in files:
            self.format = self.format or _format_of(str(self.data)) or "parquet"
            return files
        kinds = {name: _format_of(name) for name in files}
        self.format = self.format or ("parquet" if "parquet" in kinds.values() else "csv")
        # Hive writes files with no suffix; a lone LICENSE or README beside the data is not one.
        bare = [n for n in files if "." not in n.rpartition("/")[2] and re.search(r"[0-9]", n)]
        if bare and "csv" not in kinds.values():
            self.format, kinds = "parquet", kinds | dict.fromkeys(bare, "parquet")
        return {name: version for name, version in files.items() if kinds[name] == self.format}

    def fingerprint(self, layout: Layout | None = None) -> str:
        """Of every file's name, size and version; in memory, of the values themselves."""
        if self.location is None:
            assert layout is not None
            return content_digest(layout)
        return digest(self.format, list(self.files.items()))

    def refuse_change(self) -> None:
        if self.location and self._list() != self.files:
            raise DataError(f"{self} changed while it was being read: run again once it is at rest")

    def location_to_read(self, opened: Opened) -> Location | None:
        return Location(opened.spool) if opened.spool else self.location

    def roles(self, spec: Analysis) -> Roles:
        return assign_roles(spec, self._table().schema())

    def open(self, spec: Analysis | None) -> Opened:
        """Check the roles and find the blocks. Without a `spec`, every column is taken."""
        table, spool = self._table(), None
        schema = table.schema()
        roles = assign_roles(spec, schema) if spec else None
        names = roles.columns() if roles else schema.names
        if isinstance(table, DelimitedTable):
            spool = self._spool(table, names)
            table = ParquetTable(Location(spool), list(Location(spool).files()))
            schema = table.schema()
        schema = pa.schema(schema.field(name) for name in names)
        levels = table.levels(names, roles.targets if roles else names)
        if roles:
            roles = check_types(roles, schema, levels)
        layout = table.layout(schema, roles.filter if roles else None)
        if not layout.rows:
            raise DataError(f"{self} has no rows")
        return Opened(layout, roles, levels, spool, Location(spool).files() if spool else None)

    def _table(self) -> Any:
        if self.location is None:
            return MemoryTable(self.data)
        if self.format == "zarr":
            from nos_dask.data.zarr_store import ZarrTable

            return ZarrTable(self.location, list(self.files))
        reader = DelimitedTable if self.format == "csv" else ParquetTable
        return reader(self.location, list(self.files))

    def _spool(self, table: DelimitedTable, names: list[str]) -> str:
        """Text is parsed once, into Parquet, which also gives the blocks their known lengths."""
        folder = tempfile.mkdtemp(prefix="csv-", dir=self.spool_folder)
        cleanup = weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)
        typing = table.typed(names)
        while True:
            try:
                with writing(folder):
                    write_table(typing.tables(), Location(folder), "parquet")
            except Retype:
                continue  # each file is written again, since the rows are the same
            if self.spool_folder:
                cleanup.detach()
            return folder


def _format_of(name: str) -> str | None:
    name = name.lower()
    stem = name.rpartition(".")[0] if infer_compression(name) else name
    if stem.endswith((".parquet", ".parq", ".pq")):
        return "parquet"
    return "csv" if stem.endswith(SUFFIXES) or name.endswith(".zip") else None
