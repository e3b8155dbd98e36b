"""What CSV and Stata share: files that are parsed once, into a copy with blocks of known length."""

from abc import abstractmethod
from collections.abc import Collection, Iterator
from functools import cached_property
from itertools import chain

import pyarrow as pa

from nos_dask.data.partitions import Implied, hive_keys
from nos_dask.data.roles import Roles
from nos_dask.data.sources.base import Listing, StoredTable
from nos_dask.data.sources.common.columnar import lacks
from nos_dask.data.storage import Location


class Reread(Exception):
    """Later rows showed that earlier ones were misread. The reader now knows better."""


class CopiedTable(StoredTable):
    def __init__(self, location: Location, listing: Listing) -> None:
        super().__init__(location, listing)
        self._key_fields, keys = hive_keys(self.names)
        self._keys = dict(zip(self.names, keys))

    @abstractmethod
    def header(self, name: str) -> list[str]: ...

    @abstractmethod
    def tables(
        self, columns: list[str], roles: Roles | None, labels: Collection[str]
    ) -> Iterator[pa.Table]:
        """Typed blocks of rows. After `Reread`, call again."""

    @cached_property
    def _headers(self) -> dict[str, list[str]]:
        return {name: self.header(name) for name in self.names}

    @cached_property
    def keys(self) -> dict[str, Implied]:
        """Each file's partition keys, but for those that it holds as columns."""
        return {
            name: {key: value for key, value in own.items() if key not in self._headers[name]}
            for name, own in self._keys.items()
        }

    def schema(self) -> pa.Schema:
        """The names in any file. Types are known only once every row has been seen."""
        first, *others = self._headers.values()
        later = dict.fromkeys(chain(*others, (field.name for field in self._key_fields)))
        names = first + [name for name in later if name not in first]
        return pa.schema((name, pa.null()) for name in names)

    def key_schema(self, columns: list[str]) -> pa.Schema:
        return pa.schema(field for field in self._key_fields if field.name in columns)

    def stored(self, name: str, columns: list[str]) -> list[str]:
        """Those of `columns` to take from a file's rows."""
        stored = [column for column in columns if column not in self.keys[name]]
        for column in sorted(set(stored).difference(self._headers[name])):
            raise lacks(self.location.label(name), column)
        return stored
