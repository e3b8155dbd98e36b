"""What the reader of a stored table offers."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import pyarrow as pa

from nos_dask.data.stamps import Files
from nos_dask.data.storage import Location


@dataclass(frozen=True)
class Listing:
    """The files that make up a table, in the order of its rows."""

    files: Files
    version: int | None = None  # of a table that numbers its own


class StoredTable(ABC):
    """Most readers extend one of the two kinds in common/.

    A `CopiedTable` yields its rows once. Any other is read in place, and so has the `levels` and
    `layout` that a `ColumnarTable` has.
    """

    def __init__(self, location: Location, listing: Listing) -> None:
        self.location, self.files, self.names = location, listing.files, list(listing.files)

    @classmethod
    def listing(cls, location: Location, files: Files) -> Listing:
        """Which of the files that have its suffix, or lie in its marked folder, are the table."""
        return Listing(files)

    @abstractmethod
    def schema(self) -> pa.Schema:
        """Every column, in the plain types of `data/types.py`."""
