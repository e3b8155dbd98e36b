"""Constants inside the terms, which least squares cannot set: thresholds, knots and directions.

Half a bin of error in a jump's threshold would be most of the bias, so each is tuned to the rows.
"""

from typing import NamedTuple

import numpy as np

from nos_dask.learners.refit.leastsquares import LeastSquares
from nos_dask.learners.refit.signals import Signals, by_chance
from nos_dask.learners.refit.terms import Op

_WINDOW, _WINDOW_ROWS = 0.04, 40_000  # this share of at most so many rows, on each side
_BLURRED = 12.0  # a small jump's threshold is off by about this many rows over its square
_WORTH_MOVING = 4.0
_NUDGE = 0.03  # in standard deviations, as is the next
_LONGEST_MOVE = 0.3


class Dial(NamedTuple):
    """A sum that can be shifted through the first constant of `shifted`."""

    shifted: int
    unit: float  # the shift of that constant which lowers the sum by one standard deviation
    knobs: list[int]  # nodes whose first constants are tuned
    parts: list[int]  # what each of them multiplies
    rates: np.ndarray  # the change in a knob that adds one of its part to the sum
    spreads: np.ndarray  # of the parts


def turn(dials: list[Dial], fit: LeastSquares, signals: Signals) -> list[int]:
    """One Gauss-Newton step in them all. Returns the nodes that moved."""
    graph, rows, turns = fit.graph, fit.rows, list[tuple[Dial, int, list[int]]]()
    first = max(rows.columns) + 1
    for dial in dials:
        if slope := _slope(dial, fit, signals):
            rows.columns[place := first + len(turns)] = slope[0]
            column = graph.node(Op.COLUMN, b=place)
            turns.append((dial, slope[1], [graph.product([column, part]) for part in dial.parts]))
    if not turns:
        return []
    terms, moved = [term for _, _, own in turns for term in own], []
    gram, products = fit.audition(terms)
    for place in range(first, first + len(turns)):
        del rows.columns[place]
    owner = np.repeat(np.arange(len(turns)), [len(own) for _, _, own in turns])
    for signal in {signal for _, signal, _ in turns}:
        at = np.flatnonzero([turns[k][1] == signal for k in owner])
        own = gram[np.ix_(at, at)]
        inverse = np.linalg.inv(own + 1e-3 * np.diag(own.diagonal()))
        steps = inverse @ products[at] @ signals.contrast.T
        for k in np.unique(owner[at]):
            dial, mine = turns[k][0], np.flatnonzero(owner[at] == k)
            explained = steps[mine].T @ np.linalg.solve(inverse[np.ix_(mine, mine)], steps[mine])
            step, gain = steps[mine, signal], explained[signal, signal] / signals.noise[signal]
            if gain > by_chance(len(step), 0.02) and signals.matters(explained):
                step /= max(1, np.linalg.norm(step * dial.spreads) / _LONGEST_MOVE)
                graph.constants[dial.knobs, 0] += step * dial.rates
                moved += dial.knobs
    return moved


def _slope(dial: Dial, fit: LeastSquares, signals: Signals) -> tuple[np.ndarray, int] | None:
    """The fit's derivative in the dial's sum, for the signal where it is steepest."""
    graph, at = fit.graph, fit.graph.constants[dial.shifted, 0]
    users = np.flatnonzero(graph.built_on([dial.shifted])[fit.terms])
    if not len(users):
        return None
    curves, sides = fit.coefficients[users] @ signals.contrast.T, []
    for nudge in (-_NUDGE, _NUDGE):
        graph.constants[dial.shifted, 0] = at + nudge * dial.unit
        sides.append(fit.rows.combined(graph, [fit.terms[j] for j in users], curves))
    graph.constants[dial.shifted, 0] = at
    slopes = (sides[0] - sides[1]) / (2 * _NUDGE)
    signal = int(np.argmax(slopes.var(axis=1) / signals.noise))
    return slopes[signal].astype(np.float32), signal


def move_step(step: int, input: int, fit: LeastSquares, signals: Signals) -> bool:
    """Put the threshold where the present coefficients fit best. Says whether it moved."""
    near, values, jumps = _around(step, input, fit, signals)
    if len(near) < 2:
        return False
    is_above = values > fit.graph.constants[step, 0]
    weight = 1 if fit.weight is None else fit.weight[near]
    as_below = signals.left[:, near] + weight * jumps * is_above
    # What it costs to count each row as above, not below.
    cost = np.sum(jumps * (weight * jumps - 2 * as_below) / signals.noise[:, None], axis=0)
    totals = np.cumsum(cost[::-1])[-2::-1]
    totals[np.diff(values) == 0] = np.inf
    j = int(np.argmin(totals))
    if totals[j] > cost[is_above].sum() - _WORTH_MOVING:
        return False
    below, above = values[j : j + 2]
    fit.graph.constants[step, 0] = min(below + (above - below) / 2, np.nextafter(above, below))
    return True


def misplaced(step: int, input: int, fit: LeastSquares, signals: Signals) -> float:
    """What a threshold's error adds to the sum of e w in as many new rows as were fitted.

    About one row falls on the wrong side, or several where the jump is small beside the noise.
    """
    _, values, jumps = _around(step, input, fit, signals)
    sizes = np.sum(jumps**2, axis=0)
    if not sizes.any() or np.mean(np.diff(values) == 0) > 0.5:  # no new row falls between ties
        return 0.0
    products = np.abs(jumps[0] * jumps[signals.partners]).mean(axis=0)
    return float(np.average(products * (1 + _BLURRED / (sizes + 1e-30)), weights=sizes))


def _around(step: int, input: int, fit: LeastSquares, signals: Signals) -> tuple[np.ndarray, ...]:
    """The rows near a threshold in the order of their values, those, and each signal's jump."""
    graph, at = fit.graph, float(fit.graph.constants[step, 0])
    users = np.flatnonzero(graph.built_on([step])[fit.terms])
    if not len(users):
        return users, np.zeros(0), np.zeros((len(signals.left), 0))
    values = fit.rows.values(graph, input)
    head = np.sort(values[:4_000])
    reach = max(int(_WINDOW * min(len(head), _WINDOW_ROWS * len(head) / len(values))), 10)
    ends = np.clip(np.searchsorted(head, at) + np.array([-reach, reach]), 0, len(head) - 1)
    low, high = np.where([ends[0] > 0, ends[1] < len(head) - 1], head[ends], [-np.inf, np.inf])
    near = np.flatnonzero((values >= low) & (values <= high))
    near = near[np.argsort(values[near], kind="stable")]
    rows, sides = fit.rows.take(near), []
    coefficients = fit.coefficients[users] @ signals.contrast.T
    for forced in (-np.inf, np.inf):
        graph.constants[step, 0] = forced
        sides.append(rows.combined(graph, [fit.terms[j] for j in users], coefficients))
    graph.constants[step, 0] = at
    return near, values[near], sides[0] - sides[1]
