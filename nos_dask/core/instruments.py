"""Diagnostics for instruments: strength, over-identification and Anderson-Rubin sets."""

from dataclasses import replace

import numpy as np
from scipy.optimize import brentq

from nos_dask.core.estimate import Evidence, score_shift
from nos_dask.core.inference import check_level, quadratic_form, wald_p_value
from nos_dask.core.moments import Moments, meat
from nos_dask.core.solver import bread, solve

# Montiel Olea and Pflueger's (2013) bound for a worst-case bias of 10% with one instrument.
WEAK_F = 23.1


def first_stage_f(evidence: Evidence) -> np.ndarray:
    """Robust Sanderson-Windmeijer F of each treatment, on the rows that the estimate rests on."""
    parts = [evidence.every_row()[0]]
    if (sample := evidence.sample) is not None:
        unclustered = replace(sample.residuals, cluster=None)
        parts.insert(0, Moments.of(unclustered, parts[0].centre, sample.a, sample.b_sampling))
    moments = parts[0]
    p, k = moments.p, moments.k
    jacobian, ww = moments.times_w[1 : 1 + p].T, moments.times_w[-k:]
    strengths = np.empty(p)
    for j in range(p):
        others, contrast = np.arange(p) != j, np.ones(p)
        if p > 1:
            contrast[others] = -bread(jacobian[:, others], ww) @ jacobian[:, j]
        explained = jacobian @ contrast
        residual = moments.w_map(np.concatenate([[0], contrast, -bread(ww, ww) @ explained]))
        noise = sum(meat([part], [residual]) for part in parts)
        strengths[j] = quadratic_form(explained, np.asarray(noise))[0] / (k - p + 1)
    return strengths


def _score(evidence: Evidence, moments: Moments, theta: np.ndarray) -> tuple[np.ndarray, ...]:
    """The score over every row at theta, and its covariance with the pilot's allowance."""
    weights = moments.w_map(moments.error_combination(theta))
    total = weights @ moments.sums
    weights[:, 0] -= total / moments.sums[0]
    covariance = meat([moments], [weights])
    if evidence.reduced:
        shift = evidence.multiple * score_shift(evidence.passes[0][0], evidence.reduced[0], theta)
        covariance = covariance + np.outer(shift, shift)
    return total, covariance


def overidentification(evidence: Evidence, dof: int | None) -> tuple[float, int, float]:
    """Hansen's J over every row, its degrees of freedom and its p-value."""
    moments = evidence.every_row()[0]
    score, covariance = _score(evidence, moments, solve(moments).theta)
    jacobian = moments.times_w[1 : 1 + moments.p].T
    left_over = score - jacobian @ bread(jacobian, covariance) @ score
    statistic, rank = quadratic_form(left_over, covariance)[0], moments.k - moments.p
    return statistic, rank, wald_p_value(statistic, rank, dof)


def anderson_rubin(evidence: Evidence, level: float, dof: int | None) -> list[tuple[float, float]]:
    """The effects of one treatment that the score test over every row does not reject."""
    check_level(level)
    moments = evidence.every_row()[0]
    solution = solve(moments)
    scale = np.sqrt(meat([moments], [solution.influence])[0, 0])

    def margin(position: float) -> float:
        theta = solution.theta + scale * np.sinh(position)
        statistic, rank = quadratic_form(*_score(evidence, moments, theta))
        return wald_p_value(statistic, rank, dof) - (1 - level)

    # sinh makes the grid fine near the estimate, and reaches a hundred million standard errors.
    grid = np.linspace(-19, 19, 761)
    inside = np.array([margin(position) > 0 for position in grid])
    crossings = [brentq(margin, grid[i], grid[i + 1]) for i in np.flatnonzero(np.diff(inside))]
    ends = [float(solution.theta[0] + scale * np.sinh(position)) for position in crossings]
    ends = [-np.inf] * int(inside[0]) + ends + [np.inf] * int(inside[-1])
    return list(zip(ends[::2], ends[1::2]))
