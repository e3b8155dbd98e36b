"""How well the arms overlap, as mergeable sums, and the floor under each arm's chance."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.special import expit, logit

from nos_dask.stats.averages import Contrasts
from nos_dask.stats.moments import cells_of

_REACH, _BINS = 12, 480  # of the histogram, in log odds
CENTRES = expit((np.arange(_BINS) + 0.5) * 2 * _REACH / _BINS - _REACH)


def floors_of(arm: np.ndarray, weight: np.ndarray, arms: int, table_rows: int) -> np.ndarray:
    """From a sample: each arm's share, over the root of its rows in the table.

    At that chance, one row moves the arm's mean about as far as its standard error in a trial.
    """
    mass, squares = (np.bincount(arm, own, arms) for own in (weight, weight**2))
    return mass / mass.sum() / np.sqrt(mass**2 / squares * table_rows / len(arm))


def lacking(chances: np.ndarray, floors: np.ndarray) -> np.ndarray:
    """How much of each row the weights leave unrepresented in each arm, once they are capped."""
    return 1 - chances / np.maximum(chances, floors[:, None])


@dataclass(frozen=True)
class Overlap:
    floors: np.ndarray
    # By arm and bin of its chance: the other arms' rows, its own, and its own rows' chances.
    histogram: np.ndarray
    # By cell and arm: rows, their weights, the squares of those, what is lacking, and of how much.
    sums: np.ndarray

    @classmethod
    def of(cls, rows: Contrasts, floors: np.ndarray, about: np.ndarray, groups: int) -> Self:
        """`about` marks the rows whose effect is averaged."""
        chances = np.asarray(rows.chances)
        is_in = np.equal.outer(np.arange(len(floors)), np.asarray(rows.arm))
        places = (np.clip(logit(chances), -_REACH, _REACH - 1e-9) + _REACH) * _BINS / (2 * _REACH)
        histogram = [
            [np.bincount(bins, values, _BINS) for values in (~own, own, own * chance)]
            for bins, own, chance in zip(places.astype(np.intp), is_in, chances)
        ]
        weights = is_in * np.abs(rows.partners).mean(axis=0) * rows.row_weight
        mass = np.broadcast_to(about * rows.row_weight, chances.shape)
        values = np.stack([is_in, weights, weights**2, lacking(chances, floors) * mass, mass], 1)
        sums = [values[..., cell].sum(axis=-1) for cell in cells_of(rows.group, groups)]
        return cls(floors, np.array(histogram, float), np.array(sums))

    def __add__(self, other: Self) -> Self:
        return replace(
            self, histogram=self.histogram + other.histogram, sums=self.sums + other.sums
        )

    @property
    def rows(self) -> np.ndarray:
        return self.sums[..., 0]

    @property
    def effective_rows(self) -> np.ndarray:
        return self.sums[..., 1] ** 2 / np.maximum(self.sums[..., 2], 1e-300)

    @property
    def unsupported(self) -> np.ndarray:
        """The share of the rows in question that an arm's own rows do not stand for."""
        return self.sums[..., 3] / np.maximum(self.sums[..., 4], 1e-300)

    def quantile(self, share: float) -> np.ndarray:
        """Of each arm's chance among its own rows."""
        _, counts, totals = self.histogram.swapaxes(0, 1)
        passed = counts.cumsum(axis=1) >= share * counts.sum(axis=1, keepdims=True)
        at = np.arange(len(counts)), passed.argmax(axis=1)
        return totals[at] / counts[at]
