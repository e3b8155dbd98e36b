"""A fitted refit as plain data: weighted terms, plus an effect for each absorbed level."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from nos_dask.learners.absorbing import subtract_effects
from nos_dask.learners.refit.terms import Columns, Program

_MOST_LEVERAGE = 2.0


@dataclass(frozen=True)
class Formula:
    """Several predictions from the same terms. Each is one column of these arrays."""

    program: Program
    offset: np.ndarray
    coefficients: np.ndarray
    effects: list[np.ndarray]  # for each absorbed category, one row a level
    probes: np.ndarray | None = None  # coefficients of further predictions; see `predict`

    @classmethod
    def side_by_side(cls, parts: Sequence[Self]) -> Self:
        return cls(
            parts[0].program,
            np.hstack([own.offset for own in parts]),
            np.hstack([own.coefficients for own in parts]),
            [np.hstack(tables) for tables in zip(*(own.effects for own in parts))],
        )

    def mixed(self, weights: np.ndarray) -> Self:
        """Weighted sums of the predictions, one for each column of `weights`."""
        return replace(
            self,
            offset=self.offset @ weights,
            coefficients=self.coefficients @ weights,
            effects=[table @ weights for table in self.effects],
        )

    def predict(self, columns: Columns, codes: Sequence[np.ndarray], rows: int) -> np.ndarray:
        """A code of -1 has no effect. A row far from those that were fitted gets NaN.

        The mean square of the probes' predictions estimates a row's leverage.
        """
        # The kernel works in float32, whose range the targets' units might exceed.
        size = np.maximum(np.abs(self.coefficients).max(axis=0), 1e-300)
        weights = self.coefficients / size
        weights = weights if self.probes is None else np.hstack([weights, self.probes])
        negated, probed = np.vsplit(self.program.on(columns, rows).combined(weights), [len(size)])
        negated *= -size[:, None]
        if len(probed):
            negated[:, ~(np.einsum("ij,ij->j", probed, probed) < _MOST_LEVERAGE * len(probed))] = (
                np.nan
            )
        for own, table in zip(codes, self.effects):
            subtract_effects(negated, own, table)
        return np.subtract(self.offset[:, None], negated, out=negated)

    def describe(self) -> dict[str, Any]:
        """The levels' effects may be many, and are left to a replay."""
        return {
            "terms": self.program.describe(),
            "offset": self.offset.tolist(),
            "coefficients": self.coefficients.tolist(),
            "probes": None if self.probes is None else self.probes.tolist(),
            "levels": [len(table) for table in self.effects],
        }
