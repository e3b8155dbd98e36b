"""Preconditioned conjugate gradients on a singular system, for several columns side by side."""

from collections.abc import Callable

import numpy as np

from nos_dask.learners.jit import compiled

_FLAT = 1e-15  # curvature, relative to the diagonal, that rounding cannot tell from none

Operator = Callable[[np.ndarray], np.ndarray]


def descend(
    times: Operator,
    precondition: Operator,
    diagonal: np.ndarray,
    best: np.ndarray,
    residual: np.ndarray,
    goal: np.ndarray,
    patient: Callable[[int, float], bool],
) -> bool:
    """Improve `best` in place until each column's squared, preconditioned residual meets `goal`.

    `patient` gets the steps taken and the share of that norm left, and says whether to go on.
    Returns whether every column was solved. `residual` is that of `best`, and is used up.
    """
    x, direction = best.copy(), precondition(residual)
    first = lowest = norm = dots(residual, direction, None)
    active, ones, steps = norm > goal, np.ones(len(goal)), 0
    while active.any():
        if not patient(steps, float(np.sqrt(np.max(lowest[active] / first[active])))):
            return False
        image = times(direction)
        curvature = dots(direction, image, None)
        # A flat direction shows that what is left is rounding in the sums, which no effects fit.
        # The steps that lead up to it diverge, which is why the best is kept.
        active &= ~(curvature <= _FLAT * dots(direction, direction, diagonal))
        length = np.divide(norm, curvature, out=np.zeros(len(goal)), where=active)
        _combine(x, ones, direction, length)
        _combine(residual, ones, image, -length)
        image = precondition(residual)
        previous, norm = norm, dots(residual, image, None)
        better = active & (norm < lowest)
        _combine(best, 1.0 - better, x, 1.0 * better)
        lowest = np.where(better, norm, lowest)
        active &= ~(norm <= goal)
        turn = np.divide(norm, previous, out=np.zeros(len(goal)), where=active)
        _combine(direction, turn, image, ones)
        steps += 1
    return True


@compiled
def dots(a: np.ndarray, b: np.ndarray, weight: np.ndarray | None) -> np.ndarray:
    """The weighted product of each column of `a` with the same column of `b`."""
    out = np.zeros(a.shape[1])
    for i in range(len(a)):
        scale = 1.0 if weight is None else weight[i]
        for k in range(a.shape[1]):
            out[k] += a[i, k] * scale * b[i, k]
    return out


@compiled
def _combine(a: np.ndarray, keep: np.ndarray, b: np.ndarray, add: np.ndarray) -> None:
    for i in range(len(a)):
        for k in range(a.shape[1]):
            a[i, k] = keep[k] * a[i, k] + add[k] * b[i, k]
