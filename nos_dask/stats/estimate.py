"""From what the pass gathered to estimates and the three parts of their covariance."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from operator import add
from typing import Any

import numpy as np

from nos_dask.errors import ConvergenceError, IdentificationError
from nos_dask.stats import jackknife, twoway
from nos_dask.stats.allowance import Allowance, in_standard_errors
from nos_dask.stats.clusters import ClusterSums, joint_covariance
from nos_dask.stats.covariance import Covariance
from nos_dask.stats.curve import Spline
from nos_dask.stats.draws import Sample
from nos_dask.stats.moments import Moments, add_cells, cells_of, independent_covariance
from nos_dask.stats.overlap import Overlap
from nos_dask.stats.solver import Solution, solve, solve_rows


@dataclass(frozen=True)
class Evidence:
    """All that an estimate depends on. Lists of moments hold cell 0, then one cell a group."""

    passes: list[list[Moments]]  # every scored row, once for each repeated split
    left_out: list[Moments]  # cross-fitted pilot rows, which the pass did not score
    allowance: Allowance | None
    sample: Sample | None = None
    beside: bool = False  # whether every row gives the estimate, and a sample only stands beside it
    remainder: float = 0.0  # the bias that a refit leaves; `allowance` serves the pilot's own fits
    overlap: Overlap | None = None
    sides: dict[str, "Evidence"] = field(default_factory=dict)  # of further scores, by name
    spline: Spline | None = None  # whose coefficients the curves' scores estimate

    @property
    def leading_sample(self) -> Sample | None:
        """The sample, if the estimate rests on it."""
        return None if self.beside else self.sample

    def every_row(self, repeat: int = 0) -> list[Moments]:
        return add_cells(self.passes[repeat], self.left_out)

    def under_rules_of(self, other: "Evidence") -> "Evidence":
        """With the choices of the release that made `other`, where a later one may differ."""
        theirs = other.passes[0][0].clusters

        def ruled(cell: Moments) -> Moments:
            if cell.clusters is None or theirs is None:
                return cell
            return replace(cell, clusters=replace(cell.clusters, jackknife=theirs.jackknife))

        passes = [[ruled(cell) for cell in cells] for cells in self.passes]
        left_out, allowance = [ruled(cell) for cell in self.left_out], self.allowance
        if allowance and other.allowance:
            allowance = replace(allowance, multiple=other.allowance.multiple)
        return replace(self, passes=passes, left_out=left_out, allowance=allowance)


@dataclass(frozen=True)
class Estimate:
    """Coefficients, stacked over cells, and their covariance by cause."""

    theta: np.ndarray
    sampling: Covariance
    data: Covariance
    allowance: Covariance
    dof: np.ndarray | None = None  # of each coefficient's t distribution, with clusters
    effective_clusters: np.ndarray | None = None

    @property
    def covariance(self) -> Covariance:
        return self.sampling + self.data + self.allowance


@dataclass(frozen=True)
class Estimates:
    overall: Estimate
    by_group: Estimate | None
    scan: Estimate | None  # the estimate from every row, where a subsample was asked for too
    subsample: Estimate | None = None  # where it is not the overall estimate


def settled(evidence: Evidence) -> Evidence:
    """Make the two choices that only the whole pass can inform. A record holds their outcome."""
    if evidence.allowance is None:
        return evidence
    keep = False
    if evidence.left_out:  # those rows add data, but their cross-fitted nuisances are the weaker
        without = replace(evidence, left_out=[])
        ours, theirs = (from_every_row(e, slice(1)).covariance for e in (evidence, without))
        keep = bool(np.mean(ours.diagonal() / theirs.diagonal()) <= 1)
    allowance = evidence.allowance.slower_if_noisy(evidence.passes[0])
    return replace(evidence, left_out=evidence.left_out if keep else [], allowance=allowance)


def estimate(evidence: Evidence) -> Estimates:
    """Everything that a result reports; `verify` calls it on a record's evidence."""

    def converged(cells: slice) -> bool:
        repeats = range(len(evidence.passes))
        return all(solve(cell).converged for i in repeats for cell in evidence.every_row(i)[cells])

    overall, groups = slice(1), slice(1, None)
    grouped = len(evidence.passes[0]) > 1
    scan = from_every_row(evidence, overall)
    by_group = from_every_row(evidence, groups) if grouped else None
    if evidence.leading_sample is not None:
        by_group = by_group and from_sample(evidence, groups, by_group)
        beside = scan if converged(overall) else None
        return Estimates(from_sample(evidence, overall, scan), by_group, beside)
    if not converged(slice(None)):
        raise ConvergenceError(
            "the logistic estimate lies too far from the training rows' own to be trusted: "
            "raise r0, or merge small groups"
        )
    if not evidence.beside:
        return Estimates(scan, by_group, None)
    try:
        subsample = from_sample(evidence, overall, scan) if evidence.sample else None
    except (ConvergenceError, IdentificationError):  # nothing else depends on the draws
        subsample = None
    return Estimates(scan, by_group, scan, subsample)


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
    allowance, scored = zero, evidence.passes[0]
    if evidence.allowance:
        pilot_share = 1 - scored[0].rows / evidence.every_row()[0].rows
        allowance = evidence.allowance.covariance(scored, cells, pilot_share)
    elif evidence.remainder:
        sizes = np.repeat(
            [in_standard_errors(evidence.remainder, c) for c in repeats[0]], len(theta) // count
        )
        allowance = independent_covariance(repeats[0], [s.influence for s in solved[0]]).scaled(
            sizes
        )
    if scored[0].doubt is not None:
        breads = (own.bread * cell.doubt for own, cell in zip(solved[0], repeats[0]))
        allowance += Covariance.of([own @ own.T for own in breads])
    return Estimate(theta, zero, data, allowance, *_cluster_freedom(repeats[0], solved[0]))


