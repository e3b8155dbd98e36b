"""Jumps, kinks and ripples along one input: what polynomials of low degree cannot follow.

The residuals are summed into narrow bins, where every threshold can be tried at once.
"""

from functools import cache
from typing import NamedTuple

import numpy as np

from nos_dask.learners.jit import compiled
from nos_dask.learners.refit.axes import Axis
from nos_dask.learners.refit.leastsquares import LeastSquares
from nos_dask.learners.refit.rows import Rows
from nos_dask.learners.refit.signals import Signals, by_chance, evidence
from nos_dask.learners.refit.terms import Op

BINS = 256
_SMOOTH, _RIPPLED, _FINEST = 10, 18, 64  # degrees
BY_CHANCE = 24.0  # the largest squared z among some thousands of thresholds
_FEWEST_ROWS = 5


class Bins(NamedTuple):
    codes: np.ndarray
    means: np.ndarray
    edges: np.ndarray  # between each bin that holds rows and the next
    filled: np.ndarray
    counts: np.ndarray

    @classmethod
    def of(cls, axis: Axis, rows: Rows) -> "Bins":
        assert axis.coordinate is not None
        values, coordinate = rows.bind(axis.graph, [axis.input, axis.coordinate]).table()
        codes, (counts, total, least, most) = _bin(values, coordinate)
        filled = np.flatnonzero(counts)
        edges = most[filled][:-1] + (least[filled][1:] - most[filled][:-1]) / 2
        return cls(codes, total[filled] / counts[filled], edges, filled, counts[filled])


class Finding(NamedTuple):
    score: float  # a squared z
    op: Op | None  # None for a ripple, which more polynomials would follow
    at: float = 0.0
    share_above: float = 0.0
    degree: int = 0


@cache
def _legendre() -> np.ndarray:
    return np.polynomial.legendre.legvander((np.arange(BINS) + 0.5) * 2 / BINS - 1, _FINEST)


def bin_sums(bins: Bins, parent: np.ndarray, fit: LeastSquares, signals: Signals) -> np.ndarray:
    """In each bin, the squares of `parent`, and then its products with each signal."""
    weighted = parent if fit.weight is None else (parent * fit.weight).astype(np.float32)
    return _sum_by_bin(bins.codes, parent, weighted, signals.left)[bins.filled]


def best_split(sums: np.ndarray, signals: Signals) -> float:
    """A quick look: the squared z of the best threshold, whether or not a curve would do."""
    totals = np.cumsum(sums, axis=0)
    share = totals[:-1, :1] / max(totals[-1, 0], 1e-30)
    gaps = totals[:-1, 1:] - share * totals[-1, 1:]
    norms = np.maximum(totals[:-1, :1] * (1 - share), 1e-6 * totals[-1, 0] + 1e-30)
    return float(np.max(gaps**2 / norms / signals.noise, initial=0))


def spike(bins: Bins, sums: np.ndarray, signals: Signals) -> list[Finding]:
    """Steps on both sides of a bin that stands out, as one does between two near thresholds."""
    scores = evidence(sums[:, 1:] ** 2 / (sums[:, :1] + 1e-12 * signals.mass) / signals.noise)
    j = int(np.argmax(scores * (bins.counts >= _FEWEST_ROWS)))
    if scores[j] < max(BY_CHANCE, 2 * np.sort(scores)[-3:][0]):
        return []
    edges = (k for k in (j - 1, j) if 0 <= k < len(bins.edges))
    share = 1 - np.cumsum(bins.counts) / bins.counts.sum()
    return [Finding(float(scores[j]), Op.STEP, float(bins.edges[k]), share[k]) for k in edges]


