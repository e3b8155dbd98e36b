"""The last stage: estimates from the evidence, and the facts that a reader needs beside them."""

from dataclasses import replace
from typing import Any

import numpy as np

from nos_dask.data.encoding import plain_values
from nos_dask.errors import IdentificationError, OptionError, listed
from nos_dask.pipeline.design import StepTwo
from nos_dask.pipeline.fitting import Fits
from nos_dask.pipeline.pilot import Census
from nos_dask.pipeline.scoring import Observed
from nos_dask.results.facts import Facts
from nos_dask.spec import Analysis
from nos_dask.stats.estimate import (
    Estimates,
    Evidence,
    estimate,
    with_pilot_if_it_helps,
    with_slower_rate_if_noisy,
)
from nos_dask.stats.instruments import WEAK_F, first_stage_f

FEW_CLUSTERS = 40
_FEW_EFFECTIVE = 10
_WORSE_THAN_MEAN = -1.0  # in R2
_FEWEST_ROWS_A_COEFFICIENT = 10


def solve_analysis(
    spec: Analysis,
    rows: int,
    census: Census,
    fits: Fits,
    step: StepTwo,
    evidence: Evidence,
    observed: Observed,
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

    counts = [int(count) for count in observed.clusters]
    overall_sums, scores = evidence.every_row()[0].clusters, observed.quality.scores()
    warnings += _cluster_warnings(counts, estimates)
    strengths = first_stage_f(evidence) if spec.z else np.zeros((1, 0))
    warnings += _instrument_warnings(spec, strengths, groups)
    if aside := observed.set_aside:
        remarks.append(
            f"{aside.total():,} of the rows carry no weight, since {listed(sorted(aside))} lies "
            "too far from its other values there to be adjusted for."
        )
    remarks += [
        f"In {control.name}, {listed(control.codes)} lies far from all other values and counts as "
        "missing."
        for control in encoder.controls
        if control.codes
    ]
    if worse := [n for n, (_, fit) in zip(encoder.roles.targets, scores) if fit < _WORSE_THAN_MEAN]:
        warnings.append(
            f"The learner predicts {listed(worse)} far worse than its mean does, so do not trust "
            "the estimate: look for wild values in the controls, or take a simpler learner."
        )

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
        "clusters_pooled": bool(overall_sums and overall_sums.pooled),
        "clusters_qualifier": "about" if counts and not observed.clusters[0].is_exact else "",
        "coded_as_one": {name: levels[1] for name, levels in encoder.two_levels.items()},
        "nuisances": [
            {"column": name, "learner": model.chosen, "metric": metric, "value": value}
            for name, model, (metric, value) in zip(
                encoder.roles.targets, fits.main[0].fits[0].models, scores
            )
        ],
        "first_stage_f": strengths[0].tolist(),
        "remarks": remarks,
        "warnings": warnings,
    }
    return evidence, estimates, Facts(**details)


def _cluster_warnings(counts: list[int], estimates: Estimates) -> list[str]:
    for found, own, within in (
        (estimates.overall, counts[:1], ""),
        (estimates.by_group, counts[1:], " in one group"),
    ):
        if found is None or found.effective_clusters is None:
            break
        effective = found.effective_clusters.min()
        if min(own) < FEW_CLUSTERS or effective < _FEW_EFFECTIVE:
            return [
                f"With only {min(own):,} clusters{within}, worth {effective:.1f} equal ones, the "
                "standard errors are rough, and the intervals are widened for that."
            ]
    return []


def _instrument_warnings(spec: Analysis, strengths: np.ndarray, groups: list[Any]) -> list[str]:
    weak, bound = strengths < WEAK_F, f"(effective F < {WEAK_F})"
    if names := [name for name, own in zip(spec.d, weak[0]) if own]:
        advice = "use the Anderson-Rubin set" if len(spec.d) == 1 else "do not trust the intervals"
        return [f"The instruments are weak for {listed(names)} {bound}: {advice}."]
    if labels := [label for label, own in zip(groups, weak[1:]) if own.any()]:
        where = f"where {spec.by!r} is {listed(labels)}"
        return [f"The instruments are weak {where} {bound}: do not trust the intervals there."]
    return []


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
