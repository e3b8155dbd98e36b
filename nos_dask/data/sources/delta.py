"""Delta tables. `deltalake` reads the log, and the files that it names are read as Parquet."""

import json
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import pyarrow as pa

from nos_dask.data.casts import cast
from nos_dask.data.faults import reading
from nos_dask.data.formats import unsupported
from nos_dask.data.levels import Levels
from nos_dask.data.partitions import Implied, typed_keys
from nos_dask.data.sources.base import Listing
from nos_dask.data.sources.common.columnar import Contents
from nos_dask.data.sources.parquet import ParquetTable
from nos_dask.data.stamps import Files
from nos_dask.data.storage import Location
from nos_dask.data.types import plain_field
from nos_dask.errors import DataError, OptionError, listed

_LOG = "_delta_log/"
# Any other feature may change what a file's rows mean. The first two do so only once in use.
_KNOWN_FEATURES = {
    *("columnMapping", "deletionVectors", "timestampNtz", "v2Checkpoint", "vacuumProtocolCheck"),
    *("variantType", "variantType-preview"),
}


@dataclass(frozen=True, kw_only=True)
class Snapshot(Listing):
    """The version stands for these two in a comparison."""

    schema: pa.Schema = field(compare=False)
    partitions: pa.Table = field(compare=False)  # a row for each file


class DeltaTable(ParquetTable):
    def __init__(self, location: Location, listing: Snapshot) -> None:
        super().__init__(location, listing)
        self._logged = {own.name: plain_field(own) for own in listing.schema}
        # A file that was written before a column was added has only gaps in it.
        self._keys: list[Implied] = [dict.fromkeys(self._logged) for _ in self.names]
        for name in listing.partitions.column_names:
            values = _partition_values(listing.partitions[name], self._logged[name].type)
            self._logged[name] = pa.field(name, values.type)
            for keys, value in zip(self._keys, values.to_pylist()):
                keys[name] = value

    @classmethod
    def listing(cls, location: Location, files: Files) -> Snapshot:
        with reading(location.label(_LOG)), _opened_log(location, files) as log:
            added = pa.table(log.get_add_actions())
            _refuse_features(str(location), log, added)
            version, schema = log.version(), pa.schema(log.schema().to_arrow())
            keys = log.metadata().partition_columns
        if not len(added):
            raise DataError(f"{location} has no rows")
        # The names are random, so only their times keep appended rows last.
        added = added.sort_by([("modification_time", "ascending"), ("path", "ascending")])
        names = list(map(unquote, added["path"].to_pylist()))
        for name in (name for name in names if name not in files):
            raise DataError(
                f"version {version} of the Delta table {location} needs {name}, which is not in "
                "its folder: the file is lost, or the table is a shallow clone"
            )
        partitions = pa.Table.from_struct_array(added["partition"]) if keys else pa.table({})
        current = {name: files[name] for name in names}
        return Snapshot(current, version, schema=schema, partitions=partitions)

    def schema(self) -> pa.Schema:
        return pa.schema(self._logged.values())

    def levels(self, names: Sequence[str], exact: Sequence[str]) -> Levels:
        return {}  # Delta has no type for categories

    @contextmanager
    def contents(self, name: str) -> Iterator[Contents]:
        """The log's columns. Spark's files do not say that their times are in UTC, but it does."""
        with super().contents(name) as file:
            stored = set(file.schema.names)
            unknown = {column.lower() for column in stored - self._logged.keys()}
            for column in (c for c in self._logged if c not in stored and c.lower() in unknown):
                raise DataError(
                    f"{self.location.label(name)} spells the column {column!r} in another case"
                )
            fields = (
                self._logged[own.name] if pa.types.is_timestamp(own.type) else own
                for own in file.schema
                if own.name in self._logged
            )
            yield replace(file, schema=pa.schema(fields))


def _partition_values(values: pa.ChunkedArray, kind: pa.DataType) -> pa.Array:
    if pa.types.is_decimal(values.type):  # they may be ids, which floats would merge
        spelled = values.cast(pa.large_string()).combine_chunks().dictionary_encode()
        return typed_keys(spelled.dictionary.to_pylist()).take(spelled.indices)
    return cast(values.combine_chunks(), kind)


@contextmanager
def _opened_log(location: Location, files: Files) -> Iterator[Any]:
    """From a copy, since `deltalake` would reach a store by other credentials than fsspec's."""
    try:
        import deltalake
    except ImportError:
        raise OptionError(
            f"{location} is a Delta table, which needs an extra: pip install 'nos-dask[delta]'"
        ) from None
    names = [name for name in files if name.startswith(_LOG) and not name.endswith("/")]
    if not names:
        raise DataError(f"{location} is not a Delta table: it has no {_LOG}")
    first = 0
    if (pointer := f"{_LOG}_last_checkpoint") in files:  # a checkpoint sums up the commits before
        first = json.loads(location.fs.cat_file(location.path(pointer)))["version"]
    names = [name for name in names if name >= f"{_LOG}{first:020}"]
    with tempfile.TemporaryDirectory() as folder:
        copies = [Path(folder, name) for name in names]
        for parent in {copy.parent for copy in copies}:
            parent.mkdir(parents=True, exist_ok=True)
        location.fs.get(list(map(location.path, names)), list(map(str, copies)))
        try:
            yield deltalake.DeltaTable(folder)
        except deltalake.exceptions.DeltaError as failure:
            if "unsupported" in str(failure).lower():
                raise unsupported(str(location), failure) from None
            raise


def _refuse_features(label: str, log: Any, added: pa.Table) -> None:
    def refusal(what: str, advice: str = "export it as plain Parquet") -> DataError:
        return DataError(f"the Delta table {label} uses {what}, which is not read: {advice}")

    if unknown := set(log.protocol().reader_features or ()) - _KNOWN_FEATURES:
        raise refusal(f"the feature {listed(sorted(unknown))}")
    if log.metadata().configuration.get("delta.columnMapping.mode", "none") != "none":
        raise refusal("column mapping")
    if "deletion_vector" in added.column_names and len(added["deletion_vector"].drop_null()):
        raise refusal("a deletion vector", "run REORG TABLE ... APPLY (PURGE) on it")
