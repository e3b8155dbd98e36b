"""From what the pass gathered to estimates and the three parts of their covariance."""

from dataclasses import dataclass, replace
from functools import reduce
from operator import add
from typing import Any

import numpy as np

from nos_dask.errors import ConvergenceError
from nos_dask.stats import jackknife
from nos_dask.stats.clusters import joint_covariance
from nos_dask.stats.covariance import Covariance
from nos_dask.stats.draws import Sample
from nos_dask.stats.moments import Moments, add_cells, cells_of
from nos_dask.stats.residuals import Residuals
from nos_dask.stats.solver import Solution, solve, solve_rows


def shift_multiple(reduction: int, slowness: float) -> float:
    """Turns the shift that training on 1/reduction of the rows causes into a standard error.

    If the bias falls like r0^-alpha, the shift is (reduction^alpha - 1) times the bias, and the
    bias at the slowest plausible rate counts as one standard error. The theory needs 1/2. Learning
    from a binary or noisy outcome is slower at practical sizes, where small fits find no structure
    at all: `slowness` runs from 0 to 1, and takes alpha to 0.4.
    """
    return float(1 / (reduction ** (0.5 - 0.1 * slowness) - 1))


@dataclass(frozen=True)
class Evidence:
    """All that an estimate depends on. Lists of moments hold cell 0, then one cell a group."""

    passes: list[list[Moments]]  # every scored row, once for each repeated split
    pilot: list[Moments]  # cross-fitted pilot rows that the pass left out
    reduced: list[Moments]  # the scored rows again, with nuisances from fewer training rows
    gap: np.ndarray | None  # sums of squares of what that changes in (e, w)
    training_rows: int
    reduction: int  # how many times fewer
    multiple: float  # of the shift; kept here so that a record verifies under any later rule
    sample: Sample | None = None

    def every_row(self, repeat: int = 0) -> list[Moments]:
        return add_cells(self.passes[repeat], self.pilot)

    def under_rules_of(self, other: "Evidence") -> "Evidence":
        """With the choices of the release that made `other`, where a later one may differ."""
        theirs = other.passes[0][0].clusters

        def ruled(cell: Moments) -> Moments:
            if cell.clusters is None or theirs is None:
                return cell
            return replace(cell, clusters=replace(cell.clusters, jackknife=theirs.jackknife))

        passes = [[ruled(cell) for cell in cells] for cells in self.passes]
        pilot = [ruled(cell) for cell in self.pilot]
        return replace(self, passes=passes, pilot=pilot, multiple=other.multiple)


@dataclass(frozen=True)
class Estimate:
    """Coefficients, stacked over cells, and their covariance by cause."""

    theta: np.ndarray
    sampling: Covariance
    data: Covariance
    pilot: Covariance
    dof: np.ndarray | None = None  # of each coefficient's t distribution, with clusters
    effective_clusters: np.ndarray | None = None

    @property
    def covariance(self) -> Covariance:
        return self.sampling + self.data + self.pilot


@dataclass(frozen=True)
class Estimates:
    overall: Estimate
    by_group: Estimate | None
    scan: Estimate | None  # the estimate from every row, beside one from a subsample


def with_pilot_if_it_helps(evidence: Evidence) -> Evidence:
    """The pilot's rows add data, but their cross-fitted nuisances are the weaker ones."""
    if not (evidence.pilot and evidence.reduced):
        return evidence
    without = replace(evidence, pilot=[])
    ours, theirs = (from_every_row(e, slice(1)).covariance.diagonal() for e in (evidence, without))
    return evidence if np.mean(ours / theirs) <= 1 else without


def with_slower_rate_if_noisy(evidence: Evidence) -> Evidence:
    """Learning is slow where the shift is within the noise of an estimate from the training rows.

    A learner that stops by held-out error can hardly see what it is missing there.
    """
    if not evidence.reduced:
        return evidence
    moments = evidence.passes[0][0]
    solution = solve(moments)
    shift = solution.bread @ score_shift(moments, evidence.reduced[0], solution.theta)
    noise = moments.meat(solution.influence, clustered=False).diagonal()
    size = np.sqrt(np.mean(shift**2 / noise) * evidence.training_rows / moments.rows)
    multiple = shift_multiple(evidence.reduction, np.clip(2 - size, 0, 1))
    return replace(evidence, multiple=max(multiple, evidence.multiple))


def estimate(evidence: Evidence) -> Estimates:
    """Everything that a result reports; `verify` calls it on a record's evidence."""

    def converged(cells: slice) -> bool:
        repeats = range(len(evidence.passes))
        return all(solve(cell).converged for i in repeats for cell in evidence.every_row(i)[cells])

    overall, groups = slice(1), slice(1, None)
    grouped = len(evidence.passes[0]) > 1
    scan = from_every_row(evidence, overall)
    by_group = from_every_row(evidence, groups) if grouped else None
    if evidence.sample is not None:
        by_group = by_group and from_sample(evidence, groups, by_group)
        beside = scan if converged(overall) else None
        return Estimates(from_sample(evidence, overall, scan), by_group, beside)
    if not converged(slice(None)):
        raise ConvergenceError(
            "the logistic estimate lies too far from the training rows' own to be trusted: "
            "raise r0, or merge small groups"
        )
    return Estimates(scan, by_group, None)


