"""Charts of a result, as SVG. They are simple enough that a run need not wait for Matplotlib."""

import base64
from collections.abc import Sequence
from html import escape
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from nos_dask.results.tables import show

if TYPE_CHECKING:
    from nos_dask.results.result import Result

_WIDTH, _LEFT, _RIGHT, _ROW = 640, 200, 620, 22
_COLOURS = ("#1f5fa8", "#d97706", "#6b7280")
_MOST_ROWS = 60


def data_url(svg: str) -> str:
    return f"data:image/svg+xml;base64,{base64.b64encode(svg.encode()).decode()}"


def _svg(height: float, shapes: Sequence[str]) -> str:
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{_WIDTH}" height="{height}" '
        'font-family="sans-serif" font-size="12"><rect width="100%" height="100%" fill="white"/>'
        f"{''.join(shapes)}</svg>"
    )


def _text(x: float, y: float, text: str, anchor: str = "end", colour: str = "#222") -> str:
    text = show(text) if len(text) <= 32 else show(text[:31]) + "…"
    place = f'x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}"'
    return f'<text {place} fill="{colour}">{escape(text)}</text>'


def _box(x: float, y: float, width: float, height: float, colour: str) -> str:
    return (
        f'<rect x="{x:.1f}" y="{y:.1f}" width="{width:.1f}" height="{height:.1f}" fill="{colour}"/>'
    )


def _legend(names: Sequence[str]) -> list[str]:
    return [_text(_LEFT + 130 * i, 14, f"■ {n}", "start", _COLOURS[i]) for i, n in enumerate(names)]


def _label(key: object) -> str:
    return ", ".join(map(str, key)) if isinstance(key, tuple) else str(key)


def intervals(series: dict[str, pd.DataFrame]) -> str:
    """Estimates with their intervals, from tables with coef, lower and upper."""
    tables = [table.head(_MOST_ROWS) for table in series.values()]
    low, high = min(t["lower"].min() for t in tables), max(t["upper"].max() for t in tables)
    span = high - low or 1.0

    def across(value: float) -> float:
        return _LEFT + 10 + (value - low) / span * (_RIGHT - _LEFT - 30)

    row = _ROW + 8 * (len(tables) - 1)
    bottom = 24 + row * len(tables[0])
    step = 10 ** np.floor(np.log10(span / 3))
    step *= next(m for m in (1, 2, 5, 10) if span / (step * m) <= 7)
    shapes = _legend(list(series))
    for tick in np.arange(np.ceil(low / step), np.floor(high / step) + 1) * step + 0.0:
        shapes.append(_box(across(tick), 22, 1, bottom - 22, "#888" if tick == 0 else "#e5e7eb"))
        shapes.append(_text(across(tick), bottom + 14, f"{tick:.6g}", "middle"))
    for i, key in enumerate(tables[0].index):
        shapes.append(_text(_LEFT - 6, 28 + row * (i + 0.5), _label(key)))
        for j, (table, colour) in enumerate(zip(tables, _COLOURS)):
            y = 24 + row * i + _ROW / 2 + 8 * j
            lower, coef, upper = (
                across(table[name].iloc[i]) for name in ("lower", "coef", "upper")
            )
            shapes.append(_box(lower, y - 1, upper - lower, 2, colour))
            shapes.append(f'<circle cx="{coef:.1f}" cy="{y:.1f}" r="3.5" fill="{colour}"/>')
    return _svg(bottom + 22, shapes)


def bars(table: pd.DataFrame, labels: Sequence[str] = ()) -> str:
    """One bar a row, with the columns stacked."""
    scale = (_RIGHT - _LEFT - 60) / (table.sum(axis=1).max() or 1)
    shapes = _legend(list(table.columns))
    for i, (key, values) in enumerate(table.iterrows()):
        x, y = float(_LEFT), 24 + _ROW * i
        shapes.append(_text(_LEFT - 6, y + 13, _label(key)))
        for value, colour in zip(values, _COLOURS):
            shapes.append(_box(x, y, value * scale, _ROW - 5, colour))
            x += value * scale
        shapes += [_text(x + 5, y + 13, label, "start") for label in labels[i : i + 1]]
    return _svg(28 + _ROW * len(table), shapes)


def plots_of(result: "Result") -> dict[str, str]:
    """Each chart by its title."""
    beside = {"scan": result.scan.summary} if result.scan else {}
    charts = {"Effects": intervals({result.method: result.summary} | beside)}
    if result.groups:
        charts["Effects by group"] = intervals({result.method: result.groups.summary})
    charts["Shares of the variance"] = bars(result.shares)
    if (sample := result.evidence.sample) is not None:
        doublings = np.floor(np.log2(sample.expansion)).astype(int)
        first = doublings.min()
        counts = np.bincount(doublings - first, sample.counts).astype(int)
        spans = [
            f"{2.0**k:,.6g} to {2.0 ** (k + 1):,.6g}" for k in range(first, first + len(counts))
        ]
        table = pd.DataFrame({"draws": counts}, spans)
        charts["Sampling weights"] = bars(table, [f"{count:,}" for count in counts])
    return charts
