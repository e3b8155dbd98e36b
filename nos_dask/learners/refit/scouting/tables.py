"""Structure too fine for polynomials, held in tables with one entry a cell.

The cells are narrow bins of one control, such as a timestamp; pairs of two categories' levels;
or one category's levels, each with its own slope on a control.
"""

from collections.abc import Iterable, Iterator
from itertools import combinations
from typing import NamedTuple, Self

import numpy as np

from nos_dask.learners.refit.axes import MOST_LEVELS, Axis
from nos_dask.learners.refit.basis import may_join
from nos_dask.learners.refit.cells import cell_sums, shared_effect
from nos_dask.learners.refit.leastsquares import LeastSquares
from nos_dask.learners.refit.rows import Rows
from nos_dask.learners.refit.signals import Signals
from nos_dask.learners.refit.terms import Graph, Op

MOST_ENTRIES = 20_000
_BINS, _COARSE_BINS = 4_096, 64
_ROWS_A_BIN = 16
_MOST_SLOPES = 12
_MOST_CROSSED = 10
_CHANCE = 1e-5
_RIDGE = 0.3  # in rows
WORTH_UPDATING = 1e-4  # of a residual variance


class Cells(NamedTuple):
    code: int  # the node that gives a row's cell
    size: int
    parent: int  # the term that each entry multiplies
    axes: tuple[Axis, ...]  # behind both

    @property
    def is_binned(self) -> bool:
        return len(self.axes) == 1


def candidates(
    graph: Graph, active: list[Axis], rows: Rows, known: Iterable[Cells]
) -> Iterator[Cells]:
    bins = min(_BINS, len(rows) // _ROWS_A_BIN // _COARSE_BINS * _COARSE_BINS)
    slopes = [a for a in active if not a.is_derived and (a.coordinate or not a.is_absorbed)][
        :_MOST_SLOPES
    ]

    def with_slopes(cells: Cells) -> Iterator[Cells]:
        for axis in slopes:
            if may_join(axes := (*cells.axes, axis)):
                yield cells._replace(parent=axis.degrees[0][0], axes=axes)

    for cells in known:
        yield from with_slopes(cells) if cells.parent == graph.one else ()
    for axis in active:
        if axis.is_absorbed and axis.levels:
            if axis.levels <= MOST_LEVELS:
                continue
            code, size = axis.code, min(axis.levels, MOST_ENTRIES) + 1
        elif axis.coordinate is not None and not axis.is_derived and bins > _COARSE_BINS:
            code, size = graph.node(Op.AFFINE, axis.coordinate, a=-1, b=bins / 2), bins
        else:
            continue
        if axis.is_absorbed:
            yield from with_slopes(Cells(code, size, graph.one, (axis,)))
        else:
            yield Cells(code, size, graph.one, (axis,))
    coded = sorted((axis for axis in active if axis.levels), key=lambda axis: not axis.is_absorbed)
    for a, b in combinations(coded[:_MOST_CROSSED], 2):
        size = (a.levels + 1) * (b.levels + 1)
        if a.levels * b.levels > MOST_LEVELS and size <= MOST_ENTRIES and may_join((a, b)):
            yield Cells(graph.node(Op.ADD, a.code, b.code, a=a.levels + 1), size, graph.one, (a, b))


def gain(cells: Cells, fit: LeastSquares, signals: Signals) -> float:
    """What the cells explain beyond chance, in the units of a squared z; 0 if that is in doubt."""
    codes, parent = _values(cells, fit)
    # Cells that tell clusters apart would find the clusters' own errors.
    units = fit.rows.cluster if np.prod([axis.between for axis in cells.axes]) > 0.05 else None
    sums = cell_sums(codes, cells.size, parent, fit.weight, signals.left, units)
    gains, chances = shared_effect(sums)
    if chances.min() > _CHANCE:
        return 0.0
    if cells.is_binned:  # a curve would show in wide bins as well
        coarse = sums.reshape(_COARSE_BINS, -1, sums.shape[1]).sum(axis=1)
        gains *= gains > 3 * shared_effect(coarse)[0]
    if not signals.matters(np.sqrt(np.outer(gains, gains))):
        return 0.0
    return float(np.max(gains * (chances <= _CHANCE) / signals.noise))


def _values(cells: Cells, fit: LeastSquares) -> tuple[np.ndarray, np.ndarray]:
    codes, parent = fit.rows.bind(fit.graph, [cells.code, cells.parent]).table()
    return np.clip(codes, 0, cells.size - 1).astype(np.int32), parent


class Table(NamedTuple):
    """It has a column of entries, and so a term, for each response."""

    cells: Cells
    lookups: list[int]
    entries: list[np.ndarray]
    terms: list[int]

    @classmethod
    def of(cls, cells: Cells, graph: Graph, responses: int) -> Self:
        lookups, entries = zip(*(graph.lookup(cells.code, cells.size) for _ in range(responses)))
        terms = [graph.product([own, cells.parent]) for own in lookups]
        return cls(cells, list(lookups), list(entries), terms)

    def update(self, fit: LeastSquares, left: np.ndarray) -> tuple[float, int]:
        """Move what these residuals show into the entries.

        Returns the share of them that is gained, and the number of cells in use.
        """
        codes, parent = _values(self.cells, fit)
        weighted = fit.weighted(left).astype(np.float32)
        sums = cell_sums(codes, self.cells.size, parent, fit.weight, weighted)
        squares, ridge = sums[:, :1], _RIDGE * sums[:, 0].sum() / len(codes)
        now = np.zeros((self.cells.size, len(left)))
        if self.terms[0] in fit.terms:
            at = [fit.terms.index(term) for term in self.terms]
            now = np.transpose(self.entries) @ fit.coefficients[at]
        steps = (sums[:, 2 : 2 + len(left)] - ridge * now) / (squares + ridge)
        shares = np.sum(steps**2 * squares, axis=0) / (np.sum(weighted * left, axis=1) + 1e-30)
        if shares.max() > WORTH_UPDATING:
            left -= steps.T[:, codes] * parent
            for entries, own in zip(self.entries, (now + steps).T):
                entries[:] = own
        return float(shares.max()), int(np.count_nonzero(squares))
