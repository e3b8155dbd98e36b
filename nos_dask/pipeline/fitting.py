"""Fit the nuisances on the pilot, and grow the pilot if their error would dominate."""

from dataclasses import dataclass, replace

import dask
import numpy as np

from nos_dask.data.encoding import Encoded, Encoder
from nos_dask.data.roles import Roles
from nos_dask.errors import ConvergenceError, IdentificationError
from nos_dask.learners.crossfit import CrossFit
from nos_dask.learners.nuisances import Nuisances, Targets, fit_nuisances
from nos_dask.learners.training import TrainingSet
from nos_dask.pipeline import checks
from nos_dask.pipeline.engine import Engine
from nos_dask.pipeline.pilot import Census, Pilot
from nos_dask.pipeline.sizes import Learning
from nos_dask.pipeline.splits import FEW_UNSEEN, rarest_value, split_rows, unseen_share
from nos_dask.stats.estimate import gap_between, shift_multiple, smaller_relative_error
from nos_dask.stats.moments import Moments, cells_of
from nos_dask.stats.randomness import derive_seed
from nos_dask.stats.residuals import Residuals
from nos_dask.stats.solver import logistic_regression, solve, solve_rows

_PROBE_ROWS = 30_000
_ENOUGH_OF_A_RARE_VALUE = 400


@dataclass(frozen=True)
class Fits:
    encoder: Encoder
    main: list[CrossFit]  # one for each repeated split
    reduced: CrossFit | None  # trained on `reduction` times fewer rows, to measure the bias
    reduction: int
    folds_by_cluster: bool
    rows: int = 0
    largest_key: float = 0.0
    pilot: Residuals | None = None  # out of fold
    centres: np.ndarray | None = None  # the pilot's estimate, overall and for each group
    pilot_variance: np.ndarray | None = None  # a forecast of the allowance
    target_means: np.ndarray | None = None
    remarks: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()

    @property
    def crossed(self) -> bool:
        """Whether even the main fits never predict a row that they were trained on."""
        return len(self.main[0].fits) > 1

    @property
    def multiple(self) -> float:
        return shift_multiple(self.reduction, self.encoder.roles.logistic)

    def residuals(self, fit: CrossFit, data: Encoded) -> Residuals:
        roles = self.encoder.roles
        fitted = fit.predict(
            data.features, data.units if self.folds_by_cluster else data.rows, data.frame
        )
        left, p = data.targets - fitted, len(roles.d)
        return Residuals(
            data.targets[0] if roles.logistic else left[0],
            left[1 : 1 + p],
            left[1 + p :] if roles.z else None,
            fitted[0] if roles.logistic else None,
            data.weight,
            data.group,
            data.cluster,
        )


def fit(engine: Engine, roles: Roles, census: Census, pilot: Pilot, learning: Learning) -> Fits:
    training = learning.training
    groups = None if census.groups is None else census.groups["group"].combine_chunks()
    rows, in_use = training.rows, "ydz" if roles.z else "yd"
    own = [learning.learners[role].estimator is not None for role in in_use]
    while True:
        head = pilot.head(rows)
        encoder = Encoder.fit(head.table, roles, groups, screen=not all(own), frame=any(own))
        data, _ = encoder.encode(head.table, head.rows)
        rarest = rarest_value(data)
        if rarest < _ENOUGH_OF_A_RARE_VALUE and rows < training.most_rows:
            rows = training.grown(rows)
            continue
        largest_key = float(head.keys[-1])
        del head
        fits = _fit_on(engine, encoder, data, learning)
        fits = replace(fits, rows=rows, largest_key=largest_key)
        if training.most_rows < 1.5 * rows or fits.reduced is None:
            return fits
        probe = pilot.head(min(_PROBE_ROWS, len(pilot) - rows), skip=rows)
        clear, likely, possible, per_row = _forecast(
            fits, encoder.encode(probe.table, probe.rows)[0]
        )
        supported = np.maximum(per_row / training.horizon, (training.target_se or 0) ** 2 / 2)
        excess = float(np.mean(clear / supported))
        room = (training.target_se or 0) ** 2 - per_row / census.usable
        if room.min() > 0:  # a target that every row could reach must not fail for the pilot
            excess = max(excess, float(np.max(possible / room)))
        if excess <= 1 and unseen_share(data, encoder.levels) < FEW_UNSEEN:
            return replace(fits, pilot_variance=likely)
        rows = training.grown(rows, excess)


class _Trainer:
    """Holds the training rows, so that Dask sends them to a worker once."""

    def __init__(self, data: Encoded, levels: np.ndarray, targets: Targets, seed: int) -> None:
        self.data, self.levels, self.targets, self.seed = data, levels, targets, seed


def _train(trainer: _Trainer, positions: np.ndarray, name: str, threads: int) -> Nuisances:
    data = trainer.data.take(positions)
    weight = np.ones(len(data)) if data.weight is None else data.weight
    rows = TrainingSet(data.features, trainer.levels, weight, data.rows, data.frame)
    return fit_nuisances(
        trainer.targets, rows, data.targets, derive_seed(trainer.seed, name), threads
    )


