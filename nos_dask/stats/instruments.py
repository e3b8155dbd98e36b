"""Diagnostics for instruments: strength, over-identification and Anderson-Rubin sets."""

from collections.abc import Callable

import numpy as np
from scipy.optimize import brentq

from nos_dask.stats.allowance import in_standard_errors
from nos_dask.stats.estimate import Evidence
from nos_dask.stats.inference import Test, check_level, quadratic_form, wald_p_value
from nos_dask.stats.moments import Moments, cells_of
from nos_dask.stats.solver import bread, solve

# Montiel Olea and Pflueger's (2013) bound on the effective F, for a worst-case bias of 10%.
WEAK_F = 23.1


def first_stage_f(
    evidence: Evidence, strength: Callable[[list[Moments]], np.ndarray] | None = None
) -> np.ndarray:
    """Each cell's effective F for each treatment, on the rows that its estimate rests on."""
    cells, sample = evidence.every_row(), evidence.leading_sample
    strength = strength or effective_f
    if sample is None:
        return np.array([strength([cell]) for cell in cells])
    drawn = sample.residuals.unclustered()
    draws = [
        Moments.of(drawn.take(rows), cell.centre, sample.a[rows], sample.b_sampling[rows])
        for rows, cell in zip(cells_of(drawn.group, len(cells) - 1), cells)
    ]
    return np.array([strength(list(parts)) for parts in zip(draws, cells)])


def effective_f(parts: list[Moments]) -> np.ndarray:
    """Montiel Olea and Pflueger's F from the first of `parts`, with the noise of them all.

    With several treatments, it is that of what the others leave of each, as in Sanderson and
    Windmeijer (2016). The robust F would weigh the instruments by their precision, which
    two-stage least squares does not.
    """
    moments = parts[0]
    p, k = moments.p, moments.k
    jacobian, ww = moments.times_w[1 : 1 + p].T, moments.times_w[-k:]
    inverse, strengths = bread(ww, ww), np.empty(p)
    for j in range(p):
        others, contrast, metric = np.arange(p) != j, np.ones(p), inverse
        if p > 1:
            through_others = bread(jacobian[:, others], ww)
            contrast[others] = -through_others @ jacobian[:, j]
            metric = inverse - inverse @ jacobian[:, others] @ through_others
        explained = jacobian @ contrast
        residual = moments.w_map(np.concatenate([[0], contrast, -inverse @ explained]))
        noise = np.sum(metric * sum(part.meat(residual) for part in parts))
        signal = explained @ metric @ explained
        strengths[j] = signal / max(noise, 1e-15 * signal)  # a perfect first stage has no noise
    return strengths


def _score(evidence: Evidence, moments: Moments, theta: np.ndarray) -> tuple[np.ndarray, ...]:
    """The score over every row at theta, and its covariance with the pilot's allowance."""
    weights = moments.w_map(moments.error_combination(theta))
    total = weights @ moments.sums
    weights[:, 0] -= total / moments.sums[0]
    covariance = moments.meat(weights)
    if evidence.allowance:
        covariance = covariance + evidence.allowance.score_covariance(evidence.passes[0][0], theta)
    if moments.doubt is not None:
        covariance = covariance + np.diag(moments.doubt**2)
    size = in_standard_errors(evidence.remainder, moments)
    return total, covariance + size**2 * moments.meat(weights, clustered=False)


def overidentification(evidence: Evidence, dof: float | None) -> Test:
    """Hansen's J over every row."""
    moments = evidence.every_row()[0]
    score, covariance = _score(evidence, moments, solve(moments).theta)
    jacobian = moments.times_w[1 : 1 + moments.p].T
    left_over = score - jacobian @ bread(jacobian, covariance) @ score
    statistic, rank = quadratic_form(left_over, covariance)[0], moments.k - moments.p
    return Test.wald(statistic, rank, dof)


def anderson_rubin(
    evidence: Evidence, level: float, dof: float | None
) -> list[tuple[float, float]]:
    """The effects of one treatment that the score test over every row does not reject."""
    check_level(level)
    moments = evidence.every_row()[0]
    solution = solve(moments)
    scale = np.sqrt(moments.meat(solution.influence)[0, 0])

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
