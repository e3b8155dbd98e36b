"""CSV and TSV, read by Arrow as text and typed by rules that never guess silently."""

import csv
import itertools
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as arrow_csv

from nos_dask.data.numerals import NUMBER_LIKE, numbers_as_text
from nos_dask.data.storage import Location, reading
from nos_dask.data.types import AS_TEXT, with_note
from nos_dask.errors import DataError

SUFFIXES = (".csv", ".tsv", ".tab", ".txt")
_MISSING = ["", "NA", "N/A", "n/a", "na", "NaN", "nan", "NAN", "NULL", "null", "Null", "#N/A"]
_MISSING += ["<NA>", "NaT", "\\N", ".", "-", "?"]
_BLOCK_BYTES = 2**24
_TEXT = pa.large_string()
_TYPES = (pa.int64(), pa.float64(), pa.bool_(), pa.timestamp("us"), pa.timestamp("us", "UTC"))
_MONTH = "(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_DAY_AND_MONTH = rf"[0-9]{{1,4}}[-/. ]([0-9]{{1,2}}|{_MONTH})|{_MONTH} [0-9]{{1,2}}"
_DATE_LIKE = rf"^({_DAY_AND_MONTH})([-/. ]|, )[0-9]{{1,4}}([ T][0-9]+:.*)?$"
_GROUPED = r"^[-+]?[1-9][0-9]{0,2}%s[0-9]{3}$"  # 1,234 and 1.234 may be thousands or decimals


@dataclass(frozen=True)
class Dialect:
    delimiter: str
    lines_to_skip: int
    names: list[str]

    @classmethod
    def of(cls, location: Location, name: str) -> Self:
        """The delimiter that splits most lines alike, and the first full line as the header."""
        label = location.label(name)
        with reading(label), location.fs.open(location.path(name), compression="infer") as file:
            try:
                lines = b"".join(itertools.islice(file, 60)).decode("utf-8-sig").splitlines(True)
            except UnicodeDecodeError:
                raise DataError(f"{label} is not UTF-8 text: save it as UTF-8") from None
            candidates = []
            for delimiter in "\t;|,":  # on a tie the comma loses: it may be a decimal mark
                reader = csv.reader(lines[:60], delimiter=delimiter)
                rows = [(reader.line_num, row) for row in reader if any(map(str.strip, row))]
                widths = Counter(len(row) for _, row in rows if len(row) > 1)
                for width, count in widths.most_common(1):
                    candidates.append((count, delimiter, [r for r in rows if len(r[1]) == width]))
        if not candidates:
            raise DataError(f"{label} has no columns split by commas, semicolons, tabs or bars")
        _, delimiter, rows = max(candidates, key=lambda candidate: candidate[0])
        filled = [sum(bool(cell.strip()) for cell in row) for _, row in rows]
        line, header = next(r for r, count in zip(rows, filled) if count >= max(filled) * 0.6)
        return cls(delimiter, line, [cell.strip() for cell in header])


class DelimitedTable:
    def __init__(self, location: Location, names: list[str]) -> None:
        self.location = location
        self.dialects = {name: Dialect.of(location, name) for name in names}

    def schema(self) -> pa.Schema:
        """Names alone: types are known only once every row has been seen."""
        return pa.schema(
            (name, pa.null()) for name in next(iter(self.dialects.values())).names if name
        )

    def typed(self, columns: list[str]) -> "Typing":
        for name, dialect in self.dialects.items():
            for column in (column for column in columns if column not in dialect.names):
                raise DataError(f"{self.location.label(name)} lacks the column {column!r}")
        return Typing(self, columns)

    def text(self, columns: list[str]) -> Iterator[tuple[str, int, pa.Table]]:
        """Blocks of cells as text, each with its file and the number of rows before it there."""
        for name, dialect in self.dialects.items():
            label, before = self.location.label(name), 0
            names = [own or f"\0{j}" for j, own in enumerate(dialect.names)]
            path = self.location.path(name)
            with reading(label), self.location.fs.open(path, compression="infer") as file:
                reader = arrow_csv.open_csv(
                    file,
                    arrow_csv.ReadOptions(
                        skip_rows=dialect.lines_to_skip, column_names=names, block_size=_BLOCK_BYTES
                    ),
                    arrow_csv.ParseOptions(
                        delimiter=dialect.delimiter,
                        newlines_in_values=True,
                        invalid_row_handler=_skip_if_blank,
                    ),
                    arrow_csv.ConvertOptions(
                        column_types=dict.fromkeys(columns, _TEXT),
                        include_columns=columns,
                        null_values=_MISSING,
                        strings_can_be_null=True,
                    ),
                )
                for batch in reader:
                    if len(table := _without_blank_rows(pa.Table.from_batches([batch]))):
                        yield label, before, table
                    before += len(table)


def _skip_if_blank(row: arrow_csv.InvalidRow) -> str:
    return "error" if row.text.strip(" \t;|,") else "skip"


