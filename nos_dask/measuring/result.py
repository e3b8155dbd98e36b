"""A result whose outcome was measured on some rows only."""

from typing import Any

import numpy as np
import pandas as pd

from nos_dask.errors import OptionError
from nos_dask.results.result import Result

KEY = "measuring"  # in the provenance


class MeasuredResult(Result):
    """Its sums hold the labels' noise and the table's together, so it tells them apart itself."""

    @property
    def from_labels(self) -> np.ndarray:
        """The part of each effect's variance that measuring every row would remove."""
        variance = self.provenance[KEY]["variance_from_labels"]
        return np.minimum(variance, self.estimates.overall.data.diagonal())

    @property
    def shares(self) -> pd.DataFrame:
        shares, moved = super().shares, self.from_labels / self.se**2
        return shares.assign(sampling=moved, data=np.maximum(shares["data"] - moved, 0))

    @property
    def advice(self) -> str:
        if self.shares.mean().idxmax() != "sampling":
            return super().advice
        return "Most of the uncertainty comes from the labels: extend the plan, and measure more."

    @property
    def probabilities(self) -> Any:
        raise OptionError("a result from labels has no probabilities: its plan holds the chances")

    def sensitivity(self, *arguments: Any, **keywords: Any) -> pd.DataFrame:
        raise OptionError("sensitivity needs the outcome of every row, and not only some labels")
