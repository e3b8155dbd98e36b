"""What the training rows reveal: unidentified effects, fit quality, and caveats."""

from typing import Any

import numpy as np

from nos_dask.core import identification
from nos_dask.core.randomness import fold_of
from nos_dask.core.scores import Residuals
from nos_dask.core.solver import logistic_regression
from nos_dask.data.encoding import Encoded, Encoder
from nos_dask.data.roles import Roles
from nos_dask.errors import ConvergenceError, IdentificationError, listed
from nos_dask.learners.crossfit import CrossFit
from nos_dask.learners.nuisances import Nuisances
from nos_dask.learners.training import Task

_FEWEST_EVENTS = 20


def rarest_value(data: Encoded) -> int:
    """The fewest training rows at which some target departs from its commonest value."""
    rows = data.targets[:, :100_000]
    differing = np.count_nonzero(rows != np.median(rows, axis=1, keepdims=True), axis=1)
    return int(differing.min() * len(data) / rows.shape[1])


def refuse_unidentified(data: Encoded, encoder: Encoder) -> None:
    roles, values = encoder.roles, data.targets
    identification.refuse_constant(values, roles.labels, f"among the {len(data):,} training rows")
    if roles.logistic:
        events = int(min(values[0].sum(), len(data) - values[0].sum()))
        if events < _FEWEST_EVENTS:
            raise ConvergenceError(
                f"only {events} of the {len(data):,} training rows hold the rarer value of "
                f"{roles.labels[0]}, and it takes {_FEWEST_EVENTS}: raise r0, or use method 'full'"
            )
        d = values[1:] - values[1:].mean(axis=1, keepdims=True)
        ones = np.ones(len(data))
        logistic_regression(np.vstack([ones, d]), values[0], ones)
    p, numeric = len(roles.d), np.flatnonzero(encoder.levels == 0)
    head = data.features[:, : identification.rows_checked(len(numeric))]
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


def _unexplained(residuals: Residuals, data: Encoded) -> np.ndarray:
    """For each target, the share of its variance that its nuisance leaves."""
    left = [residuals.outcome, *residuals.v, *(() if residuals.w is residuals.v else residuals.w)]
    weight, targets = residuals.row_weight, data.targets
    if residuals.log_odds is not None:  # m is a mean among the rows with y = 0, and t is no mean
        weight, left[0] = weight * (residuals.outcome == 0), np.ones(len(data))
    weight = weight / weight.sum()
    variances = np.array([(target - target @ weight) ** 2 @ weight for target in targets])
    return np.array([row**2 @ weight for row in left]) / np.maximum(variances, 1e-300)


def refuse_no_variation(residuals: Residuals, data: Encoded, roles: Roles) -> None:
    for label, share in zip(roles.labels, _unexplained(residuals, data)):
        if share < 1e-6:
            raise identification.determined(label, [])


def fit_quality(
    residuals: Residuals, data: Encoded, roles: Roles, fit: Nuisances, theta: np.ndarray
) -> tuple[dict[str, Any], ...]:
    """Each nuisance's learner and out-of-fold score."""
    metrics, values = ["R2"] * len(fit.models), 1 - _unexplained(residuals, data)
    if residuals.log_odds is not None:
        task = Task(residuals.outcome, theta @ residuals.v)
        metrics[0], values[0] = "log loss", task.loss(residuals.log_odds, residuals.row_weight)
    return tuple(
        {"column": name, "learner": model.chosen, "metric": metric, "value": float(value)}
        for name, model, metric, value in zip(roles.targets, fit.models, metrics, values)
    )


def unseen_share(data: Encoded, levels: np.ndarray) -> float:
    """The largest share of a category's rows whose level occurs once (Good-Turing)."""
    counts = (np.bincount(data.features[j].astype(np.intp)) for j in np.flatnonzero(levels))
    return max((np.count_nonzero(count == 1) / len(data) for count in counts), default=0.0)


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


def folds_can_follow_clusters(
    data: Encoded, encoder: Encoder, seed: int, folds: int
) -> tuple[bool, tuple[str, ...]]:
    """Folds keep clusters whole, unless that would hide a control's levels from the learners."""
    if data.cluster is None:
        return False, ()
    roles = encoder.roles
    if data.cluster.min() == data.cluster.max():
        raise IdentificationError(f"cluster {listed(roles.cluster)} has a single value")
    by_cluster, by_row = (fold_of(seed, 0, units, folds) for units in (data.cluster, data.rows))

    def hidden(codes: np.ndarray, fold: np.ndarray) -> float:
        counts = np.bincount(codes * folds + fold, minlength=(codes.max() + 1) * folds)
        counts = counts.reshape(-1, folds)
        return counts[np.count_nonzero(counts, axis=1) == 1].sum() / len(codes)

    nested = list(roles.cluster) if set(roles.cluster) <= set(roles.x) else []
    for j in np.flatnonzero(encoder.levels):
        codes = data.features[j].astype(np.intp)
        if hidden(codes, by_cluster) > hidden(codes, by_row) + 0.02:
            nested.append(roles.x[j])
    if nested:
        why = (
            f"whole clusters would hide levels of {listed(dict.fromkeys(nested))} from the learners"
        )
    elif np.bincount(by_cluster, minlength=folds).min() < 0.3 * len(data) / folds:
        why = "the clusters are too few to fill them"
    else:
        return True, ()
    return False, (f"Folds are made of rows, since {why}. Standard errors are still clustered.",)
