"""What the training rows reveal: unidentified effects, fit quality, and caveats."""

import numpy as np
from scipy.special import logit

from nos_dask.data.encoding import Encoded, Encoder
from nos_dask.errors import ConvergenceError, IdentificationError, listed
from nos_dask.learners.crossfit import CrossFit
from nos_dask.learners.training import Task
from nos_dask.pipeline.splits import unseen_share
from nos_dask.stats import identification, rules
from nos_dask.stats.quality import FitSums
from nos_dask.stats.residuals import Residuals
from nos_dask.stats.solver import Separated, logistic_regression

_FEWEST_EVENTS = 20
_RULE_ROWS = 20_000
_ORDERABLE_LEVELS = 16  # a tree can pick out any set of so few levels by their codes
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
    identification.refuse_functions_of_one_control(
        values, roles.labels, head, roles.x, data.cluster
    )
    if encoder.levels.any():
        _refuse_absorbed(data, encoder)


def _refuse_absorbed(data: Encoded, encoder: Encoder) -> None:
    roles, is_category = encoder.roles, encoder.levels > 0
    p, count = len(roles.d), len(data.targets)
    sets = [slice(j, j + 1) for j in range(count)]
    sets += [own for own in (slice(1, 1 + p), slice(1 + p, count)) if own.stop - own.start > 1]
    codes = data.features[is_category].astype(np.intp)
    left = identification.absorbed_residuals(data.targets, codes, data.features[~is_category], sets)
    for own in sets if left is not None else ():
        involved = np.array(roles.labels)[own][identification.vanishes(np.asarray(left)[own])]
        if len(involved):
            what = involved[0] if len(involved) == 1 else f"a sum of {' and '.join(involved)}"
            categories = listed(name for name, own in zip(roles.x, is_category) if own)
            others = "" if is_category.all() else " and the numeric controls"
            raise IdentificationError(
                f"{what} is determined by the effects of {categories}{others}, so no variation "
                "is left to estimate an effect from"
            )


def _refuse_rules(
    data: Encoded, encoder: Encoder, residuals: np.ndarray, fits: list[float]
) -> None:
    """`residuals` and `fits` are each treatment's and instrument's, out of fold, as R2."""
    roles, rows = encoder.roles, slice(_RULE_ROWS)
    ordered = np.flatnonzero(encoder.levels <= _ORDERABLE_LEVELS)
    for label, target, left, fit in zip(roles.labels[1:], data.targets[1:], residuals, fits):
        values = np.unique(target[rows])
        few, found = len(values) <= rules.FEW_VALUES, None
        if len(values) < 2:
            continue
        if len(ordered) and (few or fit > 0.8 or len(ordered) <= rules.FEW_VALUES):
            check = rules.deciding_controls if few else rules.formula_controls
            found = check(target[rows], np.nan_to_num(data.features[ordered, rows], nan=-1e18))
        # A rule on categories alone is how unit and period effects identify an effect.
        if found is not None and not encoder.levels[ordered[found]].all():
            raise identification.determined(label, [roles.x[j] for j in np.sort(ordered[found])])
        if few and np.abs(left).max() < 0.1 * np.diff(values).min():  # every row is predicted
            raise identification.determined(label, [])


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


def refuse_no_variation(residuals: Residuals, data: Encoded, encoder: Encoder) -> None:
    roles = encoder.roles
    scores = FitSums.of(residuals, data.targets, data.targets.mean(axis=1), None).scores()
    left = np.vstack([residuals.v, residuals.w])[: len(scores) - 1]
    _refuse_rules(data, encoder, left, [value for _, value in scores[1:]])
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
