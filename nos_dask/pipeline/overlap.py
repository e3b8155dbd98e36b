"""The rule for arms that overlap poorly: what is refused, and what is said."""

from typing import Any

import numpy as np

from nos_dask.data.roles import Roles
from nos_dask.errors import IdentificationError
from nos_dask.pipeline.notes import Notes
from nos_dask.stats.overlap import Overlap

_FEWEST_ROWS = 10
_MOST_UNSUPPORTED = 0.1
_WORTH_A_WARNING, _WORTH_A_REMARK = 0.02, 0.001


def judge(overlap: Overlap | None, roles: Roles, groups: list[Any]) -> Notes:
    if overlap is None:
        return Notes()
    column, levels = list(roles.arms.items())[-1]
    places = ["", *(f" where {roles.by!r} is {label!r}" for label in groups)]

    def worst(values: np.ndarray) -> tuple[float, str, str, int]:
        cell, arm = np.unravel_index(values.argmax(), values.shape)
        return values[cell, arm], places[cell], f"{column} = {levels[arm]!r}", int(arm)

    fewest, place, arm, _ = worst(-overlap.rows)
    if -fewest < _FEWEST_ROWS:
        raise IdentificationError(
            f"only {abs(fewest):.0f} rows{place} have {arm}, and an average effect takes "
            f"{_FEWEST_ROWS}: leave them out with `where`"
        )
    share, place, arm, k = worst(overlap.unsupported)
    lack = (
        f"{share:.1%} of the rows in question{place} have no counterpart with {arm}, since its "
        f"chance is below {overlap.floors[k]:.2g} for them"
    )
    if share > _MOST_UNSUPPORTED:
        raise IdentificationError(
            f"overlap fails: {lack}. Keep the rows that could be in any arm with `where`, or take "
            "an estimand that needs less: 'att', or 'partial', which weights rows by their overlap"
        )
    line = (
        f"Overlap is poor: {lack}. The estimate is still about them all. It extrapolates their "
        "outcomes from other rows, and the interval is widened for that."
    )
    if share > _WORTH_A_WARNING:
        return Notes(warnings=(line,))
    return Notes((line,) * bool(share > _WORTH_A_REMARK))
