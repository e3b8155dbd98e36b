"""How well each nuisance predicts rows that it was not trained on, as mergeable sums."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np


@dataclass(frozen=True)
class FitSums:
    metrics: tuple[str, ...]  # R2, or the name of a loss
    sums: np.ndarray  # for each target: weight, deviation, squared deviation, loss

    @classmethod
    def of(
        cls,
        residuals: Sequence[np.ndarray] | np.ndarray,
        targets: np.ndarray,
        means: np.ndarray,
        weight: np.ndarray,
    ) -> Self:
        """For R2. `means` need only be near the targets' own; they guard against cancellation."""
        sums = np.full((len(targets), 4), weight.sum())
        for own, target, mean, left in zip(sums, targets, means, residuals):
            deviation = target - mean
            own[1:] = deviation @ weight, deviation**2 @ weight, left**2 @ weight
        return cls(("R2",) * len(sums), sums)

    def after(self, metric: str, losses: np.ndarray, weight: np.ndarray) -> Self:
        """With one more target in front, judged by its mean loss."""
        first = weight.sum(), 0, 0, losses @ weight
        return type(self)((metric, *self.metrics), np.vstack([first, self.sums]))

    def __add__(self, other: Self) -> Self:
        return type(self)(self.metrics, self.sums + other.sums)

    def values(self) -> np.ndarray:
        weight, deviation, square, loss = self.sums.T
        r2 = 1 - loss / np.maximum(square - deviation**2 / weight, 1e-200)
        return np.where(np.array(self.metrics) == "R2", r2, loss / weight)
