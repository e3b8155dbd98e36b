"""e = A(y) - theta A(d), with the arms of the instrument inside A."""

from collections.abc import Sequence

import numpy as np

from nos_dask.errors import OptionError
from nos_dask.models.average import Average
from nos_dask.models.instrumented import Instrumented
from nos_dask.spec import Analysis
from nos_dask.stats.averages import Contrasts, arm_scores, slope_strength
from nos_dask.stats.moments import Moments


class LocalEffect(Instrumented, Average):
    title = "Local average treatment effect"
    meaning = "the mean effect among compliers, whose treatment the instrument changes"
    responses = 2

    def check_options(self, spec: Analysis) -> None:
        if len(spec.z) != 1:
            raise OptionError(
                f"estimand 'late' takes one binary instrument in z, not {len(spec.z)}"
            )
        self._check_one_treatment(spec)

    def check_effects(self, spec: Analysis, effects: Sequence[str]) -> None:
        if len(effects) > 1:
            raise OptionError(
                f"estimand 'late' takes a binary treatment, but {spec.d[0]!r} has "
                f"{len(effects) + 1} levels"
            )

    def strength(self, parts: list[Moments]) -> np.ndarray:
        return slope_strength(parts)

    def _scores(
        self,
        responses: np.ndarray,
        means: np.ndarray,
        weights: np.ndarray,
        chances: np.ndarray,
        is_in: np.ndarray,
    ) -> Contrasts:
        y, d = (np.diff(arm_scores(*own, weights), axis=0) for own in zip(responses, means))
        return Contrasts(y, d, balance=np.diff(weights, axis=0))
