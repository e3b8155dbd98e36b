"""Solves the normal equations: by a dense factor if few levels are left, or else by iteration.

Iteration starts with the diagonal as its preconditioner, which is free and serves well-connected
levels. When progress is slow, it moves on to the graphs of pairs of categories.
"""

from functools import partial
from itertools import combinations

import numpy as np
from scipy.linalg import cho_solve, lapack

from nos_dask.errors import ConvergenceError
from nos_dask.learners.absorbing.gradients import descend, dots
from nos_dask.learners.absorbing.graphs import Laplacian
from nos_dask.learners.absorbing.schur import Schur, reciprocal, scaled

MOST_STEPS = 5_000
_FEW_LEVELS = 64  # can slow the iteration only so much
_PANEL_CELLS, _PANEL_COLUMNS = 6_000_000, 64  # of the columns that are iterated together
_ROUNDING = 1e-14  # of the sums
_NO_PIVOT = 1e-12  # of a level's mass


class Solver:
    def __init__(self, schur: Schur) -> None:
        self._schur, self._factor = schur, None
        self._graphs: dict[tuple[int, int], Laplacian] = {}
        pairs = list(combinations(range(len(schur.masses)), 2))
        likely = [(i, j) for i, j in pairs if i == 0 and len(schur.masses[j]) > _FEW_LEVELS]
        rest = [pair for pair in pairs if pair not in likely]
        self._reserves = [stage for stage in (likely, rest) if stage]
        if pairs and (whole := schur.dense()) is not None:
            scale = np.sqrt(reciprocal(schur.diagonal))
            whole *= np.outer(scale, scale)
            factor, order, rank, _ = lapack.dpstrf(whole.T, _NO_PIVOT, overwrite_a=True)
            # LAPACK takes the first pivot however small it is.
            kept = order[: rank if factor[0, 0] ** 2 > _NO_PIVOT else 0] - 1
            self._factor = kept, factor[: len(kept), : len(kept)] / scale[kept]

    def solve(self, sums: list[np.ndarray], tolerance: float) -> list[np.ndarray]:
        schur = self._schur
        first = scaled(sums[0], schur.inverses[0])
        if not schur.spans:
            return [first]
        rest, floor = np.concatenate(sums[1:]), _ROUNDING**2 * dots(first, sums[0], None)
        for c, span in schur.spans.items():
            schur.tables[0, c].scatter(rest[span], first)
        if self._factor is not None:
            kept, factor = self._factor
            right, rest = rest[kept], np.zeros(rest.shape)
            rest[kept] = cho_solve((factor, False), right, check_finite=False)
        else:
            width = max(1, min(_PANEL_COLUMNS, _PANEL_CELLS // len(rest)))
            for start in range(0, rest.shape[1], width):
                panel = slice(start, start + width)
                right = np.ascontiguousarray(rest[:, panel])
                rest[:, panel] = self._iterate(right, tolerance, floor[panel])
        first[:] = sums[0]
        for c, span in schur.spans.items():
            schur.tables[0, c].gather(first, rest[span])
        first *= schur.inverses[0][:, None]
        return [first, *(rest[span] for span in schur.spans.values())]

    def _iterate(self, right: np.ndarray, tolerance: float, floor: np.ndarray) -> np.ndarray:
        schur, x, residual = self._schur, np.zeros(right.shape), right.copy()
        goal = np.maximum(tolerance**2 * dots(right, right, reciprocal(schur.diagonal)), floor)
        run = partial(descend, schur.times, self._precondition, schur.diagonal, x)
        while not run(residual, goal, self._patient):
            if not self._reserves:
                raise ConvergenceError(
                    f"the categories' effects did not converge in {MOST_STEPS:,} steps, because "
                    "their levels are too weakly connected; leave out or coarsen a category"
                )
            for i, j in self._reserves[0]:
                table, inverse = schur.tables[i, j], schur.inverses[i]
                self._graphs[i, j] = Laplacian(table, inverse, schur.masses[j], schur.ridge)
            del self._reserves[0]
            residual = right - schur.times(x)
        return x

    def _patient(self, steps: int, left: float) -> bool:
        """Whether the pace so far is good enough not to build a better preconditioner."""
        if not self._reserves:
            return steps < MOST_STEPS
        pace, grace = (0.8, 20) if self._graphs else (0.5, 4)
        return steps <= grace or left <= pace ** (steps - grace)

    def _precondition(self, residual: np.ndarray) -> np.ndarray:
        """The sum of the solutions that each pair of categories would give on its own."""
        schur, spans = self._schur, self._schur.spans
        out = np.empty(residual.shape)
        for c, span in spans.items():
            if (0, c) in self._graphs:
                out[span] = residual[span]
                self._graphs[0, c].solve(out[span])
            else:
                out[span] = scaled(residual[span], schur.inverses[c])
        for (i, j), graph in self._graphs.items():
            if i > 0:
                first, second = residual[spans[i]].copy(), residual[spans[j]].copy()
                schur.tables[i, j].scatter(second, scaled(first, schur.inverses[i]))
                graph.solve(second)
                schur.tables[i, j].gather(first, second)
                out[spans[i]] += scaled(first, schur.inverses[i])
                out[spans[j]] += second
        return out
