"""Fit the nuisances: by the refit, or on the pilot alone, which grows if it proves too weak."""

from dataclasses import dataclass, replace
from typing import Any, Self
from weakref import WeakKeyDictionary

import numpy as np

from nos_dask.data.encoding import Encoded, Encoder
from nos_dask.data.roles import Roles
from nos_dask.data.storage import digest
from nos_dask.data.types import family
from nos_dask.errors import ConvergenceError, IdentificationError
from nos_dask.models.base import Model
from nos_dask.pipeline import checks
from nos_dask.pipeline.census import Census
from nos_dask.pipeline.crossfitting import CrossFits, cross_fit
from nos_dask.pipeline.engine import Engine
from nos_dask.pipeline.notes import Notes
from nos_dask.pipeline.partitioning import (
    FEW_UNSEEN,
    choose_partition,
    rarest_value,
    refit_partition,
    unseen_share,
)
from nos_dask.pipeline.plan import GROWTH, Learning, Plan
from nos_dask.pipeline.refitting import Refitting, Workshop
from nos_dask.pipeline.runner import Product, stage
from nos_dask.pipeline.stages.load import Table
from nos_dask.pipeline.stages.pilot import KeptRows, Pilot
from nos_dask.stats.allowance import Forecast
from nos_dask.stats.curve import Spline
from nos_dask.stats.moments import cells_of
from nos_dask.stats.residuals import Residuals

_SPARE_ROWS = 30_000
_ROWS_A_LEVEL, _FEW_LEVELS = 30, 20
_ENOUGH_OF_A_RARE_VALUE = 400
# The fits that several outcomes share, for as long as their pilot lives.
_SHARED = WeakKeyDictionary[Pilot, dict[str, Any]]()


@dataclass(frozen=True)
class PilotEstimate:
    """It steers the draw, and anchors the expansion of a curved score."""

    centres: np.ndarray  # overall, then for each group
    target_means: np.ndarray
    residuals: Residuals | None  # out of fold; not kept where the training rows are the table
    spline: Spline | None = None

    @classmethod
    def of(cls, model: Model, rows: Residuals, data: Encoded, groups: int, keep: bool) -> Self:
        centres = np.tile(model.pilot_estimate(rows), (1 + groups, 1))
        for centre, cell in zip(centres[1:], cells_of(rows.group, groups)[1:]):
            if len(own := rows.take(cell)) >= 20 * len(rows.w):
                try:
                    centre[:] = model.pilot_estimate(own)
                except (ConvergenceError, IdentificationError):
                    continue
        return cls(centres, data.targets.mean(axis=1), rows if keep else None)


class Nuisances(Product):
    def __init__(
        self,
        census: Census,
        fits: CrossFits,
        start: PilotEstimate,
        forecast: Forecast | None,
        notes: Notes,
        refitting: Refitting,
    ) -> None:
        self.census, self.fits, self.start = census, fits, start
        self.forecast, self.notes, self.refitting = forecast, notes, refitting


@stage(
    "fit nuisances",
    depends_on=lambda pilot, plan: plan.learning.key,
    reads=lambda pilot, plan: pilot.table.dataset,
)
def fit_nuisances(engine: Engine, pilot: Pilot, plan: Plan) -> Nuisances:
    """Fit the nuisances on the rows kept, and absorb the categories from every row."""
    learning, table, roles = plan.learning, pilot.table, pilot.table.roles
    texts = (family(table.schema.field(name).type) == "text" for name in roles.x)
    if learning.refit or not roles.x or (learning.absorbs and (roles.categorical or any(texts))):
        return _by_refit(engine, table, pilot, plan)
    return _from_pilot(engine, pilot, plan)


def _roles(pilot: Pilot, learning: Learning) -> Roles:
    return replace(pilot.census.roles, y=learning.outcome)


