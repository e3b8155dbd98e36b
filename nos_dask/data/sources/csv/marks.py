"""Which of the point and the comma marks decimals in a CSV column, and which thousands."""

from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

_OTHER = {".": ",", ",": "."}
_LEAD = r"^[-+]?[1-9][0-9]{0,2}"
_HEAD = 200


def share(cells: Any, pattern: str) -> float:
    return pc.mean(pc.match_substring_regex(cells, pattern)).as_py() or 0.0


def _with(cells: pa.ChunkedArray, mark: str) -> pa.ChunkedArray:
    return cells.filter(pc.match_substring(cells, mark))


def _either_way(mark: str) -> str:
    """1.234 and 1,234 may be thousands or decimals."""
    return rf"{_LEAD}[{mark}][0-9]{{3}}$"


def _surely_grouped(mark: str) -> str:
    """1.234,5 and 1.234.567, where `mark` is the point."""
    group = rf"([{mark}][0-9]{{3}})"
    return rf"{_LEAD}{group}({group}*[{_OTHER[mark]}][0-9]+|{group}+)$"


def _decimal_mark(cells: pa.ChunkedArray) -> str | None:
    """The mark that some cell can only be using for decimals."""
    for mark in _OTHER:
        decimals = share(cells, rf"^[-+]?[0-9]*[{mark}][0-9]+([eE][-+]?[0-9]+)?$")
        if decimals and decimals > share(cells, _either_way(mark)):
            return mark
    return next((_OTHER[mark] for mark in _OTHER if share(cells, _surely_grouped(mark))), None)


class Marks:
    """What the columns have shown so far."""

    def __init__(self) -> None:
        self._decimal: dict[str, str] = {}
        self._grouped: set[tuple[str, str]] = set()  # columns, with their mark for thousands

    def enter(self, block: pa.Table, delimiter: str) -> None:
        self._block, self._delimiter = block, delimiter

    def plain(self, name: str, cells: pa.ChunkedArray) -> pa.ChunkedArray:
        """The cells with decimal points and no other mark. A ValueError if that needs a guess."""
        known = self._decimal.get(name)
        if known == "." and not _holds_comma(cells):
            return cells
        mark = _decimal_mark(cells[:_HEAD]) or known or _decimal_mark(cells)
        if mark:
            self._decimal[name] = mark
        else:
            mark = self._by_neighbours(cells)
        if mark == "," and self._delimiter == "," and len(_with(cells, ",")):
            raise ValueError("decimal commas are not read between commas")
        other = _OTHER[mark]
        if (other == "." or _holds_comma(cells)) and len(marked := _with(cells, other)):
            if share(marked, _surely_grouped(other)):
                self._grouped.add((name, other))
            regular = share(marked, f"{_surely_grouped(other)}|{_either_way(other)}") == 1
            if not regular or (name, other) not in self._grouped:
                raise ValueError("both marks are in use")
            cells = pc.replace_substring(cells, other, "")
        return cells if mark == "." else pc.replace_substring(cells, ",", ".")

    def _by_neighbours(self, cells: pa.ChunkedArray) -> str:
        """The decimal mark of a column that does not show it."""
        mark = "," if _holds_comma(cells) else "."
        if not share(cells, _either_way(mark)):
            return "."
        # A writer that keeps the last zero of 1.230 would not write a bare 987 as a decimal.
        if share(cells, f"{_LEAD}$") and share(cells, rf"[{mark}][0-9]{{2}}0$"):
            raise ValueError("the mark may be for thousands")
        shown = {_decimal_mark(column[:_HEAD]) for column in self._block.columns}
        shown = (shown | set(self._decimal.values())) - {None}
        if shown == {mark} or (mark == "." and self._delimiter == ","):
            return mark
        raise ValueError("the mark may be for thousands")


def _holds_comma(cells: pa.ChunkedArray) -> bool:
    """Searching the raw bytes first is many times faster than searching each cell."""
    raw = any(b"," in chunk.buffers()[2].to_pybytes() for chunk in cells.chunks if len(chunk))
    return raw and len(_with(cells, ",")) > 0
