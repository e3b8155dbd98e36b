"""The charts of a result."""

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from nos_dask.results.drawing import ROW, Chart, Plot, Plots
from nos_dask.results.drawing import data_url as data_url
from nos_dask.results.findings import Findings

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_ROWS = 60
_APART = 6  # points between two series in one row


def intervals(series: dict[str, pd.DataFrame]) -> Plot:
    """Estimates with their intervals, from tables with coef, lower and upper."""
    keys = next(iter(series.values())).index
    note = f"The first {_MOST_ROWS} of {len(keys):,} rows" if len(keys) > _MOST_ROWS else ""
    row = ROW + _APART * (len(series) - 1)
    marks = partial(_draw_intervals, series, _APART / row)
    return Plot.of(Chart(keys[:_MOST_ROWS], list(series), marks, row, note))


def _draw_intervals(
    series: dict[str, pd.DataFrame], apart: float, axes: "Axes", colours: Sequence[str]
) -> None:
    for j, ((name, table), colour) in enumerate(zip(series.items(), colours)):
        lower, coef, upper = table[["lower", "coef", "upper"]].head(_MOST_ROWS).to_numpy().T
        y = np.arange(len(coef)) + (j - (len(series) - 1) / 2) * apart
        axes.hlines(y, lower, upper, colour, linewidth=1.5)
        axes.plot(coef, y, "o", color=colour, markersize=4.5, label=name)
    low, high = axes.get_xlim()
    if low < 0 < high:
        axes.axvline(0, color="#888888", linewidth=0.8, zorder=1)


def bars(table: pd.DataFrame, labels: Sequence[str] = ()) -> Plot:
    """One bar a row, with the columns stacked."""
    marks = partial(_draw_bars, table, labels)
    return Plot.of(Chart(table.index, list(table.columns), marks, has_scale=False))


def _draw_bars(
    table: pd.DataFrame, labels: Sequence[str], axes: "Axes", colours: Sequence[str]
) -> None:
    y, ends = np.arange(len(table)), np.zeros(len(table))
    for (name, values), colour in zip(table.items(), colours):
        starts, ends = ends, ends + values.to_numpy()
        # Thick lines are one artist, where bars would be one each.
        axes.hlines(y, starts, ends, colour, linewidth=ROW - 4, capstyle="butt", label=name)
    longest = np.nanmax(ends, initial=0) or 1
    axes.set_xlim(0, longest * (1.15 if labels else 1))
    for i, label in enumerate(labels):
        axes.text(ends[i] + 0.015 * longest, i, label, va="center_baseline")


def plots_of(result: Findings) -> Plots:
    others = {"scan": result.scan, "subsample": result.subsample}
    beside = {name: own.summary for name, own in others.items() if own}
    charts = Plots(Effects=intervals({result.method: result.summary} | beside))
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
