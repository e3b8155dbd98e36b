"""Refusals, by name, of effects that the pilot shows to be unidentified."""

from collections.abc import Sequence

import numpy as np

from nos_dask.errors import IdentificationError, listed

# Controls are held as float32, so an exact relation leaves about this share of the variance.
_EXACT = 1e-9
_ROWS_CHECKED = 3_000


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


def refuse_functions_of_one_control(
    values: np.ndarray, labels: Sequence[str], controls: np.ndarray, names: Sequence[str]
) -> None:
    """Catch a threshold, a power or a lookup of one control by Chatterjee's (2021) coefficient.

    It is near 1 only where a variable hardly changes between neighbours in the control's order.
    """
    order = np.argsort(controls[:, :_ROWS_CHECKED], axis=1)
    ordered = np.take_along_axis(controls[:, :_ROWS_CHECKED], order, axis=1)
    tied = ordered[:, 1:] == ordered[:, :-1]
    mostly_tied = tied.mean(axis=1) > 0.5
    for row, label in zip(values[:, :_ROWS_CHECKED], labels):
        count, ranked = len(row), np.sort(row)
        at_least = count - np.searchsorted(ranked, row)
        by_chance = 2 * np.sum(at_least * (count - at_least)) / count
        jumps = np.abs(np.diff(np.searchsorted(ranked, row, "right").astype(np.int32)[order]))
        smooth = jumps.sum(axis=1) < np.clip(10 / count, 0.005, 0.025) * by_chance
        lookup = mostly_tied & ~np.any(jumps * tied, axis=1) & (by_chance > 20 * count)
        if (smooth | lookup).any():
            raise determined(label, [name for name, found in zip(names, smooth | lookup) if found])


def determined(label: str, by: Sequence[str]) -> IdentificationError:
    which = f"the control{'s' * (len(by) > 1)} {listed(by)}" if by else "the controls"
    return IdentificationError(
        f"{label} is determined by {which}, so no variation is left to estimate an effect from"
    )
