"""Cycles along one control, such as the days and weeks in a timestamp."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import fft

from nos_dask.learners.refit.axes import Axis
from nos_dask.learners.refit.cells import cell_sums
from nos_dask.learners.refit.leastsquares import LeastSquares
from nos_dask.learners.refit.scouting.audition import Nominee
from nos_dask.learners.refit.scouting.dials import Dial
from nos_dask.learners.refit.scouting.look import Look
from nos_dask.learners.refit.signals import Signals, by_chance
from nos_dask.learners.refit.terms import Op

_BINS = 8_192
_PADDING = 4
_FEWEST_CYCLES = 6  # fewer are left to polynomials
_HARMONICS = 16
_LONGEST_SPAN = 5  # in standard deviations: a clock is spread more evenly than a bell
_THRESHOLD = by_chance(2, 1e-3 / _BINS)


class Peak(NamedTuple):
    along: Axis
    score: float = 0.0  # a squared z
    rate: float = 0.0  # cycles in a standard deviation


def nominees(look: Look, active: list[Axis], least: float) -> Iterator[Nominee]:
    numbers = list(filter(look.is_number, active))
    for found in list(
        look.fit.rows.each(lambda axis: _peak(axis, look.fit, look.signals), numbers)
    ):
        if found.score > max(least, _THRESHOLD):
            axis, dial = _axis_of(found)
            look.tuner.add_dial(dial)
            for term in axis.factors(1):
                yield Nominee(found.score, (axis,), 1, term, _THRESHOLD / 2, is_tuned=True)


def _peak(along: Axis, fit: LeastSquares, signals: Signals) -> Peak:
    """Of the periodogram."""
    values = fit.rows.values(fit.graph, along.degrees[0][0])
    low, width = values.min(), float(np.ptp(values)) * (1 + 1e-6)
    if not 0 < width < _LONGEST_SPAN:
        return Peak(along)
    codes = np.minimum((values - low) * np.float32(_BINS / width), _BINS - 1).astype(np.int32)
    sums = cell_sums(codes, _BINS, np.ones_like(values), fit.weight, signals.left)
    spectrum = fft.rfft(sums[:, 2 : 2 + len(signals.left)].T.astype(np.float32), _PADDING * _BINS)
    power = np.max(np.abs(spectrum) ** 2 / signals.noise_of(along.between)[:, None], axis=0)
    # Whole numbers repeat every peak at higher frequencies, so the first is taken.
    top = int(np.argmax(power > 0.9 * power.max()))
    top += int(np.argmax(power[top : top + _PADDING]))
    if top < _FEWEST_CYCLES * _PADDING:
        return Peak(along)
    return Peak(along, float(2 * power[top] / signals.mass), top / _PADDING / width)


def _axis_of(found: Peak) -> tuple[Axis, Dial]:
    """The harmonics of a cycle, and the dial of its length."""
    along, _, rate = found
    graph, raw = along.graph, along.degrees[0][0]
    start = graph.node(Op.AFFINE, raw, b=rate)
    phase = graph.node(Op.ADD, start, raw, a=0)
    degrees = [
        [graph.node(Op.WAVE, graph.node(Op.AFFINE, phase, b=k), a=lag) for lag in (0, 0.25)]
        for k in range(1, _HARMONICS + 1)
    ]
    axis = Axis(
        graph, phase, along.columns, degrees, _HARMONICS, is_derived=True, between=along.between
    )
    per_radian = np.array([1 / (2 * np.pi)])
    return axis, Dial(start, float(per_radian[0]) / rate, [phase], [raw], per_radian, np.ones(1))
