"""Parquet files. The footers alone give every block's length."""

import itertools
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property, lru_cache, partial
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from nos_dask.data.filters import Filter
from nos_dask.data.partitions import Implied
from nos_dask.data.source import BATCH_VALUES, batch_rows
from nos_dask.data.sources.common.columnar import ColumnarTable, Contents, Groups
from nos_dask.data.sources.common.opening import binary_file
from nos_dask.data.storage import Location

_open = partial(binary_file, signature=b"PAR1", what="a Parquet file")
# As nanoseconds, int96 timestamps overflow outside 1677 to 2262.
_INT96: dict[str, Any] = {"coerce_int96_timestamp_unit": "us"}


@lru_cache(maxsize=4)
def _footer_slot(stamp: str) -> list[Any]:
    """Where a file's blocks share its parsed footer, which may be larger than a block."""
    return [None]


class RowGroups(Groups):
    def stored(self, location: Location, names: list[str], verify: bool) -> Iterator[pa.Table]:
        streaming, footer = self.rows * len(names) > 4 * BATCH_VALUES, _footer_slot(self.stamp)
        with _open(location, self.name) as raw:
            file = pq.ParquetFile(
                raw,
                metadata=footer[0],
                pre_buffer=not location.is_local and not streaming,
                buffer_size=2**16 if streaming else 0,
                page_checksum_verification=verify,
                **_INT96,
            )
            footer[0] = file.metadata
            if streaming:
                # One task holds a huge row group, so Arrow's own threads share out its columns.
                batches = file.iter_batches(batch_rows(len(names)), self.groups, names)
                yield from (pa.Table.from_batches([batch]) for batch in batches)
            else:
                yield file.read_row_groups(self.groups, names, use_threads=False)


class ParquetTable(ColumnarTable):
    piece = RowGroups

    @cached_property
    def _format(self) -> Any:
        from pyarrow.dataset import ParquetFileFormat

        return ParquetFileFormat(**_INT96)

    @contextmanager
    def contents(self, name: str) -> Iterator[Contents]:
        with _open(self.location, name) as raw:
            fragment = self._format.make_fragment(raw)
            footer, stored = fragment.metadata, fragment.physical_schema
            lengths = [footer.row_group(g).num_rows for g in range(footer.num_row_groups)]
            yield Contents(stored, lengths, partial(_matching, fragment))

    def heads(self, name: str, column: str) -> Iterator[pa.DictionaryArray]:
        with _open(self.location, name) as raw:
            footer = pq.read_metadata(raw)
            if (position := _position(footer, column)) is None:
                return
            file = pq.ParquetFile(raw, metadata=footer, read_dictionary=[column], buffer_size=2**16)
            for g in range(footer.num_row_groups):
                stored = footer.row_group(g).column(position)
                batches = file.iter_batches(1_024, [g], [column], use_threads=False)
                for batch in itertools.islice(batches, 1):
                    # Without a stored dictionary, Arrow makes one up from the rows.
                    if stored.has_dictionary_page and pa.types.is_dictionary(batch[0].type):
                        yield batch[0]


def _position(footer: pq.FileMetaData, column: str) -> int | None:
    paths = (footer.schema.column(j).path for j in range(footer.num_columns))
    return next((j for j, path in enumerate(paths) if path == column), None)


def _matching(fragment: Any, row_filter: Filter, schema: pa.Schema, implied: Implied) -> list[int]:
    """The row groups that may hold a row that passes."""
    stored, footer = fragment.physical_schema, fragment.metadata
    own = (stored.field(name) for name in row_filter.columns if name not in implied)
    coded = {f.name: _position(footer, f.name) for f in own if pa.types.is_dictionary(f.type)}
    parts = [(fragment, implied)]
    if coded:
        # Arrow ignores a category's statistics, so a group of one level counts as a partition.
        groups = defaultdict(list)
        for g in range(footer.num_row_groups):
            known = ((name, footer.row_group(g).column(j).statistics) for name, j in coded.items())
            groups[tuple((name, s.min) for name, s in known if _is_constant(s))].append(g)
        parts = [
            (fragment.subset(row_group_ids=ids), implied | dict(levels))
            for levels, ids in groups.items()
        ]
    kept = (part.subset(row_filter.for_pruning(stored, schema, keys)) for part, keys in parts)
    return [group.id for part in kept for group in part.row_groups]


def _is_constant(known: pq.Statistics | None) -> bool:
    if known is None or not known.has_min_max or known.null_count != 0:
        return False
    return known.logical_type.type == "STRING" and known.min_raw == known.max_raw
