"""Refusals, by name, of effects that the pilot shows to be unidentified."""

from collections.abc import Sequence

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, lsmr

from nos_dask.errors import IdentificationError, listed

# Controls are held as float32, so an exact relation leaves about this share of the variance.
_EXACT = 1e-9
_ROWS_CHECKED = 3_000
_SOLVER_STEPS = (8, 32, 128, 512, 2_048)


def rows_checked(controls: int) -> int:
    """An exact relation shows on the first rows, which are a random sample."""
    return max(_ROWS_CHECKED, 2 * controls)


def _standardised(matrix: np.ndarray) -> np.ndarray:
    """Rows with mean 0 and length 1; missing values sit at the mean."""
    present = ~np.isnan(matrix)
    centred = np.where(present, matrix, 0).astype(float)
    centred -= centred.sum(axis=1, keepdims=True) / np.maximum(present.sum(axis=1), 1)[:, None]
    centred *= present
    length = np.linalg.norm(centred, axis=1, keepdims=True)
    return centred / np.where(length > 0, length, 1)


def refuse_constant(values: np.ndarray, labels: Sequence[str], among: str) -> None:
    for row, label in zip(values, labels):
        if row.min() == row.max():
            raise IdentificationError(f"{label} is constant {among}")


def refuse_collinear(values: np.ndarray, names: Sequence[str], role: str, given: str = "") -> None:
    unit = _standardised(values)
    spread, axes = np.linalg.eigh(unit @ unit.T)
    if spread[0] < _EXACT:
        involved = [name for name, share in zip(names, axes[:, 0]) if abs(share) > 1e-3]
        raise IdentificationError(f"{role} {listed(involved)} are collinear{given}: drop one")


def linear_residuals(
    values: np.ndarray, labels: Sequence[str], controls: np.ndarray, names: Sequence[str]
) -> np.ndarray:
    """What the controls leave of `values`. A row of which they leave nothing is refused."""
    rows = rows_checked(len(controls))
    targets, design = _standardised(values[:, :rows]), _standardised(controls[:, :rows])
    if design.shape[1] < len(design) + 20:  # too few rows: so many controls would fit anything
        nearest = np.unique(np.argsort(-np.abs(targets @ design.T), axis=1)[:, :2])
        design, names = design[nearest], [names[j] for j in nearest]
    gram = design @ design.T + 1e-12 * np.eye(len(design))
    coefficients = np.linalg.solve(gram, design @ targets.T).T
    left = targets - coefficients @ design
    for label, target, residual, weights in zip(labels, targets, left, coefficients):
        if target.any() and residual @ residual < _EXACT:
            raise determined(label, [n for n, w in zip(names, weights) if abs(w) > 1e-3])
    return left


def absorbed_residuals(
    values: np.ndarray, codes: np.ndarray, controls: np.ndarray, sets: Sequence[slice]
) -> np.ndarray | None:
    """What effects of the levels in `codes`, and slopes on `controls`, leave of `values`.

    The fit goes on only while some combination within one of `sets` is still vanishing. None means
    that too few rows share their levels to tell.
    """
    rows = np.arange(min(codes.shape[1], rows_checked(len(controls)) + 4 * int(codes.max())))
    while True:  # a row that is alone in a level is fitted exactly, whatever it holds
        shared = np.all([np.bincount(own)[own] > 1 for own in codes[:, rows]], axis=0)
        rows = rows[shared]
        if len(rows) < len(controls) + 20:
            return None
        if shared.mean() > 0.99:
            break
    indicators = sparse.vstack(
        [
            sparse.csr_array((np.bincount(own)[own] ** -0.5, (own, np.arange(len(rows)))))
            for own in codes[:, rows]
        ],
        format="csr",
    )
    slopes, size = _standardised(controls[:, rows]), indicators.shape[0]
    design = LinearOperator(
        (len(rows), size + len(slopes)),
        lambda effects: effects[:size] @ indicators + effects[size:] @ slopes,
        lambda left: np.append(indicators @ left, slopes @ left),
        dtype=float,
    )
    # The last row is noise. If that vanishes too, the levels would fit anything.
    noise = np.random.default_rng(0).standard_normal(len(rows))
    left, before = _standardised(np.vstack([values[:, rows], noise])), np.ones(len(sets))
    if not left.any(axis=1).all():
        return None
    for steps in _SOLVER_STEPS:
        for own in left:
            own -= design @ lsmr(design, own, atol=1e-10, btol=1e-8, maxiter=steps)[0]
        least = np.array([np.linalg.eigvalsh(left[own] @ left[own].T)[0] for own in sets])
        if least.min() < _EXACT / 10 or np.all(least > 0.7 * before):
            break
        before = least
    return left[:-1] if left[-1] @ left[-1] * len(rows) > 10 else None


def vanishes(residuals: np.ndarray) -> np.ndarray:
    """Which rows of these residuals, of values with length 1, take part in an exact relation."""
    spread, axes = np.linalg.eigh(residuals @ residuals.T)
    return (np.abs(axes[:, 0]) > 1e-3) & (spread[0] < _EXACT)


def refuse_functions_of_one_control(
    values: np.ndarray,
    labels: Sequence[str],
    controls: np.ndarray,
    names: Sequence[str],
    cluster: np.ndarray | None,
) -> None:
    """Catch a threshold, a power or a lookup of one control by Chatterjee's (2021) coefficient.

    It is near 1 only where a variable hardly changes between neighbours in the control's order.
    Neighbours that agree because they share a cluster are no evidence.
    """
    count = min(_ROWS_CHECKED, values.shape[1])
    units = np.arange(count) if cluster is None else cluster[:count]
    together = np.argsort(units, kind="stable")
    controls, units = controls[:, together], units[together]
    order = np.argsort(controls, axis=1, kind=None if cluster is None else "stable")
    ordered = np.take_along_axis(controls, order, axis=1)
    tied = ordered[:, 1:] == ordered[:, :-1]
    same_unit = np.diff(units[order]) == 0
    for row, label in zip(values[:, together], labels):
        ranked = np.sort(row)
        at_least = count - np.searchsorted(ranked, row)
        jumps = np.abs(np.diff(np.searchsorted(ranked, row, "right").astype(np.int32)[order]))
        telling = ~same_unit | (jumps > 0)
        pairs = telling.sum(axis=1) + 1
        by_chance = 2 * np.sum(at_least * (count - at_least)) * pairs / count**2
        smooth = jumps.sum(axis=1) < np.clip(10 / pairs, 0.005, 0.025) * by_chance
        lookup = np.sum(tied & telling, axis=1) > pairs / 2
        lookup &= ~np.any(jumps * tied, axis=1) & (by_chance > 20 * count)
        if (smooth | lookup).any():
            found = [name for name, own in zip(names, smooth | lookup) if own]
            raise determined(label, found, hint=cluster is None and bool(lookup.any()))


def determined(label: str, by: Sequence[str], hint: bool = False) -> IdentificationError:
    which = f"the control{'s' * (len(by) > 1)} {listed(by)}" if by else "the controls"
    return IdentificationError(
        f"{label} is determined by {which}, so no variation is left to estimate an effect from"
        + "; if that is because rows come in clusters, name them in `cluster`" * hint
    )
