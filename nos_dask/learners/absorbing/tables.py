"""Cross tables: the weight that each level of one category shares with each level of another.

With the levels' masses they make up D'WD. A table can have as many entries as there are rows, so
it is spooled, in pieces that each hold whole levels of the first category.
"""

from collections.abc import Callable, Iterator
from contextlib import closing
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy import sparse

from nos_dask.learners.absorbing.spool import Spool, Stored
from nos_dask.learners.jit import compiled

PIECE_ROWS = 1 << 18

Block = tuple[np.ndarray, np.ndarray | None]  # codes (categories x rows), and weights
Cells = tuple[np.ndarray, np.ndarray, np.ndarray]  # compressed rows: starts, columns, weights


class Piece(NamedTuple):
    levels: slice
    cells: Cells


class Table:
    def __init__(self, spool: Spool, shape: tuple[int, int], edges: np.ndarray) -> None:
        self.shape = shape
        self.spans = [slice(start, stop) for start, stop in pairwise(edges.tolist())]
        self.widths = np.zeros(shape[0], np.int32)  # the entries of each row
        self._spool = spool
        self._stored: dict[int, list[Stored]] = {}

    @property
    def entries(self) -> int:
        return int(self.widths.sum())

    def put(self, piece: int, cells: Cells) -> None:
        self.widths[self.spans[piece]] = np.diff(cells[0])
        self._stored[piece] = [self._spool.put(array) for array in cells]

    def get(self, piece: int) -> Cells:
        starts, columns, weights = map(self._spool.get, self._stored[piece])
        return starts, columns, weights

    def __iter__(self) -> Iterator[Piece]:
        return (Piece(span, self.get(piece)) for piece, span in enumerate(self.spans))

    def whole(self) -> sparse.csr_array:
        return sparse.vstack([matrix(cells, self.shape[1]) for _, cells in self], "csr")

    def gather(self, out: np.ndarray, x: np.ndarray) -> None:
        """out -= table @ x"""
        for levels, cells in self:
            gather(out[levels], cells, x)

    def scatter(self, out: np.ndarray, x: np.ndarray) -> None:
        """out -= table.T @ x"""
        for levels, cells in self:
            scatter(out, cells, x[levels])


def matrix(cells: Cells, width: int) -> sparse.csr_array:
    return sparse.csr_array(cells[::-1], shape=(len(cells[0]) - 1, width))


