"""A set of estimated effects, and the intervals and tests that follow from their covariance."""

from typing import Any

import numpy as np
import pandas as pd

from nos_dask.errors import OptionError
from nos_dask.results.about import About, labelled
from nos_dask.results.tables import SMALLEST_P, Exported, Grid, export, plain_text
from nos_dask.stats import inference
from nos_dask.stats.estimate import Estimate
from nos_dask.stats.importance import linear_combinations
from nos_dask.stats.inference import Test

_CAUSES = {"sampling": "sampling", "data": "data", "pilot": "allowance"}


class Effects:
    def __init__(self, index: pd.Index, estimate: Estimate, about: About) -> None:
        self._index, self._estimate, self._dof = index, estimate, estimate.dof
        self._covariance, self.about = estimate.covariance, about

    @property
    def coef(self) -> pd.Series:
        return pd.Series(self._estimate.theta, self._index, name="coef", copy=True)

    @property
    def vcov(self) -> pd.DataFrame:
        return pd.DataFrame(self._covariance.dense(), self._index, self._index)

    @property
    def se(self) -> pd.Series:
        return pd.Series(np.sqrt(self._covariance.diagonal()), self._index, name="se")

    @property
    def dof(self) -> pd.Series | None:
        """With clusters, the degrees of freedom of each effect's t distribution."""
        return None if self._dof is None else pd.Series(self._dof, self._index, name="dof")

    @property
    def summary(self) -> pd.DataFrame:
        """Estimates, standard errors, z, two-sided p-values and 95% intervals."""
        z = self.coef / self.se
        table = pd.DataFrame({"coef": self.coef, "se": self.se, "z": z, "p": self.pvalues()})
        return pd.concat([table, self.confint()], axis=1)

    @property
    def shares(self) -> pd.DataFrame:
        """How each variance splits between the draw, the table and the pilot."""
        parts = pd.DataFrame(
            {c: getattr(self._estimate, part).diagonal() for c, part in _CAUSES.items()},
            self._index,
        )
        return parts.div(parts.sum(axis=1), axis=0)

    def confint(self, level: float = 0.95, *, joint: bool = False) -> pd.DataFrame:
        """With `joint`, the intervals cover all the effects at once."""
        critical = inference.critical_value(level, self._dof)
        if joint:
            covariance, dof = self._covariance.dense(), inference.fewest(self._dof)
            critical = inference.joint_critical_value(level, covariance, dof)
        margin = critical * self.se
        return pd.DataFrame({"lower": self.coef - margin, "upper": self.coef + margin})

    def pvalues(self, adjust: str | None = None) -> pd.Series:
        """For a zero effect. `adjust` is max-t, holm, bonferroni or bh.

        None is given as less than 1e-300, since a smaller one would underflow to 0.
        """
        z = (self.coef / self.se).to_numpy()
        if adjust is None:
            p = inference.p_values(z, self._dof)
        else:
            p = inference.adjusted_p_values(z, self._covariance, self._dof, adjust)
        return pd.Series(np.maximum(p, SMALLEST_P), self._index, name="p")

    def test(self, weights: Any, value: Any = 0.0) -> Test:
        """Wald test that weights @ coef = value, as in test({"price": 1, "ads": -1}, 0.5)."""
        matrix = linear_combinations(weights, list(self._index), "test")
        if np.size(value) not in (1, len(matrix)) or not matrix.any(axis=1).all():
            raise OptionError("test: give one value, and some weight, for each hypothesis")
        gap = matrix @ self._estimate.theta - np.ravel(value)
        statistic, rank = inference.quadratic_form(gap, matrix @ (self._covariance @ matrix.T))
        dof = None if self._dof is None else inference.fewest(self._dof[matrix.any(axis=0)])
        return Test.wald(statistic, rank, dof)

    def export(self, format: str) -> Exported:
        """The summary and the facts behind it, as text, markdown, html, csv or latex."""
        return export(self.summary, format, labelled(self.about))

    def __repr__(self) -> str:
        return plain_text(self.summary)

    def _repr_html_(self) -> str:
        return Grid.of(self.summary).html()
