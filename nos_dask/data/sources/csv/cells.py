"""Typing the cells of a CSV file, by rules that never guess silently."""

from collections import defaultdict
from collections.abc import Collection
from contextlib import suppress

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from nos_dask.data.numerals import NUMBER_LIKE, Spellings, numbers_as_text
from nos_dask.data.sources.csv.marks import Marks, share
from nos_dask.data.types import AS_TEXT, with_note

TEXT = pa.large_string()
MISSING = ["", "NA", "N/A", "n/a", "na", "NaN", "nan", "NAN", "NULL", "null", "Null", "#N/A"]
MISSING += ["<NA>", "NaT", "\\N", ".", "-", "?"]
# Outside text, these are gaps in quotes too, and so are Stata's .a to .z.
_NO_VALUE = MISSING + [f".{letter}" for letter in "abcdefghijklmnopqrstuvwxyz"]
_NUMBERS = (pa.int64(), pa.uint64(), pa.float64())
_TYPES = (*_NUMBERS, pa.bool_(), pa.timestamp("us"), pa.timestamp("us", "UTC"))
_MONTH = "(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_DAY_AND_MONTH = rf"[0-9]{{1,4}}[-/. ]([0-9]{{1,2}}|{_MONTH})|{_MONTH} [0-9]{{1,2}}"
_DATE_LIKE = rf"^({_DAY_AND_MONTH})([-/. ]|, )[0-9]{{1,4}}([ T][0-9]+:.*)?$"
_DATE_LIKE += rf"|^[0-9]{{1,2}}{_MONTH}[0-9]{{2,4}}([ :][0-9]+:.*)?$"
# How Stata and SAS export days, moments, months and quarters.
_STATA_DATES = {
    rf"^[0-9]{{1,2}}{_MONTH}[0-9]{{4}}$": "%d%b%Y",
    rf"^[0-9]{{1,2}}{_MONTH}[0-9]{{4}} [0-9]+:[0-9]+:[0-9]+$": "%d%b%Y %H:%M:%S",
    rf"^[0-9]{{1,2}}{_MONTH}[0-9]{{4}}:[0-9]+:[0-9]+:[0-9]+$": "%d%b%Y:%H:%M:%S",
    r"^[12][0-9]{3}m[0-9]{1,2}$": "%Ym%m",
    r"^[12][0-9]{3}q[1-4]$": None,
}


def blanked(cells: pa.Array, words: Collection[str]) -> pa.Array:
    found = pc.is_in(cells, pa.array(words, TEXT))
    return pc.if_else(found, None, cells) if pc.any(found).as_py() else cells


def trimmed(cells: pa.Array) -> pa.Array:
    """Without padding, and with null for an empty cell or a padded gap."""
    inner = pc.utf8_trim_whitespace(cells)
    lengths = pc.binary_length(inner)
    if inner.nbytes != cells.nbytes and not lengths.equals(pc.binary_length(cells)):
        cells = pc.if_else(pc.equal(inner, cells), cells, blanked(inner, MISSING))
    return blanked(cells, [""]) if pc.min(lengths).as_py() == 0 else cells


class Typing:
    """Gives each column the narrowest type that holds every cell seen so far."""

    def __init__(self, labels: Collection[str]) -> None:
        """Two spellings in a column of `labels` are two labels, even if they are one number."""
        self.fields: dict[str, pa.Field] = {}
        self._settled: set[str] = set()  # columns that have had a value
        self._plain: set[str] = set()  # columns whose last block needed no search for gaps
        self._labels, self._marks = set(labels), Marks()
        self._spellings = defaultdict[str, Spellings](Spellings)

    def typed(self, text: pa.Table, rows: np.ndarray, label: str, delimiter: str) -> pa.Table:
        self._marks.enter(text, delimiter)
        names, cells = text.column_names, text.columns
        return pa.table({n: self._column(n, c, rows, label) for n, c in zip(names, cells)})

    def _column(
        self, name: str, text: pa.ChunkedArray, rows: np.ndarray, label: str
    ) -> pa.ChunkedArray:
        known = self.fields.setdefault(name, pa.field(name, _TYPES[0])).type
        if known == TEXT:
            return text
        if name in self._plain:
            with suppress(ValueError):
                typed = self._cast(name, text, known)
                if known != pa.float64() or not self._merged(name, text, typed):
                    return typed
            self._plain.remove(name)
        cells = blanked(text, _NO_VALUE)
        if cells.null_count == len(cells):
            return cells.cast(known)
        settled, reason = name in self._settled, None
        self._settled.add(name)
        wider = _NUMBERS[_NUMBERS.index(known) :] if known in _NUMBERS else [known]
        for kind in wider if settled else _TYPES:
            try:
                typed = self._cast(name, cells, kind)
            except ValueError:
                continue
            if kind == pa.float64() and (reason := self._merged(name, cells, typed)):
                break
            self.fields[name] = pa.field(name, kind)
            if cells is text:
                self._plain.add(name)
            return typed
        self.fields[name] = pa.field(name, TEXT)
        if not reason and (settled or numbers_as_text(cells) or share(cells, _DATE_LIKE) > 0.5):
            row, value = _odd_cell(cells)
            reason = f"data row {rows[row] + 1:,} of {label} holds {value!r}, which is neither "
            reason += "a plain, unambiguous number nor an ISO 8601 date"
        if reason:
            self.fields[name] = with_note(self.fields[name], AS_TEXT, reason)
        return text

    def _cast(self, name: str, cells: pa.ChunkedArray, kind: pa.DataType) -> pa.ChunkedArray:
        if kind == pa.timestamp("us") and (dates := _stata_dates(cells)) is not None:
            return dates
        if kind == pa.float64():
            cells = self._marks.plain(name, cells)
        cells.slice(0, 50).cast(kind)  # a failing cast of a whole block is slow
        if kind in _NUMBERS:
            head = pc.unique(cells) if name in self._labels else cells.slice(0, 2_000)
            if share(head, "^0([0-9]+$|[xX])") and not share(head, r"\."):
                raise ValueError("leading zeros mark codes")
        return cells.cast(kind)

    def _merged(self, name: str, cells: pa.ChunkedArray, values: pa.ChunkedArray) -> str | None:
        """Why floats would confuse two labels, or two whole numbers that are too long for them."""
        if name in self._labels:
            return self._spellings[name].merged(self._marks.plain(name, cells))
        extremes = pc.min_max(values).as_py().values()
        if any(abs(end) > 2**53 for end in extremes) and share(cells, "^[-+]?[0-9]+$") == 1:
            return Spellings().merged(cells)
        return None


def _stata_dates(cells: pa.ChunkedArray) -> pa.ChunkedArray | None:
    present = cells.drop_null()
    for pattern, layout in _STATA_DATES.items():
        if share(present[:1], pattern) and share(distinct := pc.unique(present), pattern) == 1:
            spelled = distinct.to_pandas()
            dates = (
                pd.to_datetime(spelled, format=layout)
                if layout
                else pd.PeriodIndex(spelled, freq="Q").start_time
            )
            return pc.take(pa.array(dates).cast(pa.timestamp("us")), pc.index_in(cells, distinct))
    return None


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
