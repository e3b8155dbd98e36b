"""What the training rows reveal: unidentified effects, fit quality, and caveats."""

import numpy as np
from scipy.special import logit

from nos_dask.core import identification
from nos_dask.core.quality import FitSums
from nos_dask.core.scores import Residuals
from nos_dask.core.solver import Separated, logistic_regression
from nos_dask.data.encoding import Encoded, Encoder
from nos_dask.data.roles import Roles
from nos_dask.errors import ConvergenceError, listed
from nos_dask.learners.crossfit import CrossFit
from nos_dask.learners.training import Task
from nos_dask.pipeline.splits import unseen_share

_FEWEST_EVENTS = 20
_SEPARATED = 0.1  # out-of-fold log loss, as a share of a constant's


def refuse_unidentified(data: Encoded, encoder: Encoder) -> None:
    roles, values = encoder.roles, data.targets
    identification.refuse_constant(values, roles.labels, f"among the {len(data):,} training rows")
    p, numeric = len(roles.d), np.flatnonzero(encoder.levels == 0)
    head = data.features[:, : identification.rows_checked(len(numeric))]
    if roles.logistic:
        _refuse_separation(values, head[numeric], roles.labels[0])
    left = identification.linear_residuals(
        values, roles.labels, head[numeric], [roles.x[j] for j in numeric]
    )
    for rows, names, role in (
        (slice(1, 1 + p), roles.d, "treatments"),
        (slice(1 + p, None), roles.z, "instruments"),
    ):
        if len(names) > 1:
            identification.refuse_collinear(values[rows], names, role)
            if left[rows].any(axis=1).all():
                identification.refuse_collinear(left[rows], names, role, " given the controls")
    identification.refuse_functions_of_one_control(values, roles.labels, head, roles.x)


def _refuse_separation(values: np.ndarray, controls: np.ndarray, label: str) -> None:
    y, ones = values[0], np.ones(values.shape[1])
    if (events := int(min(y.sum(), len(y) - y.sum()))) < _FEWEST_EVENTS:
        raise ConvergenceError(
            f"only {events} of the {len(y):,} training rows hold the rarer value of {label}, "
            f"and it takes {_FEWEST_EVENTS}: raise r0, or use method 'full'"
        )
    design = np.vstack([ones, values[1:] - values[1:].mean(axis=1, keepdims=True)])
    logistic_regression(design, y, ones)
    head = slice(controls.shape[1])
    # With fewer events than this, so many columns could split them by chance.
    if min(y[head].sum(), (1 - y[head]).sum()) >= 3 * (len(design) + len(controls)):
        try:
            logistic_regression(
                np.vstack([design[:, head], np.nan_to_num(controls)]), y[head], ones[head]
            )
        except ConvergenceError as failure:  # a rare flag with no events is harmless
            if isinstance(failure, Separated):
                raise


def refuse_no_variation(residuals: Residuals, data: Encoded, roles: Roles) -> None:
    scores = FitSums.of(residuals, data.targets, data.targets.mean(axis=1), None).scores()
    for label, (metric, value) in zip(roles.labels, scores):
        if metric == "R2" and value > 1 - 1e-6:
            raise identification.determined(label, [])
    if residuals.log_odds is not None:
        y, weight = residuals.outcome, residuals.row_weight
        design = np.vstack([residuals.v, residuals.log_odds, np.ones(len(y))])
        loss = Task(y, logistic_regression(design, y, weight) @ design).loss
        constant = Task(y, np.full(len(y), logit(np.average(y, weights=weight)))).loss
        if loss(np.zeros(len(y)), weight) < _SEPARATED * constant(np.zeros(len(y)), weight):
            raise ConvergenceError(
                f"the treatments and controls separate {roles.labels[0]}: they predict it almost "
                "perfectly, so the odds ratio has no finite estimate"
            )


def fit_warnings(data: Encoded, encoder: Encoder, fits: list[CrossFit]) -> tuple[str, ...]:
    notes = []
    capped = {
        name
        for crossfit in fits
        for fit in crossfit.fits
        for name, model in zip(encoder.roles.targets, fit.models)
        if getattr(model, "hit_cap", False)
    }
    if capped:
        notes.append(
            f"Boosting for {listed(sorted(capped))} was still improving at max_rounds, so the "
            "estimate may be biased: raise that setting."
        )
    if (share := unseen_share(data, encoder.levels)) > 0.05:
        notes.append(
            f"About {share:.0%} of rows have a category level that the training rows lack, and are "
            "not adjusted for it: train on more rows, or use a coarser category."
        )
    return tuple(notes)
