"""The last stage: estimates from the evidence, and the facts that a reader needs beside them."""

from dataclasses import replace
from typing import Any

import numpy as np

from nos_dask.core.estimate import (
    Estimates,
    Evidence,
    estimate,
    with_pilot_if_it_helps,
    with_slower_rate_if_noisy,
)
from nos_dask.core.instruments import WEAK_F, first_stage_f
from nos_dask.core.quality import FitSums
from nos_dask.data.encoding import plain_values
from nos_dask.errors import IdentificationError, OptionError, listed
from nos_dask.pipeline.design import StepTwo
from nos_dask.pipeline.fitting import Fits
from nos_dask.pipeline.pilot import Census
from nos_dask.results.facts import Facts
from nos_dask.spec import Analysis

FEW_CLUSTERS = 40
_FEWEST_ROWS_A_COEFFICIENT = 10


def solve_analysis(
    spec: Analysis,
    rows: int,
    census: Census,
    fits: Fits,
    step: StepTwo,
    evidence: Evidence,
    quality: FitSums,
) -> tuple[Evidence, Estimates, Facts]:
    encoder, method = fits.encoder, step.method
    remarks, warnings = list(fits.remarks), list(fits.warnings)
    groups = [] if encoder.groups is None else plain_values(encoder.groups)
    _refuse_thin_groups(spec, evidence, groups)
    evidence = with_slower_rate_if_noisy(with_pilot_if_it_helps(evidence))
    estimates = estimate(evidence)

    def largest_se() -> float:
        return float(np.sqrt(estimates.overall.covariance.diagonal().max()))

    if spec.target_se and largest_se() > spec.target_se and evidence.sample is not None:
        evidence, method = replace(evidence, sample=None), "scan"
        estimates = estimate(evidence)
    if spec.target_se and method == "scan" and spec.method != "scan":
        remarks.append("No subsample would reach target_se, so every row was used.")
    if spec.target_se and largest_se() > spec.target_se:
        overall = estimates.overall
        cause = "the table has too few rows or clusters"
        if overall.data.diagonal().max() < spec.target_se**2:
            cause = "the pilot is too small: raise r0 or memory"
        warnings.append(f"target_se was missed, at {largest_se():.2g}, because {cause}.")
    if method == "full" and spec.method is None:
        remarks.append("The table is too small for subsampling to pay, so the method is full.")

    clusters = [cell.clusters for cell in evidence.every_row() if cell.clusters]
    counts = [len(own.keys) for own in clusters]
    if counts and min(counts) < FEW_CLUSTERS:
        within = " in one group" * (min(counts) < counts[0])
        warnings.append(f"With only {min(counts)} clusters{within}, intervals may be too short.")
    strengths = first_stage_f(evidence).tolist() if spec.z else []
    if weak := [name for name, f in zip(spec.d, strengths) if f < WEAK_F]:
        advice = "use the Anderson-Rubin set" if len(spec.d) == 1 else "do not trust the intervals"
        warnings.append(f"The instruments are weak for {listed(weak)} (F < {WEAK_F}): {advice}.")

    details: dict[str, Any] = {
        "model": spec.kind,
        "method": method,
        "outcome": spec.y,
        "treatments": list(spec.d),
        "controls": len(encoder.controls),
        "seed": spec.seed,
        "rows": rows,
        "n": census.usable,
        "dropped": dict(sorted(census.dropped.items())),
        "training_rows": fits.rows,
        "r": step.draw.r if step.draw and evidence.sample else None,
        "by": spec.by,
        "groups": groups,
        "clusters": counts,
        "clusters_pooled": bool(clusters and clusters[0].pooled),
        "coded_as_one": {name: levels[1] for name, levels in encoder.two_levels.items()},
        "nuisances": [
            {"column": name, "learner": model.chosen, "metric": metric, "value": value}
            for name, model, (metric, value) in zip(
                encoder.roles.targets, fits.main[0].fits[0].models, quality.scores()
            )
        ],
        "first_stage_f": strengths,
        "remarks": remarks,
        "warnings": warnings,
    }
    return evidence, estimates, Facts(**details)


def _refuse_thin_groups(spec: Analysis, evidence: Evidence, groups: list[Any]) -> None:
    cells = evidence.passes[0]
    fewest = _FEWEST_ROWS_A_COEFFICIENT * cells[0].k
    for label, cell in zip(groups, cells[1:]):
        if cell.rows < fewest or (cell.clusters and len(cell.clusters.keys) < 2):
            few = f"only {cell.rows} rows to score" if cell.rows < fewest else "a single cluster"
            raise IdentificationError(
                f"the group {spec.by!r} = {label!r} has {few}: leave it out with `where`"
            )
    if (sample := evidence.sample) is not None and sample.residuals.group is not None:
        drawn = np.bincount(sample.residuals.group, minlength=len(groups))
        if drawn.min() < fewest:
            raise OptionError(
                f"the group {spec.by!r} = {groups[int(drawn.argmin())]!r} got only {drawn.min()} "
                "draws: raise r, or use method 'scan'"
            )