def _without_blank_rows(table: pa.Table) -> pa.Table:
    if not all(column.null_count for column in table.columns):
        return table
    return table.filter(np.any([column.is_valid().to_numpy() for column in table.columns], axis=0))


class Retype(Exception):
    """A later block needs a wider type than the earlier ones were given."""


class Typing:
    """Gives each column the narrowest type that holds every cell seen so far."""

    def __init__(self, table: DelimitedTable, columns: list[str]) -> None:
        self.table, self.columns = table, columns
        self.fields: dict[str, pa.Field] = {}
        self.comma_decimals = {d.delimiter for d in table.dialects.values()} != {","}
        self._commas: set[str] = set()  # columns known to use a decimal comma

    def tables(self) -> Iterator[pa.Table]:
        """Typed blocks. After `Retype`, call again: the types have been widened."""
        schema = None
        for label, before, text in self.table.text(self.columns):
            cells = dict(zip(self.columns, map(_trimmed, text.columns)))
            if self.comma_decimals:
                self._commas |= {name for name in cells if _has_decimal_commas(cells[name])}
            arrays = [self._column(name, cells[name], label, before) for name in self.columns]
            latest = pa.schema(self.fields.get(n, pa.field(n, _TYPES[0])) for n in self.columns)
            if schema is not None and not latest.equals(schema, check_metadata=True):
                raise Retype
            schema = latest
            yield pa.Table.from_arrays(arrays, schema=schema)
        if schema is None:
            raise DataError(f"{self.table.location} has a header, but no rows")

    def _column(
        self, name: str, cells: pa.ChunkedArray, label: str, before: int
    ) -> pa.ChunkedArray:
        known = self.fields.get(name)
        if cells.null_count == len(cells):
            return cells.cast(known.type if known else _TYPES[0])
        if known and known.type == _TEXT:
            return cells
        kinds = _TYPES if known is None else _TYPES[:2] if known.type == _TYPES[0] else [known.type]
        for kind in kinds:
            try:
                typed = self._cast(name, cells, kind)
            except pa.ArrowInvalid:
                continue
            self.fields[name] = pa.field(name, kind)
            return typed
        self.fields[name] = pa.field(name, _TEXT)
        if known or numbers_as_text(cells) or _share(cells, _DATE_LIKE) > 0.5:
            row, value = _odd_cell(cells)
            reason = f"data row {before + row + 1:,} of {label} holds {value!r}, which is neither "
            reason += "a plain, unambiguous number nor an ISO 8601 date"
            self.fields[name] = with_note(self.fields[name], AS_TEXT, reason)
        return cells

    def _cast(self, name: str, cells: pa.ChunkedArray, kind: pa.DataType) -> pa.ChunkedArray:
        if kind == pa.float64() and self._commas:
            if name not in self._commas and _only_grouped(cells, r"\."):
                raise pa.ArrowInvalid("points may mark thousands beside decimal commas")
            if _share(cells, ",") and _share(cells, r"\."):
                raise pa.ArrowInvalid("both marks are in use")
            cells = pc.replace_substring(cells, ",", ".")
        head = cells.slice(0, 2_000)
        if kind in _TYPES[:2] and _share(head, "^0[0-9]+$") and not _share(head, r"[.,]"):
            raise pa.ArrowInvalid("leading zeros mark codes")
        head.slice(0, 50).cast(kind)  # a failing cast of a whole block is slow
        return cells.cast(kind)


def _trimmed(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    trimmed = pc.utf8_trim_whitespace(cells)
    if pc.sum(pc.binary_length(trimmed)).equals(pc.sum(pc.binary_length(cells))):
        return cells
    return pc.if_else(pc.is_in(trimmed, pa.array(_MISSING, _TEXT)), None, trimmed)


def _share(cells: pa.ChunkedArray, pattern: str) -> float:
    return pc.mean(pc.match_substring_regex(cells, pattern)).as_py() or 0.0


def _only_grouped(cells: pa.ChunkedArray, mark: str) -> bool:
    marked = cells.filter(pc.match_substring_regex(cells, mark))
    return len(marked) > 0 and _share(marked, _GROUPED % mark) == 1


def _has_decimal_commas(cells: pa.ChunkedArray) -> bool:
    head = cells.slice(0, 2_000)
    return _share(head, r"^[-+]?[0-9]*,[0-9]+([eE].*)?$") > 0 and not _only_grouped(head, ",")


def _odd_cell(cells: pa.ChunkedArray) -> tuple[int, str]:
    """The first cell that looks least like the numbers or dates around it."""
    for pattern in (
        f"{NUMBER_LIKE}|{_DATE_LIKE}",
        r"^[-+]?[0-9]*\.?[0-9]*([eE].*)?$",
        r"^[-0-9]*$",
    ):
        row = pc.index(pc.match_substring_regex(cells, pattern), False).as_py()
        if row >= 0:
            return row, cells[row].as_py()
    row = pc.index(cells.is_valid(), True).as_py()
    return row, cells[row].as_py()
