"""CSV and TSV, read by Arrow as text and then typed."""

from collections.abc import Collection, Iterator
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv as arrow_csv

from nos_dask.data.casts import conform
from nos_dask.data.faults import reading
from nos_dask.data.partitions import with_implied
from nos_dask.data.roles import Roles
from nos_dask.data.sources.base import Listing
from nos_dask.data.sources.common.copied import CopiedTable, Reread
from nos_dask.data.sources.common.opening import unpacked
from nos_dask.data.sources.csv.cells import MISSING, TEXT, Typing, blanked, trimmed
from nos_dask.data.sources.csv.dialect import Dialect, not_utf8
from nos_dask.data.sources.csv.totals import Totals
from nos_dask.data.storage import Location
from nos_dask.errors import DataError

_BLOCK_BYTES = 2**24


class DelimitedTable(CopiedTable):
    def __init__(self, location: Location, listing: Listing) -> None:
        super().__init__(location, listing)
        self._typing: Typing | None = None
        self._totals: dict[str, list[int]] | None = None  # rows to leave out, once they are known

    @cached_property
    def _dialects(self) -> dict[str, Dialect]:
        return {name: Dialect.of(self.location, name) for name in self.names}

    def header(self, name: str) -> list[str]:
        return [column for column in self._dialects[name].names if column]

    def tables(
        self, columns: list[str], roles: Roles | None, labels: Collection[str]
    ) -> Iterator[pa.Table]:
        typing = self._typing = self._typing or Typing(labels)
        keys, schema, totals = self.key_schema(columns), None, {}
        row_filter = roles.filter if roles else None
        words = roles.words if roles else {}
        for name, dialect in self._dialects.items():
            label, stored = self.location.label(name), self.stored(name, columns)
            suspects = Totals(label, subtotals_allowed=row_filter is not None)
            for rows, text, captions in self._text(name, stored, words):
                table = typing.typed(text, rows, label, dialect.delimiter)
                suspects.add(table, rows, captions)
                table = with_implied(table, self.keys[name], keys, 0)
                latest = pa.schema(typing.fields.get(n) or keys.field(n) for n in columns)
                if schema is not None and not latest.equals(schema, check_metadata=True):
                    raise Reread
                schema = latest
                with reading(label):  # a key may be a column of another type in some files
                    table = conform(table, schema)
                yield pa.Table.from_arrays(table.columns, schema=schema)
            totals[name] = suspects.rows() if self._totals is None else []
        if schema is None:
            raise DataError(f"{self.location} has a header, but no rows")
        if any(totals.values()):
            self._totals, self._typing = totals, None  # a caption may have made a column text
            raise Reread

    def _text(
        self, name: str, columns: list[str], words: dict[str, set[str]]
    ) -> Iterator[tuple[np.ndarray, pa.Table, pa.Array]]:
        """Blocks of trimmed cells, with their rows' numbers and their first cells.

        `words` are those that a comparison looks for in each column, where they are no gaps.
        """
        spared = {word for own in words.values() for word in own if word and word in MISSING}
        left_out, before = (self._totals or {}).get(name, []), 0
        for batch, captions in self._batches(name, columns, spared):
            cells = {column: trimmed(batch[column]) for column in columns}
            for column in columns if spared else ():
                cells[column] = blanked(cells[column], spared - words.get(column, set()))
            keep = np.ones(len(batch), bool)
            if all(column.null_count for column in cells.values()):
                keep = ~np.all([c.is_null().to_numpy(False) for c in cells.values()], axis=0)
            rows = before + np.cumsum(keep) - 1
            before += int(keep.sum())
            keep &= ~np.isin(rows, left_out)
            if keep.all():
                yield rows, pa.table(cells), captions
            elif keep.any():
                yield rows[keep], pa.table(cells).filter(keep), captions.filter(keep)

    def _batches(
        self, name: str, columns: list[str], spared: set[str]
    ) -> Iterator[tuple[pa.RecordBatch, pa.Array]]:
        dialect, label, rows, blank = self._dialects[name], self.location.label(name), 0, []
        names = [own or f"\0{j}" for j, own in enumerate(dialect.names)]

        def skip_if_blank(row: arrow_csv.InvalidRow) -> str:
            blank.append(row.number)
            return "error" if row.text.strip(" \t;|,") else "skip"

        types = {names[0]: pa.large_binary()} | dict.fromkeys(columns, TEXT)
        with unpacked(self.location, name) as file:
            counted = _LineCounter(file, dialect.line_end)
            try:
                for batch in arrow_csv.open_csv(
                    counted,
                    arrow_csv.ReadOptions(
                        skip_rows=dialect.lines_to_skip, column_names=names, block_size=_BLOCK_BYTES
                    ),
                    arrow_csv.ParseOptions(
                        delimiter=dialect.delimiter,
                        newlines_in_values=True,
                        ignore_empty_lines=False,
                        invalid_row_handler=skip_if_blank,
                    ),
                    arrow_csv.ConvertOptions(
                        column_types=types,
                        include_columns=list(types),
                        null_values=[word for word in MISSING if word not in spared],
                        strings_can_be_null=True,
                        quoted_strings_can_be_null=False,
                    ),
                ):
                    rows += len(batch)
                    if len(batch):
                        yield batch, batch[names[0]]
            except pa.ArrowInvalid as failure:
                if "invalid UTF8" in str(failure):
                    raise not_utf8(label) from None
                dialect.refuse_open_quotes(self.location, name)
                if "straddl" in str(failure):
                    raise DataError(f"{label} has a row of over 16 MB, which is not read") from None
                raise
        if counted.lines > dialect.lines_to_skip + rows + len(blank):
            dialect.refuse_open_quotes(self.location, name)


class _LineCounter:
    """Counts the lines that Arrow reads. More lines than rows mean that a cell spans several."""

    closed = False

    def __init__(self, file: Any, line_end: bytes) -> None:
        self.file, self.line_end, self.ends, self.unended = file, line_end, 0, False

    @property
    def lines(self) -> int:
        return self.ends + self.unended

    def read(self, size: int) -> bytes:
        if block := self.file.read(size):
            self.ends += int(np.count_nonzero(np.frombuffer(block, np.uint8) == self.line_end[0]))
            self.unended = not block.endswith(self.line_end)
        return block
