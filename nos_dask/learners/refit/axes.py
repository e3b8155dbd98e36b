"""An axis is a list of factors in one input, from the plainest to the finest.

Raw values come first, since they carry true tails. Legendre polynomials follow, in a bounded
coordinate that spreads the rows out, so that neither skew nor a far value can hurt them.
"""

from dataclasses import dataclass, field
from typing import Self

import numpy as np

from nos_dask.learners.refit.terms import Graph, Op

_LEVELS_A_DEGREE = 6
MOST_LEVELS = 24
FEW_VALUES = 5  # so few are coded as levels, which polynomials would only approximate
_LOPSIDED = 2.5  # the ratio of the two tails' lengths beyond which a logarithm suits better
_LONG_TAILS = 6.0  # the same for the span of 98% of the rows, in interquartile ranges


@dataclass(eq=False)
class Axis:
    """`degrees[k]` holds the factors of degree k + 1."""

    graph: Graph
    input: int
    columns: frozenset[int]  # the controls behind the input
    degrees: list[list[int]]
    highest: int
    is_absorbed: bool = False  # its levels have effects already, so it serves only in products
    coordinate: int | None = None  # in [-1, 1]
    is_positive: bool = False
    levels: int = 0  # of a category, or of whole numbers in a short range
    code: int = 0  # the node that numbers those from 0
    is_derived: bool = False  # a function of other axes, with which it is not crossed
    between: float = 0.0  # the share of its variance that lies between clusters
    apart_from: tuple["Axis", ...] = ()  # axes that it must not be crossed with
    _polynomials: list[int] = field(default_factory=list)

    @classmethod
    def single(cls, graph: Graph, term: int, columns: frozenset[int]) -> Self:
        return cls(graph, term, columns, [[term]], 1)

    @classmethod
    def of_levels(
        cls, graph: Graph, input: int, columns: frozenset[int], values: np.ndarray
    ) -> Self:
        levels, counts = np.unique(values, return_counts=True)
        common = np.argsort(-counts, kind="stable")[:MOST_LEVELS]
        common = common[1:] if len(common) == len(levels) else common
        flags = [
            graph.node(Op.EQUALS, input, a=levels[j], b=counts[j] / len(values)) for j in common
        ]
        degrees = [flags[k : k + _LEVELS_A_DEGREE] for k in range(0, len(flags), _LEVELS_A_DEGREE)]
        return cls(graph, input, columns, degrees, len(degrees))

    @classmethod
    def of_numbers(
        cls, graph: Graph, input: int, columns: frozenset[int], values: np.ndarray, span: tuple
    ) -> Self:
        """`values` are some of the rows, and `span` the range of them all."""
        ordered = np.sort(values).astype(float)
        distinct = 1 + int(np.count_nonzero(ordered[1:] != ordered[:-1]))
        middle, spread = ordered.mean(), ordered.std() or span[1] - span[0] or 1.0
        raw = graph.node(Op.AFFINE, input, a=middle, b=1 / spread)
        if (distinct <= 2 and span == (ordered[0], ordered[-1])) or distinct == 1:
            return cls(graph, input, columns, [[raw]], 1)
        if distinct <= FEW_VALUES:
            flags = cls.of_levels(graph, input, columns, values).degrees[0]
            return cls(graph, input, columns, [[raw], flags], 2)
        straightened, quantiles = _straighten(graph, input, ordered, span)
        coordinate = _bound(graph, straightened, quantiles)
        axis = cls(graph, input, columns, [], 2 * distinct, False, coordinate, span[0] > 0)
        if straightened == input:
            axis.degrees = [[raw], [graph.node(Op.PRODUCT, raw, raw, a=1)]]
        else:
            roots = np.sign(ordered) * np.sqrt(np.abs(ordered))
            root = graph.node(Op.ROOT, input)
            root = graph.node(Op.AFFINE, root, a=roots.mean(), b=1 / roots.std())
            axis.degrees = [[raw, coordinate], [root, axis.polynomial(2)]]
        return axis

    def polynomial(self, degree: int) -> int:
        assert self.coordinate is not None
        known = self._polynomials = self._polynomials or [self.graph.one, self.coordinate]
        for k in range(len(known), degree + 1):
            operands = self.coordinate, known[-1], known[-2]
            known.append(self.graph.node(Op.LEGENDRE, *operands, a=2 - 1 / k, b=1 - 1 / k))
        return known[degree]

    def factors(self, degree: int) -> list[int]:
        if degree > self.highest:
            return []
        return (
            self.degrees[degree - 1] if degree <= len(self.degrees) else [self.polynomial(degree)]
        )


def without_atom(ordered: np.ndarray) -> tuple[np.ndarray, float | None]:
    """The values but for one that very many rows share, such as a zero among amounts."""
    probes = ordered[:: max(len(ordered) // 10, 1)]
    counts = np.searchsorted(ordered, probes, "right") - np.searchsorted(ordered, probes)
    if counts.max() < len(ordered) / 5 or counts.max() == len(ordered):
        return ordered, None
    return ordered[ordered != probes[counts.argmax()]], float(probes[counts.argmax()])


def _straighten(
    graph: Graph, input: int, ordered: np.ndarray, span: tuple
) -> tuple[int, np.ndarray]:
    """The input on a scale with short, even tails, and its ends, quartiles and median there."""
    rest = without_atom(ordered)[0]
    shares = np.array([0.01, 0.25, 0.5, 0.75, 0.99])
    low, lower, middle, upper, high = rest[(shares * (len(rest) - 1)).astype(int)]
    quantiles = np.array([span[0], lower, middle, upper, span[1]], float)
    near, far = (low, high) if high - middle > middle - low else (high, low)
    if abs(far - middle) > _LOPSIDED * abs(middle - near) > 0:
        # The origin from which the median is the geometric mean of the two tails.
        origin = (low * high - middle**2) / (low + high - 2 * middle)
        origin = 0.0 if span[0] > 0 and abs(origin) < low else origin
        unit = abs(near - origin) / (30 if origin <= span[0] or origin >= span[1] else 1)
    elif high - low > _LONG_TAILS * (upper - lower) > 0 or near == middle != far:
        origin, unit = middle, upper - lower or abs(far - middle) / 10
    else:
        return input, quantiles
    scaled = graph.node(Op.AFFINE, input, a=origin, b=1 / unit)
    on_new_scale = 16 * np.sinh(np.arcsinh((quantiles - origin) / unit) / 16)
    return graph.node(Op.SOFT_LOG, scaled), on_new_scale


def _bound(graph: Graph, input: int, quantiles: np.ndarray) -> int:
    least, lower, middle, upper, most = quantiles
    unit = 1.5 * (upper - lower) or (most - least) / 4
    ends = (np.array([least, most]) - middle) / unit
    low, high = ends / np.sqrt(ends**2 + 1)
    squashed = graph.node(Op.SQUASH, graph.node(Op.AFFINE, input, a=middle, b=1 / unit), a=1)
    spanning = graph.node(Op.AFFINE, squashed, a=(low + high) / 2, b=2 / (high - low))
    return graph.node(Op.CLIP, spanning, a=-1, b=1)