def _fit_on(engine: Engine, encoder: Encoder, data: Encoded, learning: Learning) -> Fits:
    roles, seed = encoder.roles, learning.seed
    checks.refuse_unidentified(data, encoder)
    splits = split_rows(data, encoder, learning)
    targets = Targets(roles.logistic, roles.labels, len(roles.d), learning.learners)
    trainer = dask.delayed(_Trainer(data, encoder.levels, targets, seed), traverse=False)
    sizes = np.array([len(part) for split in splits.every for part in split])
    threads = iter(engine.threads_for(sizes / sizes.sum()))
    tasks = [
        dask.delayed(_train)(trainer, part, f"fit {i} {k}", next(threads))
        for i, split in enumerate(splits.every)
        for k, part in enumerate(split)
    ]
    trained = iter(engine.compute(tasks))
    crossfits = [
        CrossFit([next(trained) for _ in split], seed, i if i < learning.repeats else 0)
        for i, split in enumerate(splits.every)
    ]
    if splits.by_cluster:
        crossfits = [_centred(own, data, roles, learning.folds) for own in crossfits]
    main, reduced = crossfits[: learning.repeats], crossfits[-1] if splits.reduced else None
    fits = Fits(encoder, main, reduced, splits.reduction, splits.by_cluster)
    out_of_fold = fits.residuals(crossfits[0 if fits.crossed else 1], data)
    checks.refuse_no_variation(out_of_fold, data, encoder)
    return replace(
        fits,
        # Method full has no use for its training rows' residuals, and they may be many.
        pilot=None if learning.training.full else out_of_fold,
        centres=_centres(out_of_fold, 0 if encoder.groups is None else len(encoder.groups)),
        target_means=data.targets.mean(axis=1),
        remarks=splits.remarks,
        warnings=splits.warnings + checks.fit_warnings(data, encoder, main),
    )


def _centred(fit: CrossFit, data: Encoded, roles: Roles, folds: int) -> CrossFit:
    """Give each fold of clusters its own intercepts.

    The other folds' clusters give a poor one, and its error is common to the whole fold, where
    no sum by cluster can see it. A fold that one cluster dominates would do no better itself.
    """
    fold = fold_of(fit.seed, fit.repeat, data.units, folds)
    weight = np.ones(len(data)) if data.weight is None else data.weight
    left = data.targets - fit.predict(data.features, data.units, data.frame)
    if roles.logistic:
        left[0], weight = 0, weight * (data.targets[0] == 0)
    centring = np.zeros((len(left), folds))
    for k in range(folds):
        own = weight * (fold == k)
        if np.bincount(np.unique(data.units, return_inverse=True)[1], own).max() < own.sum() / 4:
            centring[:, k] = left @ own / own.sum()
    return replace(fit, centring=centring)


def _centres(residuals: Residuals, groups: int) -> np.ndarray:
    """The cross-fitted pilot estimate. It steers the draw, and anchors the logistic expansion."""

    def estimate(rows: Residuals) -> np.ndarray:
        if rows.log_odds is None:
            return solve_rows(rows, np.zeros(len(rows.v)))
        start = logistic_regression(rows.v, rows.outcome, rows.row_weight, rows.log_odds)
        try:
            return solve_rows(rows, start)
        except ConvergenceError:  # a small pilot's score may have no root, though the table's has
            return start

    centres = np.tile(estimate(residuals), (1 + groups, 1))
    for centre, rows in zip(centres[1:], cells_of(residuals.group, groups)[1:]):
        if len(own := residuals.take(rows)) >= 20 * len(residuals.w):
            try:
                centre[:] = estimate(own)
            except (ConvergenceError, IdentificationError):
                continue
    return centres


def _forecast(fits: Fits, probe: Encoded) -> tuple[np.ndarray, ...]:
    """The allowance, measured on spare rows: what is clearly there, likely, and possible.

    The last array is each coefficient's variance times the number of rows used.
    """
    assert fits.reduced is not None and fits.centres is not None
    main, reduced = (fits.residuals(fit, probe) for fit in (fits.main[0], fits.reduced))
    theta, count = fits.centres[0], len(probe)
    moments = Moments.of(main, theta, meat=False)
    bread = solve(moments).bread * count
    errors = [rows.error_and_slope(theta)[0] for rows in (main, reduced)]
    own, other = (bread @ (r.w * e * r.row_weight) for r, e in zip((main, reduced), errors))
    shift, noise = (other - own).mean(axis=1), (other - own).var(axis=1) / count
    relative = smaller_relative_error(gap_between(main, reduced, theta), moments, fits.reduction)
    per_row = own.var(axis=1)
    chance = relative * per_row / fits.rows
    clear, likely = (fits.multiple**2 * np.maximum(shift**2 - k * noise, 0) for k in (4, 1))
    possible = shift_multiple(fits.reduction, slowness=1) ** 2 * (np.abs(shift) + noise**0.5) ** 2
    return clear + chance, likely + chance, possible + chance, per_row