def cross_tables(
    blocks: Iterator[Block],
    categories: list[int],
    counts: list[np.ndarray],
    spool: Spool,
    each: Callable,
) -> list[Table]:
    """The tables of the first of `categories` with each of the others. `each` maps on threads."""
    own, sizes = counts[categories[0]], [len(counts[c]) for c in categories[1:]]
    crossed = np.diff((np.cumsum(own) - own) // PIECE_ROWS, prepend=0) > 0
    piece_of = np.cumsum(crossed, dtype=np.int32)
    edges = np.concatenate([[0], np.flatnonzero(crossed), [len(own)]])
    tables = [Table(spool, (len(own), size), edges) for size in sizes]

    def batches(piece: int) -> Iterator[tuple[np.ndarray, np.ndarray | None]]:
        """A piece's rows: all at once, unless one level has too many."""
        codes, weights, held = [], [], 0
        for number, (cuts, stored, weight) in enumerate(dealt, 1):
            start, stop = cuts[piece : piece + 2]
            codes.append(scratch.get(stored, start, stop))
            if weighted:
                own = np.ones(stop - start) if weight is None else scratch.get(weight, start, stop)
                weights.append(own)
            held += stop - start
            if held > 2 * PIECE_ROWS or number == len(dealt):
                yield np.concatenate(codes), np.concatenate(weights) if weighted else None
                codes, weights, held = [], [], 0

    def tabulate(piece: int) -> None:
        totals: list[Cells] = []
        for codes, weight in batches(piece):
            starts, order = _sort(codes, edges[piece], edges[piece + 1])
            parts = [
                _merge(starts, order, codes, 1 + j, weight, size) for j, size in enumerate(sizes)
            ]
            totals = list(map(_sum, totals, parts, sizes)) if totals else parts
        for table, cells in zip(tables, totals):
            table.put(piece, cells)

    with closing(Spool()) as scratch:
        dealt = []
        for codes, weight in blocks:
            cuts, codes, weight = _deal(codes, weight, np.array(categories), piece_of)
            dealt.append(
                (cuts, scratch.put(codes), None if weight is None else scratch.put(weight))
            )
        weighted = any(weight is not None for _, _, weight in dealt)
        list(each(tabulate, range(len(edges) - 1)))
    return tables


def _sum(a: Cells, b: Cells, width: int) -> Cells:
    total = matrix(a, width) + matrix(b, width)
    return total.indptr, total.indices.copy(), total.data.copy()


@compiled
def _deal(
    codes: np.ndarray, weight: np.ndarray | None, categories: np.ndarray, piece_of: np.ndarray
) -> tuple:
    """Where each piece's rows start, then codes (rows x categories) and weights in that order."""
    own, cuts = codes[categories[0]], np.zeros(piece_of[-1] + 3, np.int64)
    places = np.empty(len(own), np.uint32)
    for i in range(len(own)):
        places[i] = piece_of[np.uint32(own[i])]
    for piece in places:
        cuts[piece + 2] += 1
    for k in range(2, len(cuts)):
        cuts[k] += cuts[k - 1]
    dealt = np.empty((len(own), len(categories)), np.int32)
    for i in range(len(own)):
        piece = places[i] + 1
        places[i] = cuts[piece]
        cuts[piece] += 1
        for j in range(len(categories)):
            dealt[places[i], j] = codes[np.uint64(categories[j]), i]
    if weight is None:
        return cuts, dealt, None
    moved = np.empty(len(own))
    for i in range(len(own)):
        moved[places[i]] = weight[i]
    return cuts, dealt, moved


@compiled
def _sort(codes: np.ndarray, first: int, stop: int) -> tuple[np.ndarray, np.ndarray]:
    """Where each level of the first column starts, in the stable order of rows that sorts it."""
    starts, order = np.zeros(stop - first + 2, np.uint32), np.empty(len(codes), np.uint32)
    for i in range(len(codes)):
        starts[np.uint64(codes[i, 0] - first + 2)] += 1
    for level in range(2, len(starts)):
        starts[level] += starts[level - 1]
    for i in range(len(codes)):
        place = np.uint64(codes[i, 0] - first + 1)
        order[starts[place]] = i
        starts[place] += 1
    return starts[:-1], order


@compiled
def _merge(
    starts: np.ndarray,
    order: np.ndarray,
    codes: np.ndarray,
    category: int,
    weight: np.ndarray | None,
    width: int,
) -> Cells:
    """One entry for all the rows that share both levels."""
    ends, columns = np.zeros(len(starts), np.int32), np.empty(len(order) + 1, np.int32)
    weights, totals, count = np.empty(len(order)), np.zeros(width), 0
    for level in range(len(starts) - 1):
        for place in range(starts[level], starts[level + 1]):
            row = order[place]
            column = np.uint32(codes[row, category])
            columns[np.uint64(count)] = column
            count += totals[column] == 0  # spooled weights are positive
            totals[column] += 1.0 if weight is None else weight[row]
        for entry in range(np.uint64(ends[level]), np.uint64(count)):
            column = np.uint32(columns[entry])
            weights[entry], totals[column] = totals[column], 0.0
        ends[level + 1] = count
    return ends, columns[:count].copy(), weights[:count].copy()


@compiled
def gather(out: np.ndarray, cells: Cells, x: np.ndarray) -> None:
    """out -= cells @ x"""
    starts, columns, weights = cells
    for row in range(len(out)):
        for entry in range(np.uint64(starts[row]), np.uint64(starts[row + 1])):
            column, weight = np.uint32(columns[entry]), weights[entry]
            for k in range(x.shape[1]):
                out[row, k] -= weight * x[column, k]


@compiled
def scatter(out: np.ndarray, cells: Cells, x: np.ndarray) -> None:
    """out -= cells.T @ x"""
    starts, columns, weights = cells
    for row in range(len(x)):
        for entry in range(np.uint64(starts[row]), np.uint64(starts[row + 1])):
            column, weight = np.uint32(columns[entry]), weights[entry]
            for k in range(x.shape[1]):
                out[column, k] -= weight * x[row, k]
