"""The indicator matrix of several categories, built up from rows."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import combinations
from typing import Self

import numpy as np

from nos_dask.errors import ConvergenceError
from nos_dask.learners.absorbing.graphs import components
from nos_dask.learners.absorbing.schur import Schur
from nos_dask.learners.absorbing.solver import Solver
from nos_dask.learners.absorbing.spool import Spool, Stored
from nos_dask.learners.absorbing.tables import Block, Table, cross_tables
from nos_dask.learners.jit import compiled

BLOCK_ROWS = 1 << 20
_RIDGES_KEPT = 2


class Indicators:
    """The matrix D of the categories' indicators, with row weights W. For one thread at a time."""

    def __init__(self, categories: int, threads: int = 1) -> None:
        self._levels = [0] * categories
        self._counts = [np.zeros(0, np.int64) for _ in range(categories)]
        self._masses = [np.zeros(0) for _ in range(categories)]
        self._pool = ThreadPoolExecutor(threads) if threads > 1 else None
        self._row_spool, self._table_spool = Spool(), Spool()
        self._blocks: list[tuple[Stored, Stored | None]] = []
        self._pending: list[Block] = []
        self._pending_rows = 0
        self._tables: dict[tuple[int, int], Table] = {}
        self._solvers: dict[float, tuple[list[int], Solver]] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        if self._pool is not None:
            self._pool.shutdown(cancel_futures=True)
        self._forget()
        self._row_spool.close()

    @property
    def counts(self) -> list[np.ndarray]:
        """The rows of each level up to the highest code, by category, with those of no weight."""
        return [counts[:levels] for counts, levels in zip(self._counts, self._levels)]

    @property
    def masses(self) -> list[np.ndarray]:
        """The weight of each level, by category."""
        return [masses[:levels] for masses, levels in zip(self._masses, self._levels)]

    def append(self, codes: Sequence[np.ndarray], weight: np.ndarray | None) -> None:
        """Add rows, given as each category's codes. The arrays are copied."""
        block = np.array(codes, np.int32, order="C")
        if block.ndim != 2 or len(block) != len(self._levels) or block.min(initial=0) < 0:
            raise ValueError(f"each row needs {len(self._levels)} codes, none of them negative")
        if weight is not None:
            weight = np.array(weight, np.float64)
            if weight.shape != block.shape[1:] or not ((weight >= 0) & (weight < np.inf)).all():
                raise ValueError("each row needs a finite weight that is not negative")
        self._forget()
        for c, own in enumerate(block):
            self._levels[c] = max(self._levels[c], int(own.max(initial=-1)) + 1)
            if self._levels[c] > len(self._counts[c]):
                room = max(self._levels[c], len(self._counts[c]) * 5 // 4)
                self._counts[c] = _padded(self._counts[c], room)
                self._masses[c] = _padded(self._masses[c], room)
            _tally(own, weight, self._counts[c], self._masses[c])
        if len(block) > 1:  # one category needs only its masses
            if weight is not None and not weight.all():
                block, weight = block.compress(weight > 0, axis=1), weight[weight > 0]
            self._pending.append((block, weight))
            self._pending_rows += block.shape[1]
            if self._pending_rows >= BLOCK_ROWS:
                self._spool_pending()

    def solve(
        self, sums: list[np.ndarray], tolerance: float = 1e-10, ridge: float = 0.0
    ) -> list[np.ndarray]:
        """Effects with (D'WD + ridge I) effects = sums: any such, where there are many.

        sums[c] is D_c'WV, levels x columns, and may go on past the highest code. `tolerance` is
        relative to what the largest category leaves of each column's sums.
        """
        if len(sums) != len(self._levels) or any(
            own.shape[1:] != (sums[0].shape[-1],) or len(own) < levels
            for own, levels in zip(sums, self._levels)
        ):
            raise ValueError(f"sums need equal columns, and rows for {self._levels} levels")
        if not all(np.isfinite(own.sum()) for own in sums):
            raise ConvergenceError("the categories have no effects: a sum by level is not finite")
        solved = {}
        if any(mass.any() for mass in self.masses):
            kept, solver = self._solver(float(ridge))
            given = [np.ascontiguousarray(sums[c][: self._levels[c]], np.float64) for c in kept]
            solved = dict(zip(kept, solver.solve(given, tolerance)))
        return [_padded(solved.get(c, np.zeros(own.shape)), len(own)) for c, own in enumerate(sums)]

    def free_levels(self) -> list[int]:
        """The degrees of freedom that each category takes, counting levels that have weight.

        Exact for two categories besides those that others are nested in; else an upper bound.
        """
        live, free = self._live(), [0] * len(self._levels)
        kept = self._finest() if any(live) else []
        for place, c in enumerate(kept):
            shared = components(self._table(kept[0], c)) if place == 1 else min(place, 1)
            free[c] = live[c] - shared
        return free

    def _solver(self, ridge: float) -> tuple[list[int], Solver]:
        if ridge not in self._solvers:
            if len(self._solvers) == _RIDGES_KEPT:
                del self._solvers[next(iter(self._solvers))]
            kept = self._by_size() if ridge else self._finest()  # a ridge gives each a share
            pairs = combinations(enumerate(kept), 2)
            tables = {(i, j): self._table(a, b) for (i, a), (j, b) in pairs}
            schur = Schur([self.masses[c] for c in kept], tables, ridge, self._each)
            self._solvers[ridge] = kept, Solver(schur)
        return self._solvers[ridge]

    def _live(self) -> list[int]:
        return [int(np.count_nonzero(mass)) for mass in self.masses]

    def _by_size(self) -> list[int]:
        return np.argsort(np.negative(self._live()), kind="stable").tolist()

    def _finest(self) -> list[int]:
        """The categories, largest first, without those whose level another one determines."""
        kept: list[int] = []
        for c in self._by_size():
            if all(self._table(finer, c).widths.max() > 1 for finer in kept):
                kept.append(c)
        return kept

    def _table(self, larger: int, smaller: int) -> Table:
        if (larger, smaller) not in self._tables:
            order = self._by_size()
            group = order[order.index(larger) :]
            tables = cross_tables(self._rows(), group, self.counts, self._table_spool, self._each)
            self._tables |= {(larger, c): table for c, table in zip(group[1:], tables)}
        return self._tables[larger, smaller]

    @property
    def _each(self) -> Callable:
        return map if self._pool is None else self._pool.map

    def _rows(self) -> Iterator[Block]:
        get = self._row_spool.get
        for codes, weight in self._blocks:
            yield get(codes), None if weight is None else get(weight)
        if self._pending_rows:
            yield _joined(self._pending)

    def _spool_pending(self) -> None:
        """Blocks are of one size, so that no result depends on how the rows came."""
        (codes, weight), put = _joined(self._pending), self._row_spool.put
        self._pending, self._pending_rows = [], codes.shape[1] % BLOCK_ROWS
        for start in range(0, codes.shape[1], BLOCK_ROWS):
            rows = slice(start, start + BLOCK_ROWS)
            own, weights = codes[:, rows].copy(), None if weight is None else weight[rows].copy()
            if own.shape[1] < BLOCK_ROWS:
                self._pending.append((own, weights))
            else:
                self._blocks.append((put(own), None if weights is None else put(weights)))

    def _forget(self) -> None:
        self._table_spool.close()
        self._table_spool, self._tables, self._solvers = Spool(), {}, {}


def _joined(blocks: list[Block]) -> Block:
    if len(blocks) == 1:
        return blocks[0]
    codes = np.concatenate([own for own, _ in blocks], axis=1)
    if all(weight is None for _, weight in blocks):
        return codes, None
    return codes, np.concatenate([np.ones(c.shape[1]) if w is None else w for c, w in blocks])


def _padded(array: np.ndarray, length: int) -> np.ndarray:
    if len(array) == length:
        return array
    padded = np.zeros((length, *array.shape[1:]), array.dtype)
    padded[: len(array)] = array
    return padded


@compiled
def _tally(
    codes: np.ndarray, weight: np.ndarray | None, counts: np.ndarray, masses: np.ndarray
) -> None:
    for i in range(len(codes)):
        level = np.uint32(codes[i])
        counts[level] += 1
        masses[level] += 1.0 if weight is None else weight[i]
