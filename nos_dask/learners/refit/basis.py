"""The basis: groups of axes, each with as many shells of ever finer terms as the rows call for.

A useless term costs a share 1/n of the variance, and a missing one biases the estimate. So every
group keeps one shell beyond the last that proved itself.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import combinations, product
from math import prod
from statistics import fmean
from typing import NamedTuple

import numpy as np

from nos_dask.learners.refit.axes import Axis
from nos_dask.learners.refit.leastsquares import LeastSquares
from nos_dask.learners.refit.signals import Signals, by_chance
from nos_dask.learners.refit.terms import Graph

# A shell holds the terms whose degrees, less one for each axis, sum to less than its bound.
_CURVE_SHELLS = (0, 1, 3, 6, 10, 16, 26, 42, 64)
_SURFACE_SHELLS = (0, 1, 3, 5, 8, 12, 17, 23)
_MOST_AXES = 5
_MOST_TERMS = 500
_CHANCE = 1e-3  # that a useless shell passes for a real one
_CHANCE_OF_A_FAMILY = 0.05
_CLEAR = 4  # times the threshold; a block below that has siblings that went unnoticed

Axes = tuple[Axis, ...]


def may_join(axes: Axes) -> bool:
    return len(set(axes)) == len(axes) <= _MOST_AXES and not any(
        b in a.apart_from
        or a in b.apart_from
        or ((a.is_derived or b.is_derived) and a.columns & b.columns)
        for a, b in combinations(axes, 2)
    )


@dataclass(eq=False)
class Group:
    axes: Axes
    depth: int = 0
    reached: int = 0  # the greatest depth tried on the present rows
    settled: int = 0  # it is never cut back below this depth
    retries: int = 3
    shells: list[dict[int, tuple[int, ...]]] = field(default_factory=list)  # terms' factors

    @cached_property
    def between(self) -> float:
        return prod(axis.between for axis in self.axes)

    @property
    def _bounds(self) -> tuple[int, ...]:
        return _SURFACE_SHELLS if sum(axis.highest > 2 for axis in self.axes) > 1 else _CURVE_SHELLS

    def depth_for(self, degree: int) -> int:
        return min(int(np.searchsorted(self._bounds, degree)), len(self._bounds) - 1)

    def shell(self, k: int) -> dict[int, tuple[int, ...]]:
        while len(self.shells) <= k:
            bounds = self._bounds[len(self.shells) :][:2]
            excesses = range(*bounds) if len(bounds) == 2 else ()
            found = (factors for excess in excesses for factors in _spread(self.axes, excess))
            self.shells.append({self.axes[0].graph.product(own): own for own in found})
        return self.shells[k]

    @property
    def is_complete(self) -> bool:
        """Whether it spans every function of its axes."""
        return not self.shell(self.depth) and all(axis.coordinate is None for axis in self.axes)


def _spread(axes: Axes, excess: int) -> Iterator[tuple[int, ...]]:
    if len(axes) == 1:
        yield from ((factor,) for factor in axes[0].factors(1 + excess))
        return
    for own in range(min(excess + 1, axes[0].highest)):
        for factor, others in product(axes[0].factors(1 + own), _spread(axes[1:], excess - own)):
            yield factor, *others


@dataclass(eq=False)
class Family:
    """Like terms of many axes, which may matter together though none does alone."""

    members: dict[int, tuple[Axes, int]]  # each term's axes, and its depth in their group
    is_fixed: bool = False
    is_exhaustive: bool = False  # whether its kind has no members beyond these


class Verdict(NamedTuple):
    explained: np.ndarray  # sums of products, by signal
    strength: float  # 1 at the threshold of chance
    counts: bool


class Judge:
    """Tests of blocks of terms, which stay exact as blocks are dropped."""

    def __init__(self, fit: LeastSquares, signals: Signals) -> None:
        self.signals, self._ridge, self._inverse = signals, fit.ridge, fit.inverse()
        of_decoys = self._inverse @ fit.products_with(signals.decoys)
        self._coefficients = np.hstack([fit.coefficients @ signals.contrast.T, of_decoys])
        self._place = {term: j for j, term in enumerate(fit.terms)}

    def __call__(self, terms: list[int], between: float = 0.0, chance: float = _CHANCE) -> Verdict:
        at = np.array([self._place[term] for term in terms], np.intp)
        inverse, own = self._inverse[at][:, at], self._coefficients[at]
        both, count = own.T @ np.linalg.solve(inverse, own), len(self.signals.left)
        explained, dof = both[:count, :count], round(len(at) - self._ridge[at] @ inverse.diagonal())
        noise = self.signals.noise_given(both.diagonal()[count:] / max(dof, 1), between)
        squares = explained.diagonal() / noise
        alone, together = by_chance(dof, chance / count), by_chance(dof * count, chance)
        strength = float(max(squares.max() / alone, squares.sum() / together))
        return Verdict(explained, strength, strength > 1 and self.signals.matters(explained))

    def drop(self, terms: list[int]) -> None:
        at = np.array([self._place.pop(term) for term in terms], np.intp)
        through = np.linalg.solve(self._inverse[at][:, at], self._inverse[at]).T
        self._coefficients -= through @ self._coefficients[at]
        self._inverse -= through @ self._inverse[at]

    def knows(self, term: int) -> bool:
        return term in self._place

    def each(self, terms: list[int]) -> np.ndarray:
        """The squared t of each term, for the signal where it is largest."""
        at = np.array([self._place[term] for term in terms], np.intp)
        own = self._coefficients[at, : len(self.signals.left)]
        return np.max(own**2 / self.signals.noise, axis=1) / self._inverse.diagonal()[at]


class Basis:
    def __init__(self, graph: Graph) -> None:
        self.graph, self.fixed = graph, [graph.one]
        self.groups, self.families = dict[Axes, Group](), dict[str, Family]()
        self.room, self.most_between = 0, np.inf

    def start_afresh(self, room: int, most_between: float) -> None:
        """With more rows, whatever was tried and dropped deserves another try."""
        self.room, self.most_between = room, most_between
        for group in self.groups.values():
            group.reached = group.depth

    def settle(self) -> None:
        """Keep every present term for good."""
        self.fixed += [term for family in self.families.values() for term in family.members]
        self.families.clear()
        for group in self.active:
            group.settled = group.depth

    @property
    def most_terms(self) -> int:
        """In groups. The controls as they are may take all the room that the rows give."""
        return min(self.room, _MOST_TERMS)

    @property
    def active(self) -> list[Group]:
        return [group for group in self.groups.values() if group.depth]

    @property
    def has_products(self) -> bool:
        """Only these can go far astray within each control's own range."""
        return any(len(group.axes) > 1 or group.depth > 3 for group in self.active)

    @property
    def between(self) -> float:
        """How many terms vary only between clusters."""
        members = (own for family in self.families.values() for own in family.members.items())
        shares = {term: self.group(axes).between for term, (axes, _) in members}
        return sum((shares | self._grouped()).values())

    def _grouped(self) -> dict[int, float]:
        return {t: g.between for g in self.active for k in range(g.depth) for t in g.shell(k)}

    @property
    def terms(self) -> list[int]:
        members = (term for family in self.families.values() for term in family.members)
        return list(dict.fromkeys([*self.fixed, *self._grouped(), *members]))

    def plain_terms(self, fit: LeastSquares) -> dict[int, Axes]:
        """The fit's terms of low degree that hold no function of several controls."""
        found = {t: axes for own in self.families.values() for t, (axes, _) in own.members.items()}
        found |= {
            t: g.axes for g in self.active for k in range(min(g.depth, 2)) for t in g.shell(k)
        }
        present = set(fit.terms)
        return {
            term: axes
            for term, axes in found.items()
            if term in present and not any(axis.is_derived for axis in axes)
        }

    def group(self, axes: Axes) -> Group:
        axes = tuple(sorted(axes, key=lambda axis: axis.degrees[0][0]))
        return self.groups.get(axes) or self.groups.setdefault(axes, Group(axes))

    def extend(self, axes: Axes, depth: int) -> bool:
        """Deepen a group, unless that was tried or there is no room. Its parts come with it."""
        group, taken = self.group(axes), self._grouped()
        if depth <= group.reached or (len(axes) == 1 and axes[0].is_absorbed):
            return False
        more = sum(len(group.shell(k)) for k in range(group.depth, depth))
        between = sum(taken.values()) + more * group.between
        if not group.shell(depth - 1) or len(taken) + more > self.most_terms:
            return False
        if group.between > 0.1 and between > self.most_between:
            return False
        group.depth = group.reached = depth
        for part in combinations(axes, len(axes) - 1) if len(axes) > 1 else ():
            self.extend(part, min(depth, 2))
        return True

    def prune(self, judge: Judge) -> None:
        """Drop what has no use."""
        for name, family in list(self.families.items()):
            if not family.is_fixed and (own := self._own(family)):
                between = fmean(self.group(family.members[term][0]).between for term in own)
                if judge(own, between, _CHANCE_OF_A_FAMILY).strength < 1:
                    judge.drop(own)
                    del self.families[name]
        # Of two groups that explain the same, the one with more terms goes first.
        for group in sorted(self.active, key=lambda g: (-len(g.axes), -len(g.shell(g.depth - 1)))):
            self._trim(group, judge)

    def deepen(self, verdicts: dict[Group, Verdict], deepest: float) -> bool:
        ranked = sorted(verdicts.items(), key=lambda pair: -pair[1].strength)
        grown = False
        for group, verdict in ranked:
            if verdict.counts and group.depth < deepest:
                # What made its next shell useless may have gone since.
                if verdict.strength > _CLEAR and group.reached > group.depth and group.retries:
                    group.reached, group.retries = group.depth, group.retries - 1
                grown |= self.extend(group.axes, group.depth + 1)
        return grown

    def verdicts(self, judge: Judge) -> dict[Group, Verdict]:
        """On each group's outermost shell."""
        return {g: judge(list(g.shell(g.depth - 1)), g.between) for g in self.active}

    def edge(self, judge: Judge) -> tuple[list[Verdict], list[Verdict]]:
        """The blocks that border on what the basis leaves out.

        First the outermost shells that have finer ones beyond, then whole blocks that barely
        passed, whose like must have gone unnoticed.
        """
        outer, faint = list[Verdict](), list[Verdict]()
        for group, verdict in self.verdicts(judge).items():
            if group.depth > 1 and not group.is_complete:
                outer.append(verdict)
            else:
                faint.append(verdict)
        open_ended = (own for own in self.families.values() if not own.is_exhaustive)
        faint += [judge(own) for family in open_ended if (own := self._own(family))]
        return outer, [verdict for verdict in faint if verdict.strength < _CLEAR]

    def _own(self, family: Family) -> list[int]:
        grouped = self._grouped()
        return [term for term in family.members if term not in grouped]

    def promote(self, judge: Judge) -> Iterator[bool]:
        """A member that stands out gets a group of its own, which can grow."""
        for family in self.families.values():
            own = [term for term in self._own(family) if judge.knows(term)]
            for term in np.array(own, np.intp)[judge.each(own) > by_chance(1, _CHANCE / 5)]:
                axes, depth = family.members[term]
                if judge([term], self.group(axes).between).counts:
                    yield self.extend(axes, depth + 1) or self.extend(axes, depth)

    def _trim(self, group: Group, judge: Judge) -> None:
        # Without its parts, a group would have to imitate them.
        is_part = any(set(group.axes) < set(other.axes) for other in self.active)
        held = {*self.fixed, *(t for own in self.families.values() for t in own.members)}
        while group.depth > max(is_part, group.settled):
            outer = list(group.shell(group.depth - 1))
            inner = list(group.shell(group.depth - 2)) if group.depth > 1 else []
            blocks = [outer, inner, outer + inner] if inner else [outer]
            if any(judge(own, group.between).strength > 1 for own in blocks):
                return
            group.depth -= 1
            if gone := [term for term in outer if term not in held]:
                judge.drop(gone)
