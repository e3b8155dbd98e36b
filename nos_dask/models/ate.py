"""e = A(y) - theta, where A(y) = g1 - g0 + d (y - g1) / m - (1 - d)(y - g0) / (1 - m)."""

import numpy as np

from nos_dask.models.average import Average
from nos_dask.stats.averages import Contrasts, arm_scores


class AverageEffect(Average):
    title = "Average treatment effect"
    meaning = "the change in the mean outcome if every row had the treatment, against the reference"
    has_lift = True

    def _scores(
        self,
        responses: np.ndarray,
        means: np.ndarray,
        weights: np.ndarray,
        chances: np.ndarray,
        is_in: np.ndarray,
    ) -> Contrasts:
        scores = arm_scores(responses[0], means[0], weights)
        effects, balance = scores[1:] - scores[0], weights[1:] - weights[0]
        return Contrasts(effects, np.ones_like(effects), balance=balance, baseline=scores[0])
