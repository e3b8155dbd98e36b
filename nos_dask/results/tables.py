"""Tables as text, Markdown, HTML, CSV and LaTeX. Users' text stays text in each."""

import html
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import pandas as pd

from nos_dask.errors import OptionError
from nos_dask.spec import TABLE_FORMATS

SUFFIXES = {".md": "markdown", ".csv": "csv", ".tex": "latex"}
# On a billion rows, four digits would show an interval's two ends alike.
_ESTIMATES = {"coef", "lower", "upper", "odds ratio", "first", "second"}
SMALLEST_P = 1e-300
_LATEX = {character: "\\" + character for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",  # after a line break, [ and * would be read as its options
    "]": "{]}",
    "*": "{*}",
}


def show(value: Any, digits: int = 4) -> str:
    """One cell on one line, with no control characters to steer a terminal."""
    if isinstance(value, float):
        return (
            ""
            if value != value
            else f"{value:,.0f}"
            if 10**digits <= abs(value) < 1e15
            else f"{value:.{digits}g}"
        )
    return re.sub(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]", " ", str(value))


def _cell(value: Any, column: Any) -> str:
    if column in ("p", "p adjusted") and isinstance(value, float) and value <= SMALLEST_P:
        return f"<{SMALLEST_P:g}"
    return show(value, 6 if column in _ESTIMATES else 4)


def escape_markdown(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|&~$#!@]|:(?=//)", r"\\\g<0>", show(text))


@dataclass(frozen=True)
class Grid:
    """Cells as they are shown, before any format's escapes."""

    header: list[str]
    blocks: list[list[list[str]]]  # of rows, with a rule between two blocks
    labels: int  # how many leading columns are no numbers
    notes: Sequence[str] = ()

    @classmethod
    def of(cls, table: pd.DataFrame, notes: Sequence[str] = ()) -> Self:
        names = ["" if name is None else name for name in table.index.names]
        labels = (label if isinstance(label, tuple) else (label,) for label in table.index)
        rows = [
            [*map(show, map(str, label)), *map(_cell, row, table.columns)]
            for label, row in zip(labels, table.itertuples(index=False))
        ]
        return cls([show(name) for name in (*names, *table.columns)], [rows], len(names), notes)

    @property
    def rows(self) -> list[list[str]]:
        return [row for block in self.blocks for row in block]

    def _by_column(self, label: str, number: str) -> list[str]:
        return [label] * self.labels + [number] * (len(self.header) - self.labels)

    def text(self) -> str:
        widths = [max(map(len, column)) for column in zip(self.header, *self.rows)]
        styles = [f"{side}{width}" for side, width in zip(self._by_column("<", ">"), widths)]

        def line(row: list[str]) -> str:
            return "  ".join(map(format, row, styles)).rstrip()

        first, *others = self.blocks
        blocks = [map(line, [self.header, *first]), *(map(line, own) for own in others), self.notes]
        return "\n\n".join(filter(None, map("\n".join, blocks)))

    def markdown(self) -> str:
        lines = [" | ".join(map(escape_markdown, row)) for row in (self.header, *self.rows)]
        lines.insert(1, " | ".join(self._by_column("---", "---:")))
        notes = "".join(f"- {escape_markdown(note)}\n" for note in self.notes)
        return "".join(f"| {line} |\n" for line in lines) + (notes and f"\n{notes}")

    def latex(self) -> str:
        escapes = str.maketrans(_LATEX)

        def line(row: list[str]) -> str:
            return " & ".join(cell.translate(escapes) for cell in row) + r" \\"

        lines = [rf"\begin{{tabular}}{{{''.join(self._by_column('l', 'r'))}}}", r"\hline"]
        for block in [self.header], *self.blocks:
            lines += [*map(line, block), r"\hline"]
        across = rf"\multicolumn{{{len(self.header)}}}{{l}}"
        lines += [rf"{across}{{{note.translate(escapes)}}} \\" for note in self.notes]
        return "\n".join([*lines, r"\end{tabular}", ""])

    def html(self) -> str:
        """It carries its own alignment, so that it can be pasted into any page."""
        left = ' style="text-align: left"'
        sides = self._by_column(left, "")

        def line(row: list[str], tag: str) -> str:
            cells = (f"<{tag}{side}>{html.escape(cell)}</{tag}>" for cell, side in zip(row, sides))
            return f"<tr>{''.join(cells)}</tr>"

        parts = [f"<thead>{line(self.header, 'th')}</thead>"]
        for block in self.blocks:
            parts += ["<tbody>", *(line(row, "td") for row in block), "</tbody>"]
        if self.notes:
            notes = "<br />".join(map(html.escape, self.notes))
            parts.append(f'<tfoot><tr><td colspan="{len(sides)}"{left}>{notes}</td></tr></tfoot>')
        # A notebook would typeset whatever lies between two dollar signs.
        start = '<table class="tex2jax_ignore mathjax_ignore" style="text-align: right">'
        return "\n".join([start, *parts, "</table>", ""])


class Exported(str):
    """A table in one format. A notebook shows it as a table, unless it is CSV or LaTeX."""

    _grid: Grid | None = None

    @classmethod
    def of(cls, format: str, grid: Grid, values: pd.DataFrame) -> Self:
        """CSV takes the `values`, in full precision. The others take the `grid`."""
        if format not in TABLE_FORMATS:
            raise OptionError(f"format must be one of {', '.join(TABLE_FORMATS)}, not {format!r}")
        made = cls(_csv(values) if format == "csv" else getattr(grid, format)())
        made._grid = None if format in ("csv", "latex") else grid
        return made

    def __repr__(self) -> str:
        return str(self)

    def _repr_html_(self) -> str | None:
        return self._grid.html() if self._grid else None


def export(table: pd.DataFrame, format: str, about: dict[str, Any] | None = None) -> Exported:
    """The facts in `about` are notes below the table. In CSV they are further columns."""
    about = about or {}
    notes = [show(f"{label}: {show_fact(value)}") for label, value in about.items()]
    return Exported.of(format, Grid.of(table, notes), table.assign(**about))


def show_fact(value: Any) -> str:
    return f"{value:,}" if isinstance(value, int) else show(value)


def _csv(table: pd.DataFrame) -> str:
    flat = table.reset_index(allow_duplicates=True)
    # As objects, or else a count beside fractions would become a float.
    rows = [list(map(_inert, row)) for row in flat.itertuples(index=False)]
    safe = pd.DataFrame(rows, columns=list(map(_inert, flat.columns)), dtype=object)
    return safe.to_csv(index=False, lineterminator="\n")


def _inert(value: Any) -> Any:
    """A spreadsheet would run text that starts like a formula."""
    return (
        f"'{value}" if isinstance(value, str) and re.match(r"\s*[=+\-@]|[\t\r]", value) else value
    )


def plain_text(table: pd.DataFrame) -> str:
    return Grid.of(table).text()
