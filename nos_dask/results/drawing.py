"""Drawing a chart: as SVG in a fixed style, or as a figure in the user's own.

The first chart imports Matplotlib.
"""

import base64
import html
import io
import logging
import os
import re
import sys
import threading
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from itertools import accumulate
from types import ModuleType
from typing import TYPE_CHECKING, Any, NamedTuple, Self, cast

import pandas as pd

from nos_dask.results.tables import show

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

# In points. The layout is fixed, since a layout engine would draw each chart twice.
_WIDTH, _FONT, ROW, _MARGIN = 440, 9, 17, 20
_LETTER = 0.65 * _FONT  # a little over the mean, since the viewer chooses the font
_LONGEST_NAME = 32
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


class Chart(NamedTuple):
    """A row for each key, under the names of the series."""

    keys: pd.Index
    series: Sequence[str]
    marks: Callable[["Axes", Sequence[str]], None]  # draws the series, in these colours
    row: float = ROW
    note: str = ""
    has_scale: bool = True  # in the SVG
    is_plane: bool = False  # whether it has two scales, and `keys` only set its height


def _write(axes: "Axes", x: float, y: float, text: str, **style: Any) -> None:
    axes.text(x, y, text, va="center_baseline", parse_math=False, **style)


def _frame(chart: Chart) -> tuple["Figure", "Axes"]:
    from matplotlib.figure import Figure

    keys, series, row, note = chart.keys, chart.series, chart.row, chart.note
    labels = [] if chart.is_plane else [_label(key) for key in keys]
    left = max((sum(_widths(label)) for label in labels), default=2 * _MARGIN * chart.is_plane)
    left += _MARGIN
    rows, bottom = max(len(keys), 1), _MARGIN + ROW * bool(note)
    across, height = _WIDTH - left - _MARGIN, bottom + row * rows + _MARGIN
    figure = Figure((_WIDTH / 72, height / 72))
    box = left / _WIDTH, bottom / height, across / _WIDTH, row * rows / height
    axes = figure.add_axes(box, frameon=False)
    if chart.is_plane:
        axes.yaxis.set_major_formatter("{x:.6g}")
        axes.yaxis.grid(color="#e5e7eb")
    else:  # plain text costs a fraction of what ticks and a legend do
        axes.set_ylim(rows - 0.5, -0.5)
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
        _write(axes, 0.5, ROW / 2 / height, note, ha="center", transform=figure.transFigure)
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


def _as_svg(figure: "Figure") -> str:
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


def data_url(svg: str) -> str:
    return f"data:image/svg+xml;base64,{base64.b64encode(svg.encode()).decode()}"


class Plot(str):
    """A chart as SVG text, which a notebook shows as a picture."""

    _chart: Chart

    @classmethod
    def of(cls, chart: Chart) -> Self:
        with _own_style():
            figure, axes = _frame(chart)
            chart.marks(axes, _COLOURS)
            if chart.has_scale:
                _scale(axes)
            else:
                axes.set_axis_off()
            made = cls(_as_svg(figure))
        made._chart = chart
        return made

    def figure(self, ax: "Axes | None" = None) -> "Figure":
        """Draw it anew under your Matplotlib settings, with ordinary ticks and a legend.

        It goes into the axes `ax`, or else into a new pyplot figure.
        """
        from matplotlib import colors, pyplot

        chart, rows = self._chart, max(len(self._chart.keys), 1)
        if ax is None:
            size = pyplot.rcParams["figure.figsize"][0], 1.5 + 1.2 * chart.row * rows / 72
            ax = pyplot.subplots(figsize=size, layout="constrained")[1]
        chart.marks(ax, [colors.to_hex(f"C{j}") for j in range(len(chart.series))])
        if not chart.is_plane:
            ax.set_yticks(range(len(chart.keys)), list(map(_label, chart.keys)), parse_math=False)
            ax.set_ylim(rows - 0.5, -0.5)
        ax.set_xlabel(chart.note, parse_math=False)
        for name in ax.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False).get_texts():
            name.set_parse_math(False)
        return cast("Figure", ax.figure)

    def __repr__(self) -> str:
        return "<a chart, as SVG text>"

    def _repr_svg_(self) -> str:
        return str(self)


class Plots(dict[str, Plot]):
    """Charts by title."""

    def _repr_html_(self) -> str:
        """As images, since the ids and styles of inline SVG would reach each other and the page."""
        pairs = ((html.escape(title), data_url(plot)) for title, plot in self.items())
        return "".join(f'<h4>{title}</h4><img alt="{title}" src="{url}">' for title, url in pairs)