def _data_covariance(cells: list[Moments], solutions: list[Solution]) -> Covariance:
    if cells[0].clusters is None:
        return independent_covariance(cells, [solution.influence for solution in solutions])
    clusterings = list(zip(*(cell.clusterings for cell in cells)))
    errors = [list(map(jackknife.cluster_errors, cells, own, solutions)) for own in clusterings]
    ways = list(map(joint_covariance, clusterings, errors))
    if len(ways) == 1:
        return ways[0]
    return twoway.across_cells(ways, list(map(twoway.of_errors, zip(*errors))))


def _cluster_freedom(cells: list[Moments], solutions: list[Solution]) -> tuple[Any, Any]:
    """Each coefficient's degrees of freedom and effective clusters, in its poorer dimension."""
    ways = zip(*(cell.cluster_ways for cell in cells))
    found = [_one_way_freedom(cells, parts, solutions) for parts in ways]
    if len(found) < 2:
        return found[0] if found else (None, None)
    dof, effective = np.min(found, axis=0)
    return dof, effective


def _one_way_freedom(
    cells: list[Moments], parts: Sequence[ClusterSums], solutions: list[Solution]
) -> tuple[Any, Any]:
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
        residuals, a = sample.residuals.take(rows).unclustered(), sample.a[rows]
        theta = solve_rows(residuals, cell.centre, a)
        draw_parts.append(Moments.of(residuals, theta, a, sample.b_sampling[rows]))
        data_parts.append(replace(Moments.of(residuals, theta, a, a), inflation=cell.inflation))
        thetas.append(theta)
        influences.append(solve(draw_parts[-1]).influence)
    # A sample holds too few pairs from one cluster to measure their dependence; the pass saw all.
    data = scan.data if everything[0].clusters else independent_covariance(data_parts, influences)
    sampling = independent_covariance(draw_parts, influences)
    return replace(scan, theta=np.concatenate(thetas), sampling=sampling, data=data)
