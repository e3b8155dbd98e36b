"""An effect that varies along one control, as theta(x) = beta'b(x) for B-splines b."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from nos_dask.errors import IdentificationError
from nos_dask.stats.residuals import Residuals

_FEWEST_TERMS, _MOST_TERMS = 6, 14
_FITTED, _SHOWN = 0.005, 0.025  # the share of the rows that lies beyond each end
_POINTS = 41
_ROWS_BEYOND = 10


@dataclass(frozen=True)
class Spline:
    knots: np.ndarray
    degree: int
    grid: np.ndarray  # where the curve is shown

    @classmethod
    def of(cls, values: np.ndarray, assigned: np.ndarray, rows: float, name: str) -> Self:
        """From a sample of the control, and of the treatments and instruments.

        There are more terms than would predict best, since the band allows for no bias.
        """
        present = ~np.isnan(values)
        values, seen = values[present], _seen_in_every_arm(values[present], assigned[:, present])
        if len(values):
            low, high = np.quantile(values, [_FITTED, 1 - _FITTED], method="nearest")
            distinct = np.unique(values[(low <= values) & (values <= high)])
        if not len(values) or len(distinct) < 2:
            raise IdentificationError(f"along: {name!r} hardly varies")
        terms = int(np.clip(round(2 * rows**0.2), _FEWEST_TERMS, _MOST_TERMS))
        if len(distinct) <= terms + 2:  # each value gets an effect of its own
            return cls(np.concatenate([[low], distinct, [high]]), 1, distinct)
        # Knots at quantiles would be far apart in the tails, and even ones would lack rows there.
        shares = np.linspace(_FITTED, 1 - _FITTED, terms - 2)
        wanted = (np.quantile(values, shares) + np.linspace(low, high, terms - 2)) / 2
        inner = np.unique(
            distinct[np.searchsorted(distinct, wanted[1:-1]).clip(2, len(distinct) - 3)]
        )
        first, last = np.quantile(values, [_SHOWN, 1 - _SHOWN])
        first, last = max(first, seen[0], low), min(last, seen[1], high)
        if not first < last:
            raise IdentificationError(f"along: the arms share no range of {name!r}")
        grid = np.linspace(first, last, _POINTS).round(3 - int(np.log10(last - first)))
        return cls(
            np.concatenate([[low] * 4, inner, [high] * 4]), 3, np.unique(grid.clip(low, high))
        )

    def at(self, values: np.ndarray) -> np.ndarray:
        """Each term's values, which are zero beyond the ends and for a gap."""
        from scipy.interpolate import BSpline  # slow to import

        inside = (self.knots[0] <= values) & (values <= self.knots[-1])
        terms = np.eye(len(self.knots) - self.degree - 1)
        held = np.where(inside, values, self.knots[0])
        return np.ascontiguousarray(BSpline(self.knots, terms, self.degree)(held).T) * inside

    def spread(self, rows: Residuals) -> Residuals:
        """The score of beta, from that of one constant effect."""
        terms = self.at(np.asarray(rows.along))
        return replace(
            rows,
            v=terms * rows.v,
            instruments=None if rows.instruments is None else terms * rows.instruments,
            doubt=None if rows.doubt is None else terms * rows.doubt,
            group=None,
        )


def _seen_in_every_arm(values: np.ndarray, assigned: np.ndarray) -> tuple[float, float]:
    """Where an arm has no rows nearby, the residuals cannot show how far the curve may be off."""
    low, high = -np.inf, np.inf
    flags = assigned[np.all((assigned == 0) | (assigned == 1), axis=1)] == 1
    for arm in (*flags, ~flags.any(axis=0)):
        if len(own := np.sort(values[arm])):
            beyond = min(_ROWS_BEYOND, len(own) // 4)
            low, high = max(low, own[beyond]), min(high, own[-1 - beyond])
    return low, high
