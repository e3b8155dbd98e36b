"""Charts of a result, as Matplotlib figures and as SVG. The first chart imports Matplotlib."""

import base64
import io
import logging
import os
import re
import sys
import threading
import unicodedata
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from itertools import accumulate
from types import ModuleType
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from nos_dask.results.findings import Findings
from nos_dask.results.tables import show

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

# In points. The layout is fixed, since a layout engine would draw each chart twice.
_WIDTH, _FONT, _ROW, _MARGIN = 440, 9, 17, 20
_LETTER = 0.65 * _FONT  # a little over the mean, since the viewer chooses the font
_LONGEST_NAME, _MOST_ROWS = 32, 60
_COLOURS = ("#1f5fa8", "#d97706", "#6b7280")
_STYLE = {
    "font.size": _FONT,
    "font.sans-serif": ["DejaVu Sans"],
    "text.color": "#222222",
    "svg.fonttype": "none",  # text stays text, so the viewer's fonts supply every script
    "svg.hashsalt": "nos_dask",  # or else ids are random
}
_DRAWING = threading.RLock()  # Matplotlib's settings belong to the whole process


@cache
def _matplotlib() -> ModuleType:
    """Neither an unusable home folder nor an unknown backend matters here, so neither is heard of.

    A notebook names its own backend to the commands that it starts, which may not have it.
    """
    log = logging.getLogger("matplotlib")
    level = log.level
    backend = None if "matplotlib" in sys.modules else os.environ.pop("MPLBACKEND", None)
    log.setLevel(logging.ERROR)
    try:
        import matplotlib.figure
    finally:
        log.setLevel(level)
        if backend:
            os.environ["MPLBACKEND"] = backend
    if backend:
        with suppress(ValueError):
            matplotlib.rcParams["backend"] = backend
    return matplotlib


@contextmanager
def _own_style() -> Iterator[None]:
    """A user's settings neither reach a chart nor are changed by it."""
    with _DRAWING:
        matplotlib = _matplotlib()
        defaults = matplotlib.rcParamsDefault
        settings = {key: defaults[key] for key in defaults if key != "backend"}
        with matplotlib.rc_context(settings | _STYLE):
            yield


def _widths(text: str) -> list[float]:
    """Rough widths of the characters, the same whatever fonts are installed."""
    wide = (c in "mwMW%@" or unicodedata.east_asian_width(c) in "WF" for c in text)
    return [_LETTER * (1.6 if is_wide else 1) for is_wide in wide]


def _fitting(text: str, letters: int) -> str:
    return text[: sum(end <= (letters + 0.5) * _LETTER for end in accumulate(_widths(text)))]


def _label(key: object) -> str:
    """A long name loses its middle: names that start alike differ at their ends."""
    text = show(", ".join(map(str, key)) if isinstance(key, tuple) else str(key))
    text = re.sub("[\ufffe\uffff]", "\ufffd", text)  # XML cannot hold these
    if _fitting(text, _LONGEST_NAME) == text:
        return text
    half = _LONGEST_NAME // 2
    return f"{_fitting(text, half)}…{_fitting(text[::-1], half - 1)[::-1]}"


def _write(axes: "Axes", x: float, y: float, text: str, **style: Any) -> None:
    axes.text(x, y, text, va="center_baseline", parse_math=False, **style)


def _frame(
    keys: pd.Index, series: Sequence[str], row: float, note: str = ""
) -> tuple["Figure", "Axes"]:
    """A row for each key, under the names of the series."""
    from matplotlib.figure import Figure

    labels = [_label(key) for key in keys]
    left = max((sum(_widths(label)) for label in labels), default=0) + _MARGIN
    rows, bottom = max(len(keys), 1), _MARGIN + _ROW * bool(note)
    across, height = _WIDTH - left - _MARGIN, bottom + row * rows + _MARGIN
    figure = Figure((_WIDTH / 72, height / 72))
    box = left / _WIDTH, bottom / height, across / _WIDTH, row * rows / height
    axes = figure.add_axes(box, frameon=False, ylim=(rows - 0.5, -0.5))
    # Plain text costs a fraction of what ticks and a legend do.
    axes.yaxis.set_visible(False)
    beside = axes.get_yaxis_transform()
    for i, label in enumerate(labels):
        _write(axes, -8 / across, i, label, ha="right", transform=beside)
    x, y = left, 1 - _MARGIN / 2 / height
    for name, colour in zip(series, _COLOURS):
        entry = f"■ {_label(name)}"
        _write(axes, x / _WIDTH, y, entry, color=colour, transform=figure.transFigure)
        x += sum(_widths(entry)) + _LETTER * 2
    if note:
        _write(axes, 0.5, _ROW / 2 / height, note, ha="center", transform=figure.transFigure)
    return figure, axes


