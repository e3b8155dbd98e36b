"""How well each nuisance predicts rows that it was not trained on, as mergeable sums."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from nos_dask.stats.residuals import Residuals


@dataclass(frozen=True)
class FitSums:
    logistic: bool
    sums: np.ndarray  # for each target: weight, deviation, squared deviation, loss

    @classmethod
    def of(
        cls, residuals: Residuals, targets: np.ndarray, means: np.ndarray, theta: np.ndarray | None
    ) -> Self:
        """`means` need only be near the targets' own; they guard against cancellation."""
        others = () if residuals.instruments is None else residuals.instruments
        weight = residuals.row_weight
        # In the logistic model, m is a mean among the rows with y = 0.
        among = weight if residuals.log_odds is None else weight * (residuals.outcome == 0)
        sums = np.full((len(targets), 4), among.sum())
        for own, target, mean, left in zip(
            sums, targets, means, (residuals.outcome, *residuals.v, *others)
        ):
            deviation = target - mean
            own[1:] = deviation @ among, deviation**2 @ among, left**2 @ among
        if residuals.log_odds is not None:
            log_odds = residuals.log_odds + (0 if theta is None else theta @ residuals.v)
            loss = np.logaddexp(0, log_odds) - residuals.outcome * log_odds
            sums[0] = weight.sum(), 0, 0, loss @ weight
        return cls(residuals.log_odds is not None, sums)

    def __add__(self, other: Self) -> Self:
        return type(self)(self.logistic, self.sums + other.sums)

    def scores(self) -> list[tuple[str, float]]:
        weight, deviation, square, loss = self.sums.T
        r2 = 1 - loss / np.maximum(square - deviation**2 / weight, 1e-200)
        found = [("R2", float(value)) for value in r2]
        return [("log loss", float(loss[0] / weight[0])), *found[1:]] if self.logistic else found
