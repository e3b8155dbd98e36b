"""How a CSV file is laid out: its delimiter, its header, and whether its quotes close."""

import csv
import io
import itertools
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Self

from nos_dask.data.numerals import PLAIN_NUMBER
from nos_dask.data.sources.common.opening import unpacked
from nos_dask.data.storage import Location
from nos_dask.errors import DataError

_LONGEST_CELL = 2**25


def not_utf8(label: str) -> DataError:
    return DataError(f"{label} is not UTF-8 text: save it as CSV in UTF-8")


@contextmanager
def _lines(location: Location, name: str) -> Iterator[Iterator[str]]:
    csv.field_size_limit(max(csv.field_size_limit(), _LONGEST_CELL))  # it has no other setting
    with unpacked(location, name) as file:
        yield io.TextIOWrapper(file, "utf-8-sig", "surrogateescape", newline="")


@dataclass(frozen=True)
class Dialect:
    delimiter: str
    lines_to_skip: int
    names: list[str]
    line_end: bytes

    @classmethod
    def of(cls, location: Location, name: str) -> Self:
        """The delimiter that splits most lines alike, and the first full line as the header."""
        label, candidates = location.label(name), []
        with _lines(location, name) as file:
            lines = list(itertools.islice(file, 60))
            # UTF-16 has a NUL in every line, and other encodings have bytes that were escaped.
            if "\0" in "".join(lines[:1]) or re.search("[\udc80-\udcff]", "".join(lines)):
                raise not_utf8(label)
            for delimiter in "\t;|,":  # on a tie the comma loses: it may be a decimal mark
                reader = csv.reader(lines, delimiter=delimiter)
                rows = [(reader.line_num, row) for row in reader if any(map(str.strip, row))]
                widths = Counter(len(row) for _, row in rows if len(row) > 1)
                for width, count in widths.most_common(1):
                    candidates.append((count, delimiter, [r for r in rows if len(r[1]) == width]))
        if not candidates:
            raise DataError(f"{label} has no columns split by commas, semicolons, tabs or bars")
        _, delimiter, rows = max(candidates, key=lambda candidate: candidate[0])
        filled = [sum(bool(cell.strip()) for cell in row) for _, row in rows]
        line, header = next(r for r, count in zip(rows, filled) if count >= max(filled) * 0.6)
        line_end = b"\r" if lines[line - 1].endswith("\r") else b"\n"
        return cls(delimiter, line, [cell.strip() for cell in header], line_end)

    def refuse_open_quotes(self, location: Location, name: str) -> None:
        """A cell may span lines, but a stray quote makes one cell of the rows that follow it."""
        with _lines(location, name) as lines:
            number = 0
            for line in lines:
                number += 1
                if '"' not in line or number <= self.lines_to_skip:
                    continue
                rest = itertools.chain([line], lines)
                reader = csv.reader(rest, delimiter=self.delimiter, strict=True)
                try:
                    row = next(reader)
                except csv.Error:
                    row = None
                if reader.line_num > 1 and (row is None or self._holds_rows(row)):
                    raise DataError(
                        f"line {number:,} of {location.label(name)} opens a quote that swallows "
                        'the rows below it: close it, or write a quote inside a quoted cell as ""'
                    )
                number += reader.line_num - 1

    def _holds_rows(self, row: list[str]) -> bool:
        """Whether each line, without the quotes, is a full row with a number in the same place."""
        lines = [line.split(self.delimiter) for line in self.delimiter.join(row).splitlines()]
        return all(len(cells) == len(self.names) for cells in lines) and any(
            all(re.fullmatch(PLAIN_NUMBER, cell) for cell in column) for column in zip(*lines)
        )
