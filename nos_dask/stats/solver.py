"""Gauss-Newton on the score, for every model.

With J = -sum a w (de/dtheta)' and W = (sum a w w')^-1, the bread is B = (J'WJ)^-1 J'W. That is
J^-1 with as many instruments as treatments, and two-stage least squares with more.
"""

from dataclasses import dataclass

import numpy as np

from nos_dask.errors import ConvergenceError, IdentificationError
from nos_dask.stats.logit import NO_ROOT
from nos_dask.stats.moments import Moments
from nos_dask.stats.residuals import Residuals

_SINGULAR = 1e-12
_EXPANSION_REACH = 0.4


@dataclass(frozen=True)
class Solution:
    theta: np.ndarray
    bread: np.ndarray
    influence: np.ndarray  # maps a row's products to its influence on theta
    converged: bool


def bread(jacobian: np.ndarray, ww: np.ndarray) -> np.ndarray:
    """B, computed on unit-free matrices so that columns of any scale do equally well."""
    scale = np.sqrt(np.diag(ww))
    if np.all(scale > 0):
        spread, axes = np.linalg.eigh(ww / np.outer(scale, scale))
        if spread[0] > _SINGULAR:
            whiten = (axes / np.sqrt(spread)).T / scale
            white = whiten @ jacobian
            length = np.linalg.norm(white, axis=0)
            if np.all(length > 0) and np.linalg.cond(white / length) < 1 / _SINGULAR:
                return np.linalg.pinv(white / length) @ whiten / length[:, None]
    raise IdentificationError("the treatments or instruments do not vary apart from each other")


def _linearise(moments: Moments, theta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The bread at theta, and the Gauss-Newton step from there."""
    table, move = moments.times_w, theta - moments.centre
    jacobian = table[1 : 1 + moments.p].T
    score = table[0] - jacobian @ move
    if moments.curvature is not None:
        bend = moments.curvature @ move
        score, jacobian = score + bend @ move / 2, jacobian - bend
    inverse = bread(jacobian, table[-moments.k :])
    return inverse, inverse @ score


def _effect_size(moments: Moments, move: np.ndarray) -> float:
    """Root mean square of move'v, in log odds."""
    return float(np.sqrt(move @ moments.times_w[-moments.k :] @ move / moments.sums[0]))


def solve(moments: Moments) -> Solution:
    """The root of the score that `moments` describes."""
    inverse, step = _linearise(moments, moments.centre)
    theta = moments.centre + step
    exact = moments.curvature is None
    # A curved score's expansion holds near its centre alone; further out it supports one step.
    for _ in range(0 if exact else 50):
        if _effect_size(moments, theta - moments.centre) > _EXPANSION_REACH:
            break
        inverse, step = _linearise(moments, theta)
        theta = theta + step
        if exact := _effect_size(moments, step) < 1e-12:
            break
    influence = inverse @ moments.w_map(moments.error_combination(theta))
    return Solution(theta, inverse, influence, exact)


def solve_rows(residuals: Residuals, start: np.ndarray, a: np.ndarray | None = None) -> np.ndarray:
    """The exact root on rows held in memory."""
    theta = start
    for _ in range(100):
        moments = Moments.of(residuals, theta, a, meat=False)
        try:
            _, step = _linearise(moments, theta)
        except IdentificationError:
            if theta is start:
                raise
            break
        if moments.curvature is None:
            return theta + step
        size = _effect_size(moments, step)
        theta = theta + step / max(size, 1.0)
        if size < 1e-11:
            return theta
        if _effect_size(moments, theta) > 30:
            break
    raise ConvergenceError(NO_ROOT)
