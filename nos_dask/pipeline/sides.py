"""Further scores that the second read sums beside the effects' own: the lift, and curves."""

from collections.abc import Callable
from functools import partial

from nos_dask.models.base import Model
from nos_dask.stats.averages import Contrasts
from nos_dask.stats.curve import Spline
from nos_dask.stats.residuals import Residuals

Side = Callable[[Residuals], Residuals]


def sides_of(
    model: Model, effects: int, spline: Spline | None, has_outcome: bool
) -> dict[str, Side]:
    """Each is linear in its coefficients, and has no groups."""
    sides: dict[str, Side] = {"lift": _lift} if model.has_lift and has_outcome else {}
    if spline:
        sides |= {f"curve {j}": partial(_curve, spline, j) for j in range(effects)}
    return sides


def _lift(rows: Residuals) -> Residuals:
    assert isinstance(rows, Contrasts)
    return rows.relative()


def _curve(spline: Spline, effect: int, rows: Residuals) -> Residuals:
    return spline.spread(rows.one_by_one()[effect])