def _scale(axes: "Axes") -> None:
    """Ticks in full, with no common offset to add, and no more of them than fit."""
    from matplotlib.ticker import MaxNLocator

    low, high = axes.get_xlim()
    room = axes.get_position().width * _WIDTH
    for bins in range(7, 1, -1):
        ticks = MaxNLocator(bins, steps=[1, 2, 5, 10]).tick_values(low, high)
        ticks = [tick for tick in ticks if low <= tick <= high]
        labels = [f"{tick + 0.0:.12g}" for tick in ticks]
        if len(ticks) * (max(map(len, labels)) + 1) * _LETTER <= room:
            break
    axes.set_xticks(ticks, labels)
    axes.tick_params(length=0)
    axes.xaxis.grid(color="#e5e7eb")
    axes.set_axisbelow(True)
    if low < 0 < high:
        axes.axvline(0, color="#888888", linewidth=0.8, zorder=1)


@_own_style()
def intervals_figure(series: dict[str, pd.DataFrame]) -> "Figure":
    """Estimates with their intervals, from tables with coef, lower and upper."""
    keys = next(iter(series.values())).index
    note = f"The first {_MOST_ROWS} of {len(keys):,} rows" if len(keys) > _MOST_ROWS else ""
    apart = 6
    row = _ROW + apart * (len(series) - 1)
    figure, axes = _frame(keys[:_MOST_ROWS], list(series), row, note)
    for j, ((name, table), colour) in enumerate(zip(series.items(), _COLOURS)):
        lower, coef, upper = table[["lower", "coef", "upper"]].head(_MOST_ROWS).to_numpy().T
        y = np.arange(len(coef)) + (j - (len(series) - 1) / 2) * apart / row
        axes.hlines(y, lower, upper, colour, linewidth=1.5)
        axes.plot(coef, y, "o", color=colour, markersize=4.5, label=name)
    _scale(axes)
    return figure


@_own_style()
def bars_figure(table: pd.DataFrame, labels: Sequence[str] = ()) -> "Figure":
    """One bar a row, with the columns stacked."""
    figure, axes = _frame(table.index, list(table.columns), _ROW)
    axes.set_axis_off()
    y, ends = np.arange(len(table)), np.zeros(len(table))
    for (name, values), colour in zip(table.items(), _COLOURS):
        starts, ends = ends, ends + values.to_numpy()
        # Thick lines are one artist, where bars would be one each.
        axes.hlines(y, starts, ends, colour, linewidth=_ROW - 4, capstyle="butt", label=name)
    longest = np.nanmax(ends, initial=0) or 1
    axes.set_xlim(0, longest * (1.15 if labels else 1))
    for i, label in enumerate(labels):
        _write(axes, ends[i] + 0.015 * longest, i, label)
    return figure


def figures_of(result: Findings) -> dict[str, "Figure"]:
    """Each chart by its title."""
    beside = {"scan": result.scan.summary} if result.scan else {}
    charts = {"Effects": intervals_figure({result.method: result.summary} | beside)}
    if result.groups:
        charts["Effects by group"] = intervals_figure({result.method: result.groups.summary})
    charts["Shares of the variance"] = bars_figure(result.shares)
    if (sample := result.evidence.sample) is not None:
        doublings = np.floor(np.log2(sample.expansion)).astype(int)
        first = doublings.min()
        counts = np.bincount(doublings - first, sample.counts).astype(int)
        spans = [
            f"{2.0**k:,.6g} to {2.0 ** (k + 1):,.6g}" for k in range(first, first + len(counts))
        ]
        table = pd.DataFrame({"draws": counts}, spans)
        charts["Sampling weights"] = bars_figure(table, [f"{count:,}" for count in counts])
    return charts


@_own_style()
def as_svg(figure: "Figure") -> str:
    """The same chart gives the same bytes, with no date and no link."""
    from matplotlib.backends.backend_svg import RendererSVG

    class Renderer(RendererSVG):
        def get_text_width_height_descent(
            self, s: str, prop: Any, ismath: Any
        ) -> tuple[float, float, float]:
            """The viewer aligns text. Measuring it here is slow, and warns of missing glyphs."""
            return sum(_widths(s)), _FONT, 0.2 * _FONT

    text, dpi = io.StringIO(), figure.dpi
    no_metadata = dict.fromkeys(("Creator", "Date", "Format", "Type"))
    figure.dpi = 72  # SVG is drawn in points
    try:
        renderer = Renderer(*figure.bbox.size, text, metadata=no_metadata)
        figure.draw(renderer)
        renderer.finalize()
    finally:
        figure.dpi = dpi
    svg = text.getvalue()
    return svg[svg.index("<svg") :]  # the doctype is a link


def intervals(series: dict[str, pd.DataFrame]) -> str:
    return as_svg(intervals_figure(series))


def bars(table: pd.DataFrame, labels: Sequence[str] = ()) -> str:
    return as_svg(bars_figure(table, labels))


def plots_of(result: Findings) -> dict[str, str]:
    return {title: as_svg(figure) for title, figure in figures_of(result).items()}


def data_url(svg: str) -> str:
    return f"data:image/svg+xml;base64,{base64.b64encode(svg.encode()).decode()}"
