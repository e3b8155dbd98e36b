"""The rows that the refit learns from, held in memory, and work on them a tile at a time."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from functools import reduce
from operator import add
from typing import Any, Self

import numpy as np

from nos_dask.learners.refit.terms import Bound, Graph

_SLAB = 16 * 528  # no power of two, whose rows would evict one another from the cache
_TILE_VALUES = 250_000


def is_any_constant(values: np.ndarray, codes: np.ndarray) -> bool:
    """Whether some row of `values` never varies among the positions that share a code."""
    example = np.zeros(codes.max() + 1, np.intp)
    example[codes] = np.arange(len(codes))
    return any(np.array_equal(own, own[example[codes]]) for own in values)


@dataclass(frozen=True)
class Rows:
    """They are in random order, but for thin levels kept whole, so any head is a fair sample."""

    columns: dict[int, np.ndarray]  # the controls by position, then other learners' predictions
    codes: list[np.ndarray]  # of each absorbed category
    weight: np.ndarray | None
    cluster: np.ndarray | None  # codes
    count: int
    pool: Executor
    threads: int

    def __len__(self) -> int:
        return self.count

    def take(self, rows: slice | np.ndarray) -> Self:
        return replace(
            self,
            columns={j: column[rows] for j, column in self.columns.items()},
            codes=[own[rows] for own in self.codes],
            weight=None if self.weight is None else self.weight[rows],
            cluster=None if self.cluster is None else self.cluster[rows],
            count=len(range(self.count)[rows] if isinstance(rows, slice) else rows),
        )

    def bind(self, graph: Graph, terms: list[int]) -> Bound:
        return graph.program(terms).on(self.columns, self.count)

    def values(self, graph: Graph, term: int) -> np.ndarray:
        return self.bind(graph, [term]).table()[0]

    def tiles(self, width: int, within: slice = slice(None)) -> list[slice]:
        """So that `width` values for each of a tile's rows stay in the cache."""
        start, stop, _ = within.indices(self.count)
        size = next(
            (_SLAB // k for k in (1, 2, 4, 8) if _SLAB * width <= k * _TILE_VALUES), _SLAB // 16
        )
        return [slice(first, min(first + size, stop)) for first in range(start, stop, size)]

    def over_slabs(self, work: Callable[[slice], Any]) -> Any:
        """Slabs are fixed, so that no sum depends on the number of threads."""
        slabs = [slice(first, first + _SLAB) for first in range(0, self.count, _SLAB)]
        return self.each(work, slabs)

    def each(self, work: Callable[[Any], Any], items: Sequence[Any]) -> Iterator[Any]:
        """On the pool's threads, where there are rows enough for that to pay."""
        pays = self.threads > 1 and self.count > _SLAB
        return self.pool.map(work, items) if pays else map(work, items)

    def total(self, of_tile: Callable[[slice], np.ndarray], width: int) -> np.ndarray:
        """Tiles are worked in float32, and summed in float64."""

        def of_slab(slab: slice) -> np.ndarray:
            first, *rest = self.tiles(width, slab)
            total = of_tile(first).astype(float)
            for tile in rest:
                total += of_tile(tile)
            return total

        return reduce(add, self.over_slabs(of_slab))

    def combined(self, graph: Graph, terms: list[int], coefficients: np.ndarray) -> np.ndarray:
        bound = self.bind(graph, terms)
        return np.hstack(list(self.over_slabs(lambda slab: bound.combined(coefficients, slab))))
