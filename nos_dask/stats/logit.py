"""Ordinary logistic regression, and its loss."""

import numpy as np
from scipy.special import expit

from nos_dask.errors import ConvergenceError

NO_ROOT = (
    "the logistic estimating equation has no finite root: the treatments and controls separate "
    "the outcome, or too few rows hold its rarer value"
)


def log_loss(y: np.ndarray, log_odds: np.ndarray) -> np.ndarray:
    return np.logaddexp(0, log_odds) - y * log_odds


class Separated(ConvergenceError):
    """A plane splits the events from the other rows."""


def logistic_regression(
    design: np.ndarray,
    y: np.ndarray,
    weight: np.ndarray,
    offset: np.ndarray | float = 0.0,
    reach: float = 0.0,
) -> np.ndarray:
    """Maximum-likelihood coefficients for the rows of `design`. Separation is an error.

    With `reach`, a step may be that share of the coefficients, to find a narrow separation.
    """
    scale = np.sqrt(np.mean(design**2, axis=1))
    scale[scale == 0] = 1
    design, beta = design / scale[:, None], np.zeros(len(design))
    for _ in range(60):
        chance = expit(offset + beta @ design)
        hessian = (design * (weight * chance * (1 - chance))) @ design.T
        step = np.linalg.lstsq(hessian, design @ (weight * (y - chance)), rcond=1e-15)[0]
        beta += step / max(1.0, np.abs(step).max() / max(2, reach * np.abs(beta).max()))
        if np.array_equal(beta @ design > 0, y > 0):
            raise Separated(NO_ROOT)
        if np.abs(step).max() < 1e-9:
            # Newton also stalls once the separated rows' chances have rounded to 0 or 1.
            informative = np.linalg.matrix_rank(hessian / weight.sum(), tol=1e-11)
            if informative >= np.linalg.matrix_rank(design @ design.T / len(y), tol=1e-9):
                return beta / scale
            break
    raise ConvergenceError(NO_ROOT)
