"""The rows of totals and averages that spreadsheets put at a table's foot or head."""

import copy
import re
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from nos_dask.data.types import family, numbers
from nos_dask.errors import DataError

_CAPTION = re.compile(r"(?i)\b(sub)?(total\w*|sum|summe|somme|suma|gesamt\w*|all|mean|average)\b")
_FOOT_ROWS = 3
_FEWEST_ROWS = 10
_ROUNDING = 1e-3


@dataclass(frozen=True)
class _Row:
    number: int
    values: np.ndarray
    captioned: bool


class _Summary:
    """Each column's sum, count and extremes."""

    def __init__(self, width: int) -> None:
        self.sum, self.count = np.zeros(width), np.zeros(width)
        self.low, self.high = np.full(width, np.inf), np.full(width, -np.inf)

    def add(self, columns: np.ndarray) -> None:
        present = np.isfinite(columns)
        where = True if present.all() else present
        self.sum += columns.sum(axis=1, where=where)
        self.count += np.count_nonzero(present, axis=1)
        self.low = np.minimum(self.low, columns.min(axis=1, where=where, initial=np.inf))
        self.high = np.maximum(self.high, columns.max(axis=1, where=where, initial=-np.inf))

    def is_summed_by(self, row: _Row, times: int = 1) -> bool:
        """Whether `row` is the total of these rows, in which each value is counted `times`."""
        usable = np.isfinite(row.values) & (self.count >= _FEWEST_ROWS) & (self.high > self.low)
        values, total = row.values[usable], self.sum[usable] / times
        low, high = self.low[usable], self.high[usable]
        summed = np.abs(values - total) <= _ROUNDING * np.maximum(np.abs(total), high - low)
        averaged = np.abs(values - total / self.count[usable]) <= _ROUNDING * (high - low)
        # No ordinary row is both the sum of the others and far beyond each of them.
        beyond = summed & (np.abs(values) > (3 - times) * np.maximum(high, -low))
        agreeing = np.count_nonzero(summed | (averaged & row.captioned & (times == 1)))
        most = agreeing >= max(2, len(values) / 2)
        return bool(beyond.any() or most) if row.captioned else bool(beyond.any() and most)


class Totals:
    """Watches one file's blocks, and holds its first and last rows against all the others."""

    def __init__(self, label: str, subtotals_allowed: bool) -> None:
        self.label, self.subtotals_allowed = label, subtotals_allowed
        self._body: _Summary | None = None
        self._ends: list[_Row] = []  # the first row, and then the last few

    def add(self, table: pa.Table, rows: np.ndarray, captions: pa.Array) -> None:
        values = np.full((table.num_columns, len(table)), np.nan)
        for own, column in zip(values, table.columns):
            if family(column.type) == "number":
                own[:] = numbers(column)
        texts = [captions, *(column for column in table.columns if family(column.type) == "text")]

        def row(i: int) -> _Row:
            cells = (column[i].as_py() or "" for column in texts)
            words = (c.decode(errors="replace") if isinstance(c, bytes) else c for c in cells)
            return _Row(int(rows[i]), values[:, i].copy(), any(map(_CAPTION.search, words)))

        head = int(self._body is None)
        self._body, foot = self._body or _Summary(len(values)), max(head, len(table) - _FOOT_ROWS)
        with np.errstate(over="ignore", invalid="ignore"):
            self._body.add(values[:, head:foot])
            self._ends += map(row, [*range(head), *range(foot, len(table))])
            while len(self._ends) > 1 + _FOOT_ROWS:
                self._body.add(self._ends.pop(1).values[:, None])

    def rows(self) -> list[int]:
        """The numbers of the rows that only sum up the others."""
        if self._body is None:
            return []
        (first, *foot), body, found = self._ends, self._body, []
        without_first = copy.deepcopy(body)
        with np.errstate(over="ignore", invalid="ignore"):
            body.add(first.values[:, None])
            for row in foot:
                if body.is_summed_by(row):
                    found.append(row.number)
                    continue
                if row.captioned and not self.subtotals_allowed and body.is_summed_by(row, 2):
                    raise DataError(
                        f"data row {row.number + 1:,} of {self.label} is a grand total, with "
                        "subtotals among the rows above it: remove them, or filter them out"
                    )
                body.add(row.values[:, None])
                without_first.add(row.values[:, None])
            return [first.number] * without_first.is_summed_by(first) + found