def scan(bins: Bins, sums: np.ndarray, signals: Signals, between: float) -> Finding | None:
    """The best break in the coefficient of a parent, or else the sign of a ripple."""
    if len(bins.filled) <= 6:
        return None
    root, noise = np.sqrt(sums[:, 0] + 1e-12 * signals.mass), signals.noise_of(between)
    raw, smooth = bins.means - np.median(bins.means), min(_SMOOTH, len(root) // 3)
    curves = np.column_stack([raw, _legendre()[bins.filled, : min(_RIPPLED + 1, len(root) - 1)]])
    curves = np.linalg.qr(curves * root[:, None])[0]
    left = sums[:, 1:] / root[:, None] / np.sqrt(noise)
    along = curves.T @ left
    # Beyond a fine curve, and then beyond a straight line if it beats a coarse curve.
    for degree, rival in ((smooth, along[smooth + 2 :]), (0, 1.5 * along[2:5])):
        null = curves[:, : degree + 2]
        beyond = left - null @ along[: degree + 2]
        found = _best_break(bins, root, beyond, null, np.sum(rival**2, axis=0) / 2)
        if found and signals.may_matter(found[1]):
            return found[0]
    beyond = left - curves[:, : smooth + 2] @ along[: smooth + 2]
    return _ripple(beyond, root, bins, smooth, signals)


def _best_break(
    bins: Bins, root: np.ndarray, left: np.ndarray, null: np.ndarray, rival: np.ndarray
) -> tuple[Finding, np.ndarray] | None:
    """With its gain in each signal, which must exceed `rival`."""
    raw = bins.means - np.median(bins.means)
    # Sums over the bins above each edge give every step's and every hinge's products.
    both = np.column_stack([root, left, null]) * root[:, None]
    steps, first = (np.cumsum(own[::-1], axis=0)[-2::-1] for own in (both, both * raw[:, None]))
    knots = bins.edges - np.median(bins.means)
    hinges = first - knots[:, None] * steps
    second = np.cumsum((both[:, 0] * raw**2)[::-1])[-2::-1]
    hinges[:, 0] = second - 2 * knots * first[:, 0] + knots**2 * steps[:, 0]
    above, count = np.cumsum(bins.counts[::-1])[-2::-1], left.shape[1]
    allowed = np.minimum(above, bins.counts.sum() - above) >= _FEWEST_ROWS
    best, score = None, BY_CHANCE
    for op, table in ((Op.STEP, steps), (Op.HINGE, hinges)):
        norms = table[:, 0] - np.sum(table[:, 1 + count :] ** 2, axis=1)
        norms = np.where(allowed & (norms > 1e-9 * table[:, 0]), norms, np.inf)
        gains = table[:, 1 : 1 + count] ** 2 / norms[:, None]
        scores = evidence(gains * (gains > rival))
        if scores[j := int(np.argmax(scores))] > score:
            score, share = float(scores[j]), above[j] / bins.counts.sum()
            best = Finding(score, op, float(bins.edges[j]), share), gains[j]
    return best


def _ripple(
    left: np.ndarray, root: np.ndarray, bins: Bins, smooth: int, signals: Signals
) -> Finding | None:
    dof = len(root) - smooth - 2
    if np.sum(left**2, axis=0).max() < by_chance(dof, 1e-4):
        return None
    curves = np.linalg.qr(_legendre()[bins.filled, : len(root) - 1] * root[:, None])[0]
    gains = np.cumsum((curves.T @ left) ** 2, axis=0)
    degree = int(np.argmax(gains.max(axis=1) - 3 * np.arange(len(gains))))
    score = gains[degree].max() - by_chance(degree - smooth, 1e-5)
    matters = score > 0 and signals.may_matter(gains[degree] - degree + smooth)
    return Finding(score, None, degree=degree) if matters else None


def axis_of(finding: Finding, along: Axis) -> Axis:
    graph, share = along.graph, finding.share_above
    if finding.op == Op.STEP:
        term = graph.node(Op.STEP, along.input, a=finding.at, b=share)
    else:  # it opens toward the smaller side, which keeps it apart from the straight line
        slope = graph.constants[along.degrees[0][0], 1] * (1 if share < 0.5 else -1)
        term = graph.node(Op.HINGE, along.input, a=finding.at, b=slope)
    axis = Axis.single(graph, term, along.columns)
    axis.between, axis.is_derived = along.between, along.is_derived
    return axis


@compiled
def _bin(values: np.ndarray, coordinate: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    codes, table = np.empty(len(values), np.uint8), np.zeros((4, BINS))
    table[2], table[3] = np.inf, -np.inf
    for i in range(len(values)):
        codes[i] = code = min(int((coordinate[i] + 1) * (BINS / 2)), BINS - 1)
        table[0, code] += 1
        table[1, code] += values[i]
        table[2, code], table[3, code] = (
            min(table[2, code], values[i]),
            max(table[3, code], values[i]),
        )
    return codes, table


@compiled
def _sum_by_bin(
    codes: np.ndarray, parent: np.ndarray, weighted: np.ndarray, left: np.ndarray
) -> np.ndarray:
    sums = np.zeros((BINS, 1 + len(left)))
    for i in range(len(codes)):
        own = sums[codes[i]]
        own[0] += parent[i] * weighted[i]
        for j in range(len(left)):
            own[1 + j] += parent[i] * left[j, i]
    return sums
