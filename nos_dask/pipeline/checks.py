"""What the training rows reveal: unidentified effects, fit quality, and caveats."""

import numpy as np

from nos_dask.data.encoding import Encoded, Encoder
from nos_dask.errors import IdentificationError, listed
from nos_dask.learners.crossfit import CrossFit
from nos_dask.models.base import Model
from nos_dask.pipeline.notes import Notes
from nos_dask.pipeline.partitioning import unseen_share
from nos_dask.stats import identification, rules
from nos_dask.stats.residuals import Residuals

_RULE_ROWS = 20_000
_ORDERABLE_LEVELS = 16  # a tree can pick out any set of so few levels by their codes


def refuse_unidentified(model: Model, data: Encoded, encoder: Encoder) -> None:
    roles, values = encoder.roles, data.targets
    identification.refuse_constant(values, roles.labels, f"among the {len(data):,} training rows")
    p, numeric = len(roles.d), np.flatnonzero(encoder.levels == 0)
    head = data.features[:, : identification.rows_checked(len(numeric))]
    model.check_targets(values, head[numeric], roles.labels[0])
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
    data: Encoded,
    encoder: Encoder,
    residuals: list[np.ndarray],
    fits: np.ndarray,
    is_refitted: bool,
) -> None:
    """`residuals` and `fits` are each treatment's and instrument's, out of fold, as R2."""
    roles, rows = encoder.roles, slice(_RULE_ROWS)
    ordered = np.flatnonzero(encoder.levels <= _ORDERABLE_LEVELS)
    for label, target, left, fit in zip(roles.labels[1:], data.targets[1:], residuals, fits):
        values = np.unique(target[rows])
        few, found = len(values) <= rules.FEW_VALUES, None
        if len(values) < 2:
            continue
        could_be_missed = not is_refitted and len(ordered) <= rules.FEW_VALUES
        if len(ordered) and (few or fit > 0.8 or could_be_missed):
            check = rules.deciding_controls if few else rules.formula_controls
            found = check(target[rows], np.nan_to_num(data.features[ordered, rows], nan=-1e18))
        # A rule on categories alone is how unit and period effects identify an effect.
        categories = {*np.flatnonzero(encoder.levels), *encoder.absorbed}
        if found is not None and not categories.issuperset(ordered[found]):
            raise identification.determined(label, [roles.x[j] for j in np.sort(ordered[found])])
        if few and np.abs(left).max() < 0.1 * np.diff(values).min():  # every row is predicted
            raise identification.determined(label, [])


def refuse_no_variation(
    model: Model, residuals: Residuals, data: Encoded, encoder: Encoder, is_refitted: bool
) -> None:
    labels, quality = (
        encoder.roles.labels,
        model.fit_sums(residuals, data.targets, data.targets.mean(axis=1), None),
    )
    _refuse_rules(data, encoder, model.misses(residuals)[1:], quality.values()[1:], is_refitted)
    for label, metric, value in zip(labels, quality.metrics, quality.values()):
        if metric == "R2" and value > 1 - 1e-6:
            raise identification.determined(label, [])
    model.check_residuals(residuals, labels[0])


def fit_warnings(model: Model, data: Encoded, encoder: Encoder, fits: list[CrossFit]) -> Notes:
    notes, names = [], model.nuisance_names(encoder.roles.targets)
    capped = {
        name
        for crossfit in fits
        for fit in crossfit.folds
        for name, own in zip(names, fit.predictors)
        if getattr(own, "hit_cap", False)
    }
    if capped:
        notes.append(
            f"Boosting for {listed(sorted(capped))} was still improving at max_rounds, so the "
            "estimate may be biased: raise that setting."
        )
    if not encoder.absorbed and (share := unseen_share(data, encoder.levels)) > 0.05:
        notes.append(
            f"About {share:.0%} of rows have a category level that the training rows lack, and are "
            "not adjusted for it: train on more rows, or use a coarser category."
        )
    return Notes(warnings=tuple(notes))
