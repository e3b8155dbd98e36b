"""The charts of a result."""

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from nos_dask.results import averages
from nos_dask.results.drawing import ROW, Chart, Plot, Plots
from nos_dask.results.drawing import data_url as data_url
from nos_dask.results.findings import Findings
from nos_dask.results.tables import show

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_ROWS = 60
_APART = 6  # points between two series in one row
_CURVE_ROWS = 11  # its height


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


def paired_bars(table: pd.DataFrame, note: str) -> Plot:
    """Two bars a row, one for each column."""
    marks = partial(_draw_paired_bars, table)
    return Plot.of(Chart(table.index, list(table.columns), marks, note=note))


def _draw_paired_bars(table: pd.DataFrame, axes: "Axes", colours: Sequence[str]) -> None:
    for shift, (name, values), colour in zip((-0.2, 0.2), table.items(), colours):
        y = np.arange(len(table)) + shift
        axes.hlines(y, 0, values, colour, linewidth=0.35 * ROW, capstyle="butt", label=name)
    axes.set_xlim(0, 1.05 * table.to_numpy().max())


def curve(table: pd.DataFrame, name: str) -> Plot:
    """An effect along a control, within its band."""
    marks, note = partial(_draw_curve, table, name), show(table.index.name)
    return Plot.of(Chart(pd.RangeIndex(_CURVE_ROWS), [name], marks, note=note, is_plane=True))


def _draw_curve(table: pd.DataFrame, name: str, axes: "Axes", colours: Sequence[str]) -> None:
    axes.fill_between(
        table.index, table["lower"], table["upper"], color=colours[0], alpha=0.2, lw=0
    )
    axes.plot(table.index, table["coef"], color=colours[0], label=name)
    low, high = axes.get_ylim()
    if low < 0 < high:
        axes.axhline(0, color="#888888", linewidth=0.8, zorder=1)


def plots_of(result: Findings) -> Plots:
    others = {"scan": result.scan, "subsample": result.subsample}
    beside = {name: own.summary for name, own in others.items() if own}
    charts = Plots(Effects=intervals({result.method: result.summary} | beside))
    if result.groups:
        charts["Effects by group"] = intervals({result.method: result.groups.summary})
    names = result.facts.treatments
    for name in names if result.facts.along else ():
        own = result.curve.loc[name] if len(names) > 1 else result.curve
        charts["Curve" + f" of {name}" * (len(names) > 1)] = curve(own, name)
    if overlap := result.evidence.overlap:
        arms = averages.arms_of(result.facts)
        for k in range(len(arms) == 2, len(arms)):
            note = f"Share of rows, by their chance of {show(arms.name)} = {show(str(arms[k]))}"
            title = "Overlap" + f" of {arms[k]}" * (len(arms) > 2)
            charts[title] = paired_bars(averages.chances_table(overlap, arms, k), note)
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