def _by_refit(engine: Engine, table: Table, pilot: Pilot, plan: Plan) -> Nuisances:
    learning, census, roles = plan.learning, pilot.census, _roles(pilot, plan.learning)
    kept = pilot.kept[learning.request].head(learning.request.size)
    learners = learning.learners_of(roles)
    frame = any(own.is_the_users_own for own in learners)
    encoder = Encoder.fit(kept.table, roles, census.labels, screen=True, frame=frame, absorb=True)
    data, last_key = encoder.encode(kept.table, kept.rows), float(kept.keys[learning.rows - 1])
    size = learning.rows
    while size < len(data) and rarest_value(data.head(size)) < _ENOUGH_OF_A_RARE_VALUE:
        size *= GROWTH
    head, learned, notes = data.head(size), [], Notes()
    checks.refuse_unidentified(plan.model, head, encoder)
    model = plan.model.adapted(data.targets, data.row_weight, census.usable)
    nothing_to_learn = learning.refit or len(encoder.absorbed) == len(roles.x)
    if not roles.x or (nothing_to_learn and all(own.is_default for own in learners)):
        partition = refit_partition(head, encoder, learning, last_key)
    else:
        # Beside a level's own effect, the other fold's mean of it would predict a row's noise.
        if encoder.levels.max() > (most := max(learning.rows // _ROWS_A_LEVEL, _FEW_LEVELS)):
            encoder = encoder.hiding_levels(most)
            data = encoder.encode(kept.table, kept.rows)
        taught = data.head(learning.rows)
        partition, notes = choose_partition(taught, encoder, learning, last_key)
        learned = cross_fit(engine, model, encoder, taught, partition, learning)
        notes += checks.fit_warnings(model, taught, encoder, learned[: learning.repeats])
    workshop = Workshop(engine, table, plan, model, census.usable, kept, encoder, data, partition)
    if not learned:
        but_for_outcome = digest(replace(learning, outcome="").key)
        workshop.shared = _SHARED.setdefault(pilot, {}).setdefault(but_for_outcome, {})
    splits, refitting = workshop.refit(learned)
    fits = CrossFits(model, workshop.encoder, partition, learning.rows, splits)
    start = _checked_start(fits, workshop.data.head(size), census, learning)
    return Nuisances(census, fits, start, None, notes, refitting)


def _checked_start(
    fits: CrossFits, data: Encoded, census: Census, learning: Learning
) -> PilotEstimate:
    left = fits.residuals(fits.out_of_fold, data)
    checks.refuse_no_variation(fits.model, left, data, fits.encoder, learning.refit)
    groups = 0 if census.groups is None else len(census.groups)
    start = PilotEstimate.of(fits.model, left, data, groups, keep=learning.has_pilot)
    if data.along is None:
        return start
    telling = min(census.usable, 2 * rarest_value(data) * census.usable / len(data))
    spline = Spline.of(data.along, data.targets[1:], telling, str(census.roles.along))
    return replace(start, spline=spline)


def _from_pilot(engine: Engine, pilot: Pilot, plan: Plan) -> Nuisances:
    learning, rows = plan.learning, plan.learning.rows
    kept, census = pilot.kept[learning.request], pilot.census
    while True:
        encoder, data, last_key = _encode(pilot, rows, learning)
        if rarest_value(data) < _ENOUGH_OF_A_RARE_VALUE and rows < learning.most_rows:
            rows = learning.grown(rows)
            continue
        checks.refuse_unidentified(plan.model, data, encoder)
        partition, notes = choose_partition(data, encoder, learning, last_key)
        model = plan.model.adapted(data.targets, data.row_weight, census.usable)
        splits = cross_fit(engine, model, encoder, data, partition, learning)
        fits = CrossFits(model, encoder, partition, rows, splits)
        start = _checked_start(fits, data, census, learning)
        forecast = _forecast(fits, start, kept, min(learning.request.size, census.usable), learning)
        excess = _excess(forecast, learning, census.usable) if forecast else 0.0
        if not forecast or (excess <= 1 and unseen_share(data, encoder.levels) < FEW_UNSEEN):
            notes += checks.fit_warnings(model, data, encoder, splits[: learning.repeats])
            return Nuisances(census, fits, start, forecast, notes, Refitting())
        rows = learning.grown(rows, excess)


def _encode(pilot: Pilot, rows: int, learning: Learning) -> tuple[Encoder, Encoded, float]:
    """The first `rows` of the pilot as numbers, and the last one's key."""
    head, roles = pilot.kept[learning.request].head(rows), _roles(pilot, learning)
    groups = pilot.census.labels
    own = [learner.is_the_users_own for learner in learning.learners_of(roles)]
    if learning.is_guarded:
        encoder = Encoder.fit(head.table, roles, groups, screen=not all(own), frame=any(own))
    else:
        encoder = Encoder.fit(head.table, replace(roles, levels={}), groups)
    return encoder, encoder.encode(head.table, head.rows), float(head.keys[-1])


def _forecast(
    fits: CrossFits, start: PilotEstimate, kept: KeptRows, gathered: int, learning: Learning
) -> Forecast | None:
    """The allowance on spare rows; None if the pilot cannot grow enough for that to matter."""
    rows = fits.training_rows
    if learning.most_rows < 1.5 * rows or fits.reduced is None:
        return None
    spare, (reduced, how) = kept.head(min(_SPARE_ROWS, gathered - rows), skip=rows), fits.reduced
    data = fits.encoder.encode(spare.table, spare.rows)
    left = (fits.residuals(fit, data) for fit in (fits.main[0], reduced))
    return Forecast.of(next(left), next(left), start.centres[0], how)


def _excess(forecast: Forecast, learning: Learning, usable: int) -> float:
    """How many times the allowance exceeds what the analysis can bear."""
    target = (learning.target_se or 0) ** 2
    bearable = np.maximum(forecast.per_row / learning.horizon, target / 2)
    excess, room = float(np.mean(forecast.clear / bearable)), target - forecast.per_row / usable
    if room.min() > 0:  # a target that every row could reach must not fail for the pilot
        return max(excess, float(np.max(forecast.possible / room)))
    return excess
