"""What a surface in two controls may be in truth: a corner, or a ridge at some angle.

Polynomials imitate either with ever more terms, and hide it from a scan along one control.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from nos_dask.learners.refit.basis import Group
from nos_dask.learners.refit.scouting import pursuit
from nos_dask.learners.refit.scouting.audition import Nominee
from nos_dask.learners.refit.scouting.breaks import BINS, BY_CHANCE, Bins, Finding
from nos_dask.learners.refit.scouting.look import Look
from nos_dask.learners.refit.terms import Op

_MOST_SURFACES = 6
_SIDE = 64
_STEP = BINS // _SIDE
_ANGLES = np.pi * np.delete(np.arange(24), [0, 12]) / 24
_RIDGE_BINS = 32


def nominees(look: Look, others: list[Nominee]) -> Iterator[Nominee]:
    """A corner or a ridge for each pair of numbers that asks for polynomials."""
    asking = look.unsettled + [look.basis.group(own.axes) for own in others if own.depth > 1]
    pairs = [
        g for g in dict.fromkeys(asking) if len(g.axes) == 2 and all(map(look.is_number, g.axes))
    ]
    for group in pairs[:_MOST_SURFACES]:
        a, b = group.axes
        surface = Surface.of(look.bins(a), look.bins(b), _without(look, group), look.fit.weight)
        corner, (weights, along_ridge) = surface.corner(), surface.ridge()
        if corner and corner[0].score > max(BY_CHANCE, along_ridge):
            first = look.tuner.break_at(corner[0], a)
            yield look.nominee_at(corner[1], b, (first,), first.input)
        elif along_ridge > BY_CHANCE:
            yield from pursuit.along_pair(look, a, b, weights)


def _without(look: Look, group: Group) -> np.ndarray:
    """The signals with the group's own fit put back, in units of their noise."""
    fit, signals, values = look.fit, look.signals, look.signals.left
    own = {term for k in range(group.depth) for term in group.shell(k)}
    if at := [j for j, term in enumerate(fit.terms) if term in own]:
        curves = fit.coefficients[at] @ signals.contrast.T
        fitted = fit.rows.combined(fit.graph, [fit.terms[j] for j in at], curves)
        values = values + fit.weighted(fitted)
    return values / np.sqrt(signals.noise)[:, None]


class Surface(NamedTuple):
    """Sums over a grid."""

    mass: np.ndarray
    sums: np.ndarray  # by signal, in units of its noise
    bins: tuple[Bins, Bins]

    @classmethod
    def of(cls, a: Bins, b: Bins, values: np.ndarray, weight: np.ndarray | None) -> "Surface":
        """`values` come weighted."""
        cells = a.codes // _STEP * np.intp(_SIDE) + b.codes // _STEP
        mass = np.bincount(cells, weight, _SIDE**2).reshape(_SIDE, _SIDE).astype(float)
        sums = np.array([np.bincount(cells, own, _SIDE**2) for own in values])
        return cls(mass, sums.reshape(-1, _SIDE, _SIDE), (a, b))

    def corner(self) -> tuple[Finding, Finding] | None:
        """The two thresholds whose product explains the most beyond their own effects."""
        mass, sums = _quadrants(self.mass), _quadrants(self.sums)
        tiny = 1e-9 * self.mass.sum()
        contrast = np.tensordot([1, -1, -1, 1], sums / np.maximum(mass, tiny)[:, None], 1)
        gains = np.sum(contrast**2, axis=0) / np.sum(1 / np.maximum(mass, tiny), axis=0)
        places = np.unravel_index(np.argmax(gains), gains.shape)
        found = []
        for bins, place in zip(self.bins, places):
            below = np.searchsorted(bins.filled, (place + 1) * _STEP)
            if not 0 < below < len(bins.filled):
                return None
            share = bins.counts[below:].sum() / bins.counts.sum()
            found.append(Finding(float(gains.max()), Op.STEP, float(bins.edges[below - 1]), share))
        return found[0], found[1]

    def ridge(self) -> tuple[np.ndarray, float]:
        """The weights on the standardised controls along which the most is explained, and that."""
        a, b = (_centres(own) for own in self.bins)
        along = np.cos(_ANGLES)[:, None, None] * a[:, None] + np.sin(_ANGLES)[:, None, None] * b
        codes = np.clip((along + 3) * (_RIDGE_BINS / 6), 0, _RIDGE_BINS - 1).astype(np.intp)
        codes = (codes + _RIDGE_BINS * np.arange(len(_ANGLES))[:, None, None]).ravel()
        mass, *sums = (
            np.bincount(codes, np.tile(own.ravel(), len(_ANGLES)), len(_ANGLES) * _RIDGE_BINS)
            for own in (self.mass, *self.sums)
        )
        gains = np.sum(np.square(sums), axis=0) / np.maximum(mass, 1e-9 * self.mass.sum())
        gains = (gains - len(sums) * (mass > 0)).reshape(len(_ANGLES), -1).sum(axis=1)
        best = _ANGLES[np.argmax(gains)]
        return np.array([np.cos(best), np.sin(best)]), float(gains.max())


def _quadrants(cells: np.ndarray) -> np.ndarray:
    """The four sums around each inner point of the grid."""
    total = cells.cumsum(axis=-1).cumsum(axis=-2)
    low, rows, columns = total[..., :-1, :-1], total[..., :-1, -1:], total[..., -1:, :-1]
    return np.array([low, rows - low, columns - low, total[..., -1:, -1:] - rows - columns + low])


def _centres(bins: Bins) -> np.ndarray:
    """Of the grid's cells along one control, standardised."""
    mean = np.average(bins.means, weights=bins.counts)
    standard = (bins.means - mean) / np.sqrt(
        np.average((bins.means - mean) ** 2, weights=bins.counts)
    )
    cells = bins.filled // _STEP
    return np.bincount(cells, standard * bins.counts, _SIDE) / np.maximum(
        np.bincount(cells, bins.counts, _SIDE), 1
    )
