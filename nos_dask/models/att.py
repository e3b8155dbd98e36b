"""e = (d - (1 - d) m / (1 - m)) (y - g0) - theta d."""

from dataclasses import replace
from typing import Self

import numpy as np

from nos_dask.models.average import Average
from nos_dask.stats.averages import Contrasts, Layout


class EffectOnTreated(Average):
    title = "Average effect on the treated"
    meaning = "the mean effect of a treatment against the reference, among the rows that had it"
    has_lift = True

    def _layout(self, targets: np.ndarray) -> Layout:
        return super()._layout(targets)._replace(modelled=1)

    def _about(self, arm: np.ndarray) -> np.ndarray:
        return arm > 0

    def adapted(self, targets: np.ndarray, weight: np.ndarray, table_rows: int) -> Self:
        """Only the reference's chance divides, so only it needs a floor."""
        own = super().adapted(targets, weight, table_rows)
        return replace(own, floors=own.floors * (np.arange(len(own.floors)) == 0))

    def _scores(
        self,
        responses: np.ndarray,
        means: np.ndarray,
        weights: np.ndarray,
        chances: np.ndarray,
        is_in: np.ndarray,
    ) -> Contrasts:
        y, d = responses[0], 1.0 * is_in[1:]
        balance = d - weights[0] * chances[1:]
        effects = balance * (y - means[0, 0])
        return Contrasts(effects, d, balance=balance, baseline=d * y - effects)
