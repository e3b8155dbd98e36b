"""From the pilot's residuals to the rule that gives every row its probability, and to r."""

from dataclasses import dataclass

import numpy as np

from nos_dask import limits
from nos_dask.errors import OptionError
from nos_dask.pipeline.fitting import Fits
from nos_dask.pipeline.pilot import Census
from nos_dask.pipeline.sizes import default_r, resolve_method
from nos_dask.spec import Analysis, Method
from nos_dask.stats.draws import Draw
from nos_dask.stats.importance import ImportanceRule, contrast_matrix
from nos_dask.stats.moments import Moments
from nos_dask.stats.solver import solve

_SAFETY = 1.25  # the pilot's variances are estimates themselves
_FEWEST_DRAWS = 500


@dataclass(frozen=True)
class StepTwo:
    method: Method
    rule: ImportanceRule
    draw: Draw | None


def design_step_two(spec: Analysis, census: Census, fits: Fits) -> StepTwo:
    method, rule = resolve_method(spec, census.usable), ImportanceRule()
    if method == "full":
        return StepTwo(method, rule, None)
    assert fits.pilot is not None and fits.centres is not None and spec.seed is not None
    bread = solve(Moments.of(fits.pilot, fits.centres[0], meat=False)).bread * len(fits.pilot)
    if method == "optimal":
        contrast = contrast_matrix(spec.criterion, spec.d)
        projection = np.eye(bread.shape[1]) if contrast is None else contrast @ bread
        group_rows = None if census.groups is None else census.groups["rows"].to_numpy()
        rule = ImportanceRule.optimal(fits.pilot, fits.centres, projection, group_rows)
    r: int | None = spec.r or default_r(census.usable)
    if spec.target_se:
        r = _draws_for(spec.target_se, fits, bread, rule, census.usable)
    if method == "scan" or r is None:
        return StepTwo("scan", ImportanceRule(), None)
    return StepTwo(method, rule, Draw(r, spec.sampling == "poisson", spec.seed))


def _draws_for(
    target: float, fits: Fits, bread: np.ndarray, rule: ImportanceRule, n: int
) -> int | None:
    """The r that reaches the target for every coefficient, or None if that takes every row."""
    assert fits.pilot is not None and fits.centres is not None
    pilot, scores = fits.pilot, rule.scores(fits.pilot)
    error, _ = pilot.error_and_slope(fits.centres[0])
    squares = (bread @ (pilot.w * error * pilot.row_weight)) ** 2
    from_data = squares.mean(axis=1) / n
    if (best := np.sqrt(from_data.max())) > _SAFETY * target:
        raise OptionError(
            f"target_se = {target:g} is out of reach: all {n:,} rows give about {best:.2g}, "
            f"so it would take about {n * (best / target) ** 2:.2g} rows"
        )
    room = target**2 - from_data - (0 if fits.pilot_variance is None else fits.pilot_variance)
    if room.min() <= 0:
        return None
    r = int(_SAFETY * np.max(scores.mean() * (squares / scores).mean(axis=1) / room))
    return min(max(r, _FEWEST_DRAWS), n) if r <= min(n // 4, limits.DRAWS) else None
