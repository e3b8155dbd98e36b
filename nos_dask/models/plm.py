"""y = theta'd + g(x) + u, with w = v = d - m(x) and e = y - l(x) - theta'v."""

import pandas as pd

from nos_dask.errors import OptionError
from nos_dask.models.base import Estimated
from nos_dask.models.linear import Linear
from nos_dask.stats.inference import critical_value
from nos_dask.stats.sensitivity import Confounding, strength


class PartiallyLinear(Linear):
    title = "Partially linear model"
    meaning = (
        "the change in the outcome for one more unit of a treatment, given the controls. Where "
        "effects differ, rows count by how much their treatment varies, so it is not their average"
    )
    w_is_slope = True

    def sensitivity(
        self, result: Estimated, cf_y: float, cf_d: float, rho: float, level: float, null: float
    ) -> pd.DataFrame:
        if not (0 <= cf_y < 1 and 0 <= cf_d < 1 and abs(rho) <= 1 and 0.5 < level < 1):
            raise OptionError("cf_y and cf_d lie in [0, 1), rho in [-1, 1] and level in (0.5, 1)")
        size, moments, rows = strength(cf_y, cf_d, rho), result.evidence.every_row()[0], []
        for j, (theta, se) in enumerate(zip(result.coef, result.se)):
            risk = Confounding.of(moments, j, theta, se**2)
            dof = None if result.dof is None else result.dof.iloc[j]
            critical = critical_value(2 * level - 1, dof)
            rows.append(
                {
                    "ci_lower": risk.bound(size, -1, critical),
                    "lower": risk.bound(size, -1),
                    "coef": theta,
                    "upper": risk.bound(size, 1),
                    "ci_upper": risk.bound(size, 1, critical),
                    "rv": risk.robustness_value(null, rho),
                    "rva": risk.robustness_value(null, rho, critical),
                }
            )
        return pd.DataFrame(rows, result.coef.index)