def from_every_row(evidence: Evidence, cells: slice) -> Estimate:
    """The scan or full estimate; with repeated splits, their median."""
    repeats = [evidence.every_row(repeat)[cells] for repeat in range(len(evidence.passes))]
    solved = [[solve(cell) for cell in moments] for moments in repeats]
    thetas = [np.concatenate([s.theta for s in solutions]) for solutions in solved]
    theta, count = np.median(thetas, axis=0), len(solved[0])
    # Chernozhukov et al. (2018, section 3.4). Medians are taken of the variances alone, since an
    # entrywise median of matrices need not be positive definite.
    spreads = [
        _data_covariance(moments, solutions) + Covariance.shared((own - theta)[:, None], count)
        for moments, solutions, own in zip(repeats, solved, thetas)
    ]
    data = reduce(add, spreads)
    data = data.scaled(np.sqrt(np.median([s.diagonal() for s in spreads], 0) / data.diagonal()))
    zero = Covariance.zero(count, len(theta) // count)
    pilot = pilot_covariance(evidence, cells) if evidence.reduced else zero
    return Estimate(theta, zero, data, pilot, *_cluster_freedom(repeats[0], solved[0]))


def _data_covariance(cells: list[Moments], solutions: list[Solution]) -> Covariance:
    parts = [cell.clusters for cell in cells if cell.clusters is not None]
    if not parts:
        return _independent(cells, [solution.influence for solution in solutions])
    return joint_covariance(parts, list(map(jackknife.cluster_errors, cells, parts, solutions)))


def _independent(cells: list[Moments], influences: list[np.ndarray]) -> Covariance:
    """The covariance if all rows were independent."""
    return Covariance.of([c.meat(own, clustered=False) for c, own in zip(cells, influences)])


def _cluster_freedom(cells: list[Moments], solutions: list[Solution]) -> tuple[Any, Any]:
    """Each coefficient's degrees of freedom and effective number of clusters."""
    parts = [cell.clusters for cell in cells if cell.clusters is not None]
    if not parts:
        return None, None
    if not parts[0].jackknife:
        return np.full(len(cells) * cells[0].p, min(len(part.keys) for part in parts) - 1.0), None
    shares = list(map(jackknife.leverage, cells, parts, solutions))
    effective = map(jackknife.effective_clusters, shares, (part.pooled for part in parts))
    dof = map(jackknife.degrees_of_freedom, shares, (part.sums[0] for part in parts))
    return np.hstack(list(dof)), np.hstack(list(effective))


def from_sample(evidence: Evidence, cells: slice, scan: Estimate) -> Estimate:
    """The subsample estimate (Algorithms 1, 2 and S1), with the unconditional variance."""
    sample = evidence.sample
    assert sample is not None
    everything = evidence.every_row()
    rows_by_cell = cells_of(sample.residuals.group, len(everything) - 1)[cells]
    thetas, influences, draw_parts, data_parts = [], [], [], []
    for rows, cell in zip(rows_by_cell, everything[cells]):
        residuals, a = replace(sample.residuals.take(rows), cluster=None), sample.a[rows]
        theta = solve_rows(residuals, cell.centre, a)
        draw_parts.append(Moments.of(residuals, theta, a, sample.b_sampling[rows]))
        data_parts.append(Moments.of(residuals, theta, a, a))
        thetas.append(theta)
        influences.append(solve(draw_parts[-1]).influence)
    # A sample holds too few pairs from one cluster to measure their dependence; the pass saw all.
    data = scan.data if everything[0].clusters else _independent(data_parts, influences)
    sampling = _independent(draw_parts, influences)
    return replace(scan, theta=np.concatenate(thetas), sampling=sampling, data=data)


def pilot_covariance(evidence: Evidence, cells: slice) -> Covariance:
    """An allowance for the bias B E[(error of h)(error of g)] that the nuisances leave.

    Its systematic part is read off the shift that training on fewer rows causes. Half of that
    is pooled over coefficients, because one shift can be small by luck. Its chance part has a
    variance of at most min(relative error of h, of g) times that of an r0-row estimate.
    """
    assert evidence.gap is not None
    overall, moments = evidence.passes[0][0], evidence.passes[0][cells]
    solutions = [solve(cell) for cell in moments]
    shift = np.concatenate(
        [
            s.bread @ score_shift(cell, reduced, s.theta)
            for s, cell, reduced in zip(solutions, moments, evidence.reduced[cells])
        ]
    )
    # Cross-fitted pilot rows carry up to one shift more of bias.
    pilot_share = 1 - overall.rows / evidence.every_row()[0].rows
    shift *= evidence.multiple + pilot_share
    independent = _independent(moments, [s.influence for s in solutions])
    pooled = np.mean(shift**2 / independent.diagonal())
    chance = smaller_relative_error(evidence.gap, overall, evidence.reduction)
    chance *= overall.rows / evidence.training_rows
    systematic = Covariance.shared(shift[:, None] / np.sqrt(2), len(moments))
    return systematic + independent.scaled(np.sqrt(pooled / 2 + chance))


def gap_between(main: Residuals, reduced: Residuals, theta: np.ndarray) -> np.ndarray:
    """Sums of squares of what training on fewer rows changes in e, and in each w."""
    errors = reduced.error_and_slope(theta)[0] - main.error_and_slope(theta)[0]
    return np.vstack([errors, reduced.w - main.w]) ** 2 @ main.row_weight


def smaller_relative_error(gap: np.ndarray, moments: Moments, reduction: int) -> float:
    """The main nuisances' squared error in e or in w, as a share of that residual's variance."""
    relative_e = gap[0] / moments.sums[moments.index[0, 0]]
    relative_w = np.mean(gap[1:] / moments.times_w[-moments.k :].diagonal())
    return float(min(relative_e, relative_w) / (reduction - 1))


def score_shift(moments: Moments, reduced: Moments, theta: np.ndarray) -> np.ndarray:
    """How the summed score at theta moves when the nuisances are fitted on fewer rows."""
    return moments.error_combination(theta) @ (reduced.times_w - moments.times_w)
