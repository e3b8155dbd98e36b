"""Feather, which is Arrow's file format: its record batches are the groups of rows."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import pyarrow as pa

from nos_dask.data.sources.common.columnar import ColumnarTable, Contents, Groups
from nos_dask.data.sources.common.opening import binary_file
from nos_dask.data.storage import Location
from nos_dask.errors import DataError

_open = partial(binary_file, signature=b"ARROW1", what="a Feather 2 file")


def _reader(raw: Any, names: list[str]) -> pa.RecordBatchFileReader:
    """Of these columns alone, or else of the first, which is enough to count the rows."""
    positions = list(map(pa.ipc.open_file(raw).schema.get_field_index, names)) or [0]
    options = pa.ipc.IpcReadOptions(included_fields=positions, use_threads=False)
    return pa.ipc.open_file(raw, options=options)


class RecordBatches(Groups):
    def stored(self, location: Location, names: list[str], verify: bool) -> Iterator[pa.Table]:
        with _open(location, self.name) as raw:
            reader = _reader(raw, names)
            for g in self.groups:
                table = pa.Table.from_batches([reader.get_batch(g)])
                table.validate(full=True)  # Arrow trusts a file's offsets and codes otherwise
                yield table.select(names)


class FeatherTable(ColumnarTable):
    piece = RecordBatches

    @contextmanager
    def contents(self, name: str) -> Iterator[Contents]:
        with _open(self.location, name) as raw:
            try:
                reader = _reader(raw, [])
            except TypeError:  # pandas writes these, but cannot rebuild their type
                raise DataError(
                    f"{self.location.label(name)} has a category of intervals, as from pandas.cut, "
                    "which Arrow does not read back: save that column as text"
                ) from None
            lengths = [len(reader.get_batch(g)) for g in range(reader.num_record_batches)]
            yield Contents(pa.ipc.open_file(raw).schema, lengths)

    def heads(self, name: str, column: str) -> Iterator[pa.DictionaryArray]:
        with _open(self.location, name) as raw:
            if column in pa.ipc.open_file(raw).schema.names:
                reader = _reader(raw, [column])
                if reader.num_record_batches and pa.types.is_dictionary(reader.schema[0].type):
                    yield reader.get_batch(0)[0]
