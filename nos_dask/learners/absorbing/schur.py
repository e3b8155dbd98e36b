"""What is left of D'WD + ridge I once the largest category is eliminated: its Schur complement."""

from collections.abc import Callable
from itertools import combinations, combinations_with_replacement, pairwise
from typing import Any

import numpy as np
from scipy import sparse

from nos_dask.learners.absorbing.tables import Cells, Table, gather, matrix, scatter
from nos_dask.learners.jit import compiled

DENSE_LEVELS = 2048
ENTRIES_PER_LEVEL = 8  # the most that the written-out complement may hold
_WORK_PER_ENTRY = 100  # beyond which iterating over the tables is quicker than writing it out
_LANES = 2  # fixed, so that the order of additions does not depend on the threads


def reciprocal(mass: np.ndarray) -> np.ndarray:
    return np.divide(1.0, mass, out=np.zeros(len(mass)), where=mass > 1e-300)


class Schur:
    """Categories are numbered from the largest, 0. Vectors stack the levels of all the others."""

    def __init__(
        self,
        masses: list[np.ndarray],
        tables: dict[tuple[int, int], Table],
        ridge: float,
        each: Callable,
    ) -> None:
        self.masses, self.tables, self.ridge, self._each = masses, tables, ridge, each
        self.inverses = [reciprocal(mass + ridge) for mass in masses]
        self.diagonal = np.concatenate([np.empty(0), *masses[1:]]) + ridge
        edges = np.cumsum([0, *map(len, masses[1:])]).tolist()
        self.spans = {c: slice(*ends) for c, ends in enumerate(pairwise(edges), 1)}
        self._entries = sum(table.entries for table in tables.values())
        size = len(self.diagonal)
        self._small = size <= DENSE_LEVELS and size**2 <= 16 * self._entries + 256**2
        self._blocks = self._write_out()

    def dense(self) -> np.ndarray | None:
        """The whole matrix, if it is small enough to factor."""
        if self._blocks is None or not self._small:
            return None
        whole = np.diag(self.diagonal)
        for (j, k), block in self._blocks.items():
            whole[self.spans[j], self.spans[k]] += block
            if j != k:
                whole[self.spans[k], self.spans[j]] += block.T
        return whole

    def times(self, x: np.ndarray) -> np.ndarray:
        out, spans = scaled(x, self.diagonal), self.spans
        if self._blocks is None:
            for part in self._each(lambda lane: self._stream(x, lane), range(_LANES)):
                out -= part
            return out
        for (j, k), block in self._blocks.items():
            out[spans[j]] += block @ x[spans[k]]
            if j != k:
                out[spans[k]] += block.T @ x[spans[j]]
        return out

    def _stream(self, x: np.ndarray, lane: int) -> np.ndarray:
        """One lane's share of (diagonal - complement) @ x, in one read of its pieces."""
        out, spans = np.zeros(x.shape), self.spans
        for piece, levels in list(enumerate(self.tables[0, 1].spans))[lane::_LANES]:
            parts = [(self.tables[0, c].get(piece), span) for c, span in spans.items()]
            totals = np.zeros((levels.stop - levels.start, x.shape[1]))
            for cells, span in parts:
                gather(totals, cells, x[span])
            means = scaled(totals, self.inverses[0][levels])
            for cells, span in parts:
                scatter(out[span], cells, means)
        for j, k in combinations(spans, 2):
            for piece, levels in list(enumerate(self.tables[j, k].spans))[lane::_LANES]:
                cells = self.tables[j, k].get(piece)
                gather(out[spans[j]][levels], cells, x[spans[k]])
                scatter(out[spans[k]], cells, x[spans[j]][levels])
        return out

    def _write_out(self) -> dict[tuple[int, int], Any] | None:
        """The upper blocks of complement - diagonal, unless they cost too much memory or time."""
        levels = sum(map(len, self.masses))
        room = min(max(ENTRIES_PER_LEVEL * levels, DENSE_LEVELS**2), 25_000_000)
        builders = {}
        for j, k in combinations_with_replacement(self.spans, 2):
            left, right = self.tables[0, j], self.tables[0, k]
            work = np.einsum("i,i", left.widths, right.widths, dtype=float)
            cells = left.shape[1] * right.shape[1]
            quick = work <= _WORK_PER_ENTRY * self._entries or (_full(left) and _full(right))
            if quick and (self._small or cells <= min(room, 2 * work)):
                builders[j, k], room = _dense_product, room - cells
            elif not self._small and work <= min(room, 4 * self._entries):
                builders[j, k], room = _sparse_product, room - work
            else:
                return None

        def block(pair: tuple[int, int]) -> Any:
            j, k = pair
            product = builders[pair](self.tables[0, j], self.tables[0, k], -self.inverses[0])
            return product if j == k else product + self.tables[pair].whole()

        return dict(zip(builders, self._each(block, builders)))


def _full(table: Table) -> bool:
    """Whether BLAS on all its cells beats a loop over its entries."""
    return 8 * table.entries >= table.shape[0] * table.shape[1]


def _sparse_product(left: Table, right: Table, scale: np.ndarray) -> sparse.csr_array:
    return (left.whole().T @ (sparse.diags_array(scale) @ right.whole())).tocsr()


def _dense_product(left: Table, right: Table, scale: np.ndarray) -> np.ndarray:
    """left' diag(scale) right"""
    out, full = np.zeros((left.shape[1], right.shape[1])), _full(left) and _full(right)
    step = max(1, (1 << 20) // max(out.shape))
    for piece, (levels, a) in enumerate(left):
        b, own = a if right is left else right.get(piece), scale[levels]
        if not full:
            _add_products(out, a, b, own)
            continue
        for start in range(0, len(own), step):
            rows = slice(start, start + step)
            first = matrix(a, left.shape[1])[rows].toarray()
            second = first if right is left else matrix(b, right.shape[1])[rows].toarray()
            out += first.T @ scaled(second, own[rows])
    return out


@compiled
def _add_products(out: np.ndarray, left: Cells, right: Cells, scale: np.ndarray) -> None:
    for row in range(len(scale)):
        for a in range(np.uint64(left[0][row]), np.uint64(left[0][row + 1])):
            level, weight = np.uint32(left[1][a]), left[2][a] * scale[row]
            for b in range(np.uint64(right[0][row]), np.uint64(right[0][row + 1])):
                out[level, np.uint32(right[1][b])] += weight * right[2][b]


@compiled
def scaled(x: np.ndarray, scale: np.ndarray) -> np.ndarray:
    """x * scale[:, None], at which NumPy is slow when rows are short."""
    out = np.empty(x.shape)
    for i in range(len(x)):
        for k in range(x.shape[1]):
            out[i, k] = x[i, k] * scale[i]
    return out
