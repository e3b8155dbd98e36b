"""The axes that the search may use: each control, its flags, and functions of several."""

from collections.abc import Iterator, Sequence
from enum import Enum, auto
from functools import cached_property
from itertools import combinations

import numpy as np

from nos_dask.learners.refit.axes import Axis, without_atom
from nos_dask.learners.refit.rows import Rows, is_any_constant
from nos_dask.learners.refit.signals import share_between, whitening
from nos_dask.learners.refit.terms import Graph, Op

_HEAD = 4_000
_CELL_ROWS = 50_000
_SHORT_RANGE = 2_000
_MOST_COUNTS = 8


class Kind(Enum):
    NUMBER = auto()
    WHOLE = auto()  # a whole number, which may prove to be an id
    ID = auto()  # one that has
    CATEGORY = auto()

    @property
    def is_absorbed(self) -> bool:
        return self in (Kind.ID, Kind.CATEGORY)


def _is_any_constant_in(first: np.ndarray, second: np.ndarray, values: np.ndarray) -> bool:
    """Among the rows that share both codes."""
    pairs = first.astype(np.int64) * (int(second.max()) + 1) + second.astype(np.int64)
    return is_any_constant(values, np.unique(pairs, return_inverse=True)[1])


class Inputs:
    """Every constant comes from the rows given here, and stays fixed as the search takes more."""

    def __init__(
        self, graph: Graph, rows: Rows, kinds: Sequence[Kind], assigned: np.ndarray
    ) -> None:
        """`assigned` holds the treatments and instruments."""
        self.graph, self.rows, self._head = graph, rows, rows.take(slice(_HEAD))
        self._made = dict[int, Axis | None]()
        self.numbers, self.flags, self.absorbed = list[Axis](), list[Axis](), list[Axis]()
        codes, cells = iter(rows.codes), dict[Axis, np.ndarray]()
        for j, kind in enumerate(kinds):
            own = list(self._category(j) if kind is Kind.CATEGORY else self._number(j, kind))
            own_codes = next(codes)[:_CELL_ROWS] if kind.is_absorbed else None
            for axis in map(self._measure, own):
                if own_codes is not None:
                    axis.is_absorbed, cells[axis] = True, own_codes
                    self.absorbed.append(axis)
                else:
                    (self.flags if axis.degrees == [[axis.input]] else self.numbers).append(axis)
        for axis in [own for own in self.numbers if own.levels][:_MOST_COUNTS] if cells else ():
            cells[axis] = rows.take(slice(_CELL_ROWS)).values(graph, axis.code)
        # As in difference in differences, a unit and a period together may set the treatment.
        for (a, first), (b, second) in combinations(cells.items(), 2):
            if a.is_absorbed and _is_any_constant_in(first, second, assigned[:, :_CELL_ROWS]):
                a.apart_from += (b,)

    @property
    def plain(self) -> list[Axis]:
        return self.numbers + self.flags

    @cached_property
    def whiten(self) -> np.ndarray:
        """Turns the plain axes' first factors into the most like ones that are uncorrelated."""
        terms = [axis.degrees[0][0] for axis in self.plain]
        values = self.rows.take(slice(max(_HEAD, 40 * len(terms)))).bind(self.graph, terms).table()
        return whitening(values @ values.T / values.shape[1], least=0.05)

    def _category(self, j: int) -> Iterator[Axis]:
        column = self.graph.node(Op.COLUMN, b=j)
        axis = Axis.of_levels(self.graph, column, frozenset([j]), self._head.columns[j])
        axis.levels, axis.code = int(self.rows.columns[j].max()) + 1, column
        if axis.degrees:
            yield axis

    def _number(self, j: int, kind: Kind) -> Iterator[Axis]:
        graph, values, columns = self.graph, self.rows.columns[j], frozenset([j])
        least, head, flags = values.min(), values[:_HEAD], []
        if np.isnan(least):
            gaps = np.isnan(values)
            values = values[~gaps]
            if not len(values):
                return
            flags.append(graph.node(Op.MISSING, a=gaps.mean(), b=j))
            least, head = values.min(), values[:_HEAD]
        ordered, span = np.sort(head), (float(least), float(values.max()))
        column = graph.node(Op.COLUMN, a=ordered[len(ordered) // 2], b=j)
        own = [Axis.of_numbers(graph, column, columns, ordered, span)] if span[0] < span[1] else []
        if own and kind is not Kind.NUMBER and 2 <= span[1] - span[0] < _SHORT_RANGE:
            own[0].levels = int(span[1] - span[0]) + 1
            own[0].code = graph.node(Op.AFFINE, column, a=span[0], b=1)
        rest, atom = without_atom(ordered)
        if atom is not None and own and own[0].coordinate is not None:
            flags.append(graph.node(Op.EQUALS, column, a=atom, b=1 - len(rest) / len(ordered)))
        for flag in flags:
            own.append(Axis.single(graph, flag, columns))
            own[-1].apart_from = tuple(own[:-1])
        yield from own

    def _measure(self, axis: Axis) -> Axis:
        if self.rows.cluster is not None:
            rows = self.rows.take(slice(50_000))
            term = axis.degrees[0][0] if axis.coordinate is None else axis.coordinate
            axis.between = share_between(rows.values(self.graph, term), np.asarray(rows.cluster))
        return axis

    def derived(self, input: int, columns: frozenset[int]) -> Axis | None:
        """An axis for a function of these controls, held to the range that the rows show."""
        if input not in self._made:
            values, self._made[input] = self.rows.values(self.graph, input), None
            span = float(values.min()), float(values.max())
            if np.isfinite(span).all() and span[0] < span[1] and max(map(abs, span)) < 1e15:
                clipped = self.graph.node(Op.CLIP, input, a=span[0], b=span[1])
                axis = Axis.of_numbers(self.graph, clipped, columns, values[:_HEAD], span)
                axis.is_derived, self._made[input] = True, self._measure(axis)
        return self._made[input]

    def combinations(self, a: Axis, b: Axis) -> list[Axis]:
        """The ways in which people combine two quantities."""
        graph, x, y = self.graph, a.input, b.input
        found = [graph.node(Op.ADD, x, y, a=sign) for sign in (1, -1)]
        found.append(graph.node(Op.PRODUCT, x, y))
        found += [
            graph.node(Op.RATIO, u, v) for u, v, own in ((x, y, b), (y, x, a)) if own.is_positive
        ]
        axes = (self.derived(input, a.columns | b.columns) for input in found)
        return [axis for axis in axes if axis and axis.coordinate]
