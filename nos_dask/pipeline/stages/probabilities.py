"""Every row's chance of being drawn, as a lazy array. Nothing is read."""

from collections.abc import Iterator, Sequence

import dask.array as da
import numpy as np

from nos_dask import limits
from nos_dask.data.streams import map_batches, to_values
from nos_dask.errors import OptionError
from nos_dask.pipeline.engine import Engine
from nos_dask.pipeline.plan import Plan
from nos_dask.pipeline.runner import Product, stage
from nos_dask.pipeline.scoring import ScoredRows, Scorer, Scorers
from nos_dask.pipeline.stages.load import Table
from nos_dask.pipeline.stages.nuisances import Nuisances
from nos_dask.stats.draws import Draw
from nos_dask.stats.importance import ImportanceRule
from nos_dask.stats.moments import Moments
from nos_dask.stats.residuals import Residuals
from nos_dask.stats.solver import solve

_SAFETY = 1.25  # the pilot's variances are estimates themselves
_FEWEST_DRAWS = 500


class Probabilities(Product):
    def __init__(
        self,
        table: Table,
        nuisances: Nuisances,
        plan: Plan,
        rule: ImportanceRule,
        draw: Draw | None,
    ) -> None:
        self.table, self.nuisances, self.plan = table, nuisances, plan
        self.rule, self.draw = rule, draw

    @property
    def scorer(self) -> Scorer:
        fits, sampling = self.nuisances.fits, self.plan.sampling
        skips_pilot = not (sampling.include_pilot or fits.partition.crossed)
        with_reduced = sampling.allowance and fits.reduced is not None
        is_refitted = self.nuisances.refitting.rows is not None
        spares_pilot = (
            is_refitted
            and bool(self.draw)
            and not (sampling.include_pilot or fits.partition.by_cluster)
        )
        rules = {self.plan.key: self.rule}
        return Scorer(fits, skips_pilot, with_reduced, spares_pilot, is_refitted, rules)

    @property
    def importance(self) -> da.Array:
        """The probabilities before they are divided by their sum; 0 if a row cannot be drawn."""
        return to_values(scored_rows(self.table, [self.scorer]), _importance, 0, float)

    @property
    def array(self) -> da.Array:
        return (importance := self.importance) / importance.sum()


def scored_rows(table: Table, scorers: Sequence[Scorer]) -> da.Array:
    """Each row's importance and residuals. The sample is a reduction over this array."""
    step = Scorers(list(scorers))
    return map_batches(table.usable_rows(step.controls), step, "importance")


def _importance(batch: Iterator[ScoredRows]) -> tuple[np.ndarray, np.ndarray]:
    (scored,) = batch
    (importance,) = scored.importance.values()
    return scored.rows, importance


@stage("compute probabilities", depends_on=lambda table, nuisances, plan: plan.key)
def compute_probabilities(
    engine: Engine, table: Table, nuisances: Nuisances, plan: Plan
) -> Probabilities:
    """Turn the pilot's residuals into the rule that gives each row its chance."""
    sampling, start, census = plan.sampling, nuisances.start, nuisances.census
    rule, r = ImportanceRule(), sampling.r
    if (pilot := start.residuals) is not None:
        bread = solve(Moments.of(pilot, start.centres[0], meat=False)).bread * len(pilot)
        if sampling.scheme.optimises:
            contrast = sampling.contrast
            projection = np.eye(bread.shape[1]) if contrast is None else np.array(contrast) @ bread
            group_rows = None if census.groups is None else census.groups["rows"].to_numpy()
            rule = ImportanceRule.optimal(pilot, start.centres, projection, group_rows)
        if sampling.target_se:
            r = _draws_for(sampling.target_se, nuisances, pilot, bread, rule)
    if r is None or not sampling.scheme.draws:
        return Probabilities(table, nuisances, plan, ImportanceRule(), None)
    return Probabilities(table, nuisances, plan, rule, Draw(r, sampling.poisson, plan.seed))


def _draws_for(
    target: float, nuisances: Nuisances, pilot: Residuals, bread: np.ndarray, rule: ImportanceRule
) -> int | None:
    """The r that reaches the target for every coefficient, or None if that takes every row."""
    n, importance = nuisances.census.usable, rule.importance(pilot)
    squares = (bread @ pilot.terms(nuisances.start.centres[0])) ** 2
    from_data = squares.mean(axis=1) * nuisances.refitting.inflation / n
    if (best := np.sqrt(from_data.max())) > _SAFETY * target:
        raise OptionError(
            f"target_se = {target:g} is out of reach: all {n:,} rows give about {best:.2g}, "
            f"so it would take about {n * (best / target) ** 2:.2g} rows"
        )
    room = target**2 - from_data * (1 + n * nuisances.refitting.remainder**2)
    room -= nuisances.forecast.likely if nuisances.forecast else 0
    if room.min() <= 0:
        return None
    r = int(_SAFETY * np.max(importance.mean() * (squares / importance).mean(axis=1) / room))
    return min(max(r, _FEWEST_DRAWS), n) if r <= min(n // 4, limits.DRAWS) else None
