"""A wide, rough net: which products of plain factors go with what the basis leaves?

Scores ignore what a candidate shares with the basis and with the others, so they only nominate.
"""

from itertools import combinations
from math import prod
from typing import NamedTuple

import numpy as np

from nos_dask.learners.refit.axes import Axis
from nos_dask.learners.refit.basis import Axes, Basis, Family, may_join
from nos_dask.learners.refit.leastsquares import LeastSquares
from nos_dask.learners.refit.scouting.audition import Nominee
from nos_dask.learners.refit.signals import Signals, by_chance, evidence

_NOMINATED = 48
_CHANCE = 1.0  # false nominations in each net
_CHANCE_OF_A_FAMILY = 0.01
_CURVE_DEGREE = 6
_SUSPECT_ROWS = 50_000
_MOST_SUSPECTS = 10
_MOST_FLOPS = 3e9


class Factor(NamedTuple):
    term: int
    axes: Axes
    excess: int  # its degrees, less one for each axis


def factors_of(axes: list[Axis], degree: int) -> list[Factor]:
    return [Factor(t, (a,), k) for a in axes for k in range(degree) for t in a.factors(k + 1)]


def _depth(excess: int) -> int:
    return 1 + (excess > 0) + (excess > 2)


class Net:
    def __init__(self, fit: LeastSquares, signals: Signals, basis: Basis) -> None:
        self.fit, self.signals, self.basis = fit, signals, basis
        self._present, self.nominees = set(fit.terms), list[Nominee]()
        self.families, self.strengths = dict[str, Family](), dict[str, float]()

    def curves(self, axes: list[Axis], most_rows: int | None = None) -> None:
        factors = factors_of([axis for axis in axes if not axis.is_absorbed], _CURVE_DEGREE)
        if factors := [own for own in factors if own.term not in self._present]:
            one = [Factor(self.basis.graph.one, (), 0)]
            scores = self._nominate(one, factors, self._scores(one, factors, most_rows))[:, 0]
            bends = [j for j, own in enumerate(factors) if own.excess == 1]
            self._pool("bends", [factors[j] for j in bends], scores[:, bends])

    def lines(self, axes: list[Axis], whiten: np.ndarray) -> None:
        """Of a wide table's controls. `whiten` makes them uncorrelated."""
        lines, signals, rows = (
            [Factor(a.degrees[0][0], (a,), 0) for a in axes],
            self.signals,
            self.fit.rows,
        )
        bound = rows.bind(self.fit.graph, [own.term for own in lines])
        sums = rows.total(lambda tile: signals.left[:, tile] @ bound.values(tile).T, bound.width)
        scores = (
            (sums @ whiten) ** 2
            / signals.mass
            / signals.noise_of(np.array([a.between for a in axes]))
        )
        self._nominate([Factor(self.basis.graph.one, (), 0)], lines, scores[:, None])
        absent = [j for j, own in enumerate(lines) if own.term not in self._present]
        self._pool("lines", [lines[j] for j in absent], scores[:, absent])

    def pairs(self, axes: list[Axis]) -> None:
        for degree in (4, 3, 2):
            factors = factors_of(axes, degree)
            if len(factors) ** 2 * (1 + len(self.signals.left)) <= 6_000:
                break
        self._pairs(factors, "pairs")

    def plain_products(self, parents: list[Factor], axes: list[Axis]) -> None:
        """Of a wide table's controls with each other and with strong terms."""
        factors = [Factor(axis.degrees[0][0], (axis,), 0) for axis in axes]
        if self._rows_for(factors, factors) >= 1_000:
            self._pairs(factors, None)
        if parents:
            self._nominate(parents, factors, self._scores(parents, factors))

    def products(self, parents: list[Factor], axes: list[Axis]) -> None:
        """Of strong terms and one more axis, and of any three plain factors."""
        plain = [Factor(axis.degrees[0][0], (axis,), 0) for axis in axes[:14]]
        graph, found = self.basis.graph, {own.term: own for own in parents}
        for a, b in combinations(plain, 2):
            term = graph.product(sorted([a.term, b.term]))
            found.setdefault(term, Factor(term, a.axes + b.axes, 0))
        if found:
            left, right = list(found.values()), factors_of(axes, 1 + (len(self.signals.left) < 4))
            self._nominate(left, right, self._scores(left, right))

    def suspects(self, axes: list[Axis]) -> list[Axis]:
        """Along these the signals' size varies, which is the only trace of a pure interaction."""
        rows, factors = self.fit.rows.take(slice(_SUSPECT_ROWS)), factors_of(axes, 2)
        sizes = np.abs(self.signals.left[:, : len(rows)])
        sizes = (sizes - sizes.mean(axis=1, keepdims=True)) / (
            sizes.std(axis=1, keepdims=True) + 1e-30
        )
        bound = rows.bind(self.fit.graph, [own.term for own in factors])

        def sums(tile: slice) -> np.ndarray:
            values = bound.values(tile)
            return np.vstack([sizes[:, tile] @ values.T, np.einsum("ij,ij->i", values, values)])

        total = rows.total(sums, bound.width)
        scores = np.max(total[:-1] ** 2, axis=0) / np.maximum(total[-1], 1e-30)
        threshold = by_chance(1, _CHANCE_OF_A_FAMILY / total[:-1].size)
        found = (factors[j].axes[0] for j in np.argsort(-scores) if scores[j] > threshold)
        return list(dict.fromkeys(found))[:_MOST_SUSPECTS]

    def best(self) -> list[Nominee]:
        return sorted(self.nominees, key=lambda nominee: -nominee.score)[:_NOMINATED]

    def _pairs(self, factors: list[Factor], family: str | None) -> None:
        if len(factors) < 2:
            return
        scores = self._nominate(factors, factors, np.triu(self._scores(factors, factors), 1))
        plain = [j for j, own in enumerate(factors) if own.term == own.axes[0].degrees[0][0]]
        members, places = [], []
        for i, j in combinations(plain if family else (), 2):
            if may_join(axes := factors[i].axes + factors[j].axes):
                group = self.basis.group(axes)
                if not group.depth:
                    members.append(Factor(next(iter(group.shell(0))), group.axes, 0))
                    places.append((i, j))
        if family and members:
            self._pool(family, members, scores[:, *np.array(places).T])

    def _rows_for(self, left: list[Factor], right: list[Factor]) -> int:
        """A wide net gets fewer rows."""
        return int(_MOST_FLOPS / (2 * len(left) * len(right) * (1 + len(self.signals.left))))

    def _scores(
        self, left: list[Factor], right: list[Factor], most_rows: int | None = None
    ) -> np.ndarray:
        """The squared z of each product, by signal."""
        fit, signals = self.fit, self.signals
        rows, errors = fit.rows.take(slice(most_rows or self._rows_for(left, right))), signals.left
        firsts, seconds = (rows.bind(fit.graph, [f.term for f in own]) for own in (left, right))
        weight = np.ones(len(rows), np.float32) if fit.weight is None else fit.weight.astype("f4")

        width = firsts.width + seconds.width + len(left) * len(errors)

        def sums(tile: slice) -> np.ndarray:
            a = firsts.values(tile)
            b = a if left is right else seconds.values(tile)
            weighted = (errors[:, None, tile] * a).reshape(-1, a.shape[1])
            return np.vstack([weighted @ b.T, (a * a * weight[tile]) @ (b * b).T])

        total = rows.total(sums, width).reshape(-1, len(left), len(right))
        between = [[prod(axis.between for axis in f.axes) for f in own] for own in (left, right)]
        noise = signals.noise_of(np.outer(between[0], between[1]))
        return np.nan_to_num(total[:-1] ** 2 / np.maximum(total[-1], 1e-30) / noise, posinf=0)

    def _nominate(self, left: list[Factor], right: list[Factor], scores: np.ndarray) -> np.ndarray:
        best = evidence(np.moveaxis(scores, 0, -1))
        threshold = by_chance(1, min(_CHANCE / scores.size, 0.005))
        for place in np.argsort(-best, axis=None)[: 2 * _NOMINATED]:
            i, j = divmod(place, len(right))
            if best[i, j] < threshold:
                break
            axes, depth = left[i].axes + right[j].axes, _depth(left[i].excess + right[j].excess)
            is_new = may_join(axes) and self.basis.group(axes).reached < depth
            if is_new and self.signals.may_matter(scores[:, i, j]):
                term = self.basis.graph.product(sorted([left[i].term, right[j].term]))
                self.nominees.append(Nominee(best[i, j], axes, depth, term, threshold))
        return scores

    def _pool(self, name: str, members: list[Factor], scores: np.ndarray) -> None:
        # Scores that stand out are nominated by themselves, and must not carry the others.
        pooled = np.minimum(scores, 10).sum(axis=1).max()
        threshold = by_chance(len(members), _CHANCE_OF_A_FAMILY / len(scores))
        if len(members) > 3 and pooled > threshold:
            self.strengths[name] = pooled / threshold
            found = {own.term: (own.axes, _depth(own.excess)) for own in members}
            self.families[name] = Family(found, is_exhaustive=name == "lines")
