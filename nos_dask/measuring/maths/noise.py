"""How large a row's error y - f is likely to be, as the labels so far show."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from nos_dask.learners.predictors import Predictor
from nos_dask.measuring.maths.learning import Examples, cross_fit
from nos_dask.measuring.maths.outcome import Outcome, OutcomeFit

_POWERS = (0.0, 0.25, 0.5, 0.75, 1.0)
_SMALLEST = 0.1  # as a share of the mean error


@dataclass(frozen=True)
class Noise:
    """A fit of the absolute error, flattened by the power that does best out of fold."""

    outcome: OutcomeFit  # its prediction is a feature: a binary outcome's noise follows from it
    fits: list[Predictor]
    power: float
    fitted: np.ndarray  # on the labelled rows, out of fold

    @classmethod
    def of(
        cls,
        known: Examples,
        errors: np.ndarray,
        outcome: Outcome,
        importance: np.ndarray,
        weight: np.ndarray,
        seed: int,
    ) -> Self:
        """`importance` is each labelled row's under constant noise."""
        sizes = np.abs(errors) / (np.abs(errors).mean() or 1.0)
        fits, fitted = cross_fit(known.widened(outcome.fitted), sizes, "auto", seed, "noise")
        fitted, mass = np.maximum(fitted, _SMALLEST), weight * importance

        def variance(power: float) -> float:
            return (mass @ fitted**power) * (mass @ (sizes**2 / fitted**power))

        power = min(_POWERS, key=variance)
        return cls(outcome.fits[0], fits, power, fitted**power)

    def predict(self, examples: Examples) -> np.ndarray:
        if not self.power:
            return np.ones(len(examples))
        wide = examples.widened(self.outcome.predict(examples))
        mean = sum(map(wide.predict, self.fits)) / len(self.fits)
        return np.maximum(mean, _SMALLEST) ** self.power
