"""Tables as Markdown, CSV and LaTeX. Users' text stays text in each."""

import re
from pathlib import Path
from typing import Any

import pandas as pd

from nos_dask.errors import OptionError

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
    if column == "p" and isinstance(value, float) and value <= SMALLEST_P:
        return f"<{SMALLEST_P:g}"
    return show(value, 6 if column in _ESTIMATES else 4)


def escape_markdown(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|&~$#!@]|:(?=//)", r"\\\g<0>", show(text))


def cells(table: pd.DataFrame) -> tuple[list[str], list[list[str]], int]:
    """The header, the rows, and how many leading columns are labels."""
    names = ["" if name is None else name for name in table.index.names]
    labels = (label if isinstance(label, tuple) else (label,) for label in table.index)
    rows = [
        [*map(show, map(str, label)), *map(_cell, row, table.columns)]
        for label, row in zip(labels, table.itertuples(index=False))
    ]
    return [show(name) for name in (*names, *table.columns)], rows, len(names)


def export(table: pd.DataFrame, format: str) -> str:
    header, rows, labels = cells(table)
    numbers = len(header) - labels
    if format == "markdown":
        lines = [" | ".join(map(escape_markdown, row)) for row in (header, *rows)]
        lines.insert(1, " | ".join(["---"] * labels + ["---:"] * numbers))
        return "".join(f"| {line} |\n" for line in lines)
    if format == "latex":
        escapes = str.maketrans(_LATEX)
        top, *body = (
            " & ".join(c.translate(escapes) for c in row) + r" \\" for row in (header, *rows)
        )
        start = rf"\begin{{tabular}}{{{'l' * labels}{'r' * numbers}}}"
        return "\n".join([start, r"\hline", top, r"\hline", *body, r"\hline", r"\end{tabular}", ""])
    if format == "csv":
        flat = table.reset_index(allow_duplicates=True)
        return flat.map(_inert).rename(columns=_inert).to_csv(index=False, lineterminator="\n")
    raise OptionError(f"format must be markdown, csv or latex, not {format!r}")


def _inert(value: Any) -> Any:
    """A spreadsheet would run text that starts like a formula."""
    return (
        f"'{value}" if isinstance(value, str) and re.match(r"\s*[=+\-@]|[\t\r]", value) else value
    )


def format_of(path: str) -> str:
    if (suffix := Path(path).suffix.lower()) not in SUFFIXES:
        raise OptionError(f"{path} must end in .md, .csv or .tex")
    return SUFFIXES[suffix]


def plain_text(table: pd.DataFrame) -> str:
    header, rows, labels = cells(table)
    widths = [max(map(len, column)) for column in zip(header, *rows)]
    return "\n".join(
        "  ".join(
            c.ljust(w) if j < labels else c.rjust(w) for j, (c, w) in enumerate(zip(row, widths))
        )
        for row in (header, *rows)
    )
