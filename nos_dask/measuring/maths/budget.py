"""The variance that comes from measuring only some rows, and what further labels would leave."""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import brentq

from nos_dask.errors import OptionError
from nos_dask.measuring.maths.waves import wave_shares


@dataclass(frozen=True)
class LabelErrors:
    """The labels move the estimate by the sum of weight times influence."""

    influence: np.ndarray  # of each label on each coefficient
    weight: np.ndarray

    @property
    def unmeasured(self) -> np.ndarray:
        """How many rows without a label each one stands for."""
        return np.maximum(self.weight - 1, 0)

    @property
    def terms(self) -> np.ndarray:
        return self.influence**2 * self.weight * self.unmeasured

    @property
    def variance(self) -> np.ndarray:
        return self.terms.sum(axis=1)

    @property
    def effective(self) -> np.ndarray:
        """How many equal terms would give as steady a variance."""
        squares = (self.influence * self.weight) ** 2
        squares /= np.maximum(squares.max(axis=1, keepdims=True), 1e-300)
        return squares.sum(axis=1) ** 2 / np.maximum(np.sum(squares**2, axis=1), 1)


def labels_for(
    target: float,
    variance: np.ndarray,
    errors: LabelErrors,
    importance: np.ndarray,
    listed: int,
    rows: int,
) -> int:
    """The size of a further wave that brings every coefficient's `variance` down to target^2.

    `importance` is what that wave's rule gives the labelled rows, which stand in for the table.
    """
    if variance.max() <= target**2:
        return 0
    rest, left = np.maximum(variance - errors.variance, 0), rows - listed
    if rest.max() >= target**2 or left <= 0 or not errors.unmeasured.any():
        best = np.sqrt((rest if left > 0 else variance).max())
        raise OptionError(
            f"target_se = {target:g} is out of reach: "
            f"measuring all {max(left, 0):,} rows that are left gives about {best:.2g}"
        )
    stands_for = errors.unmeasured * left / errors.unmeasured.sum()
    margin = 1 + 1 / np.sqrt(np.maximum(errors.effective, 1))  # the variance's own standard error

    def chances(level: float) -> np.ndarray:
        return np.minimum(np.exp(level) * importance, 1)

    def excess(level: float) -> float:
        chance = chances(level)
        size = float(stands_for @ chance)
        old, new = wave_shares([listed, size], [len(importance), size], rows)
        added = errors.influence**2 @ (stands_for * (1 / chance - 1))
        return float(
            np.max(rest + margin * (old**2 * errors.variance + new**2 * added)) - target**2
        )

    one_row, every_row = -np.log(stands_for @ importance), -np.log(importance.min())
    if excess(one_row) <= 0:
        return 1
    if excess(every_row) >= 0:
        return left
    return min(int(np.ceil(stands_for @ chances(brentq(excess, one_row, every_row)))), left)
