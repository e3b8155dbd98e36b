"""Estimates from the evidence, and the facts that a reader needs beside them."""

from collections import Counter
from dataclasses import replace
from typing import Any

import numpy as np

from nos_dask.data.encoding import Encoder, plain_values
from nos_dask.data.roles import Roles
from nos_dask.errors import IdentificationError, OptionError, listed
from nos_dask.models.base import Model
from nos_dask.pipeline import overlap
from nos_dask.pipeline.engine import Engine
from nos_dask.pipeline.notes import Notes
from nos_dask.pipeline.plan import Plan, Sampling
from nos_dask.pipeline.provenance import Origin
from nos_dask.pipeline.runner import stage
from nos_dask.pipeline.stages.sample import Sampled, Swept
from nos_dask.results.facts import Facts
from nos_dask.results.result import Result
from nos_dask.spec import Analysis
from nos_dask.stats.estimate import Estimates, Evidence, estimate, settled

FEW_CLUSTERS = 40
_FEW_EFFECTIVE = 10
_WORSE_THAN_MEAN = -1.0  # in R2
_NOT_RANDOMISED = 0.2  # the same
_FEWEST_ROWS_A_COEFFICIENT = 10


@stage("solve", depends_on=lambda sample, plan: plan.key)
def solve(engine: Engine, sample: Sampled, plan: Plan) -> Result:
    """Solve the score equation, and work out the variance."""
    probabilities, swept = sample.of(plan)
    analysis, method, nuisances = plan.analysis, plan.sampling.method, probabilities.nuisances
    fits, encoder, census = nuisances.fits, nuisances.fits.encoder, nuisances.census
    groups = [] if encoder.groups is None else plain_values(encoder.groups)
    _refuse_thin_groups(encoder.roles, swept.evidence, groups)
    on_overlap = overlap.judge(swept.evidence.overlap, encoder.roles, groups)
    evidence, estimates, on_method = _estimate(settled(swept.evidence), plan.sampling)
    analysis = analysis.model_copy(update={"d": encoder.roles.d})
    diagnosis = plan.model.diagnose(evidence, analysis, groups)
    counts = [list(map(int, way)) for way in swept.clusters]
    on_method += _on_subsample(evidence, estimates, plan.model, analysis, diagnosis.warnings)
    notes = nuisances.notes + on_overlap + on_method + _on_clusters(counts, estimates)
    notes += Notes(warnings=tuple(diagnosis.warnings)) + _on_controls(swept, encoder)
    notes += _on_categories(swept, encoder)
    sums, drew = evidence.every_row()[0].clusterings, evidence.sample is not None
    learners = fits.main[0].chosen
    quality = zip(
        encoder.roles.targets, learners, swept.quality.metrics, swept.quality.values().tolist()
    )
    facts = Facts(
        model=plan.model.name,
        method="scan" if method.draws and not drew else method.name,
        outcome=analysis.outcome,
        treatments=list(analysis.d),
        controls=len(encoder.controls),
        seed=plan.seed,
        rows=probabilities.table.layout.rows,
        n=census.usable,
        dropped=dict(sorted(census.dropped.items())),
        training_rows=fits.training_rows,
        r=probabilities.draw.r if probabilities.draw and drew else None,
        by=analysis.by,
        groups=groups,
        clustered_by=encoder.roles.cluster_names,
        clusters=counts[0] if counts else [],
        second_clusters=counts[1] if len(counts) > 1 else [],
        clusters_pooled=any(own.pooled for own in sums),
        clusters_qualifier="" if all(way[0].is_exact for way in swept.clusters) else "about",
        coded_as_one={name: levels[1] for name, levels in encoder.two_levels.items()},
        nuisances=[dict(zip(("column", "learner", "metric", "value"), own)) for own in quality],
        refit_rows=nuisances.refitting.rows,
        absorbed=nuisances.refitting.absorbed,
        arms=encoder.roles.arms,
        along=analysis.along,
        remarks=list(notes.remarks),
        warnings=list(notes.warnings),
        **diagnosis.facts,
    )
    return Result(evidence, estimates, facts, Origin(sample, plan))


def _estimate(evidence: Evidence, sampling: Sampling) -> tuple[Evidence, Estimates, Notes]:
    """Where the sample misses `target_se`, the estimate from every row takes its place."""
    estimates, target, notes = estimate(evidence), sampling.target_se, Notes()

    def largest_se() -> float:
        return float(np.sqrt(estimates.overall.covariance.diagonal().max()))

    if target and largest_se() > target and evidence.leading_sample is not None:
        evidence = replace(evidence, sample=None)
        estimates = estimate(evidence)
    if sampling.scheme.draws and evidence.sample is None:
        notes += Notes(("No subsample would reach target_se, so every row was used.",))
    if target and largest_se() > target:
        cause = "the table has too few rows or clusters"
        if estimates.overall.data.diagonal().max() < target**2:
            cause = "the pilot is too small: raise r0 or memory"
        notes += Notes(warnings=(f"target_se was missed, at {largest_se():.2g}, because {cause}.",))
    if sampling.is_default and not sampling.method.has_pilot:
        notes += Notes(("The table is too small for subsampling to pay, so the method is full.",))
    return evidence, estimates, notes


def _on_subsample(
    evidence: Evidence, estimates: Estimates, model: Model, analysis: Analysis, warned: list[str]
) -> Notes:
    """What concerns only a subsample beside the estimate is no reason for a warning."""
    if not evidence.beside or evidence.sample is None:
        return Notes()
    if estimates.subsample is None:
        return Notes(("The subsample's draws give no estimate, so none is shown.",))
    residuals = replace(evidence.sample.residuals, group=None)
    alone = Evidence(
        [evidence.every_row()[:1]], [], None, replace(evidence.sample, residuals=residuals)
    )
    own = model.diagnose(alone, analysis, []).warnings
    return Notes(tuple(f"For the subsample alone: {line}" for line in own if line not in warned))


def _on_clusters(ways: list[list[int]], estimates: Estimates) -> Notes:
    counts = [min(cell) for cell in zip(*ways)]
    for found, own, within in (
        (estimates.overall, counts[:1], ""),
        (estimates.by_group, counts[1:], " in one group"),
    ):
        if found is None or found.effective_clusters is None:
            break
        effective = found.effective_clusters.min()
        if min(own) < FEW_CLUSTERS or effective < _FEW_EFFECTIVE:
            warning = (
                f"With only {min(own):,} clusters{within}, worth {effective:.1f} equal ones, the "
                "standard errors are rough, and the intervals are widened for that."
            )
            return Notes(warnings=(warning,))
    return Notes()


def _on_controls(swept: Swept, encoder: Encoder) -> Notes:
    remarks, warnings = [], []
    thin = {own.name for own in encoder.controls if own.kept_keys is not None}
    for name in sorted(thin & swept.set_aside.keys()):
        remarks.append(
            f"{swept.set_aside[name]:,} of the rows carry no weight, since their level of {name!r} "
            "has too few rows for a logistic model."
        )
    if aside := Counter({name: n for name, n in swept.set_aside.items() if name not in thin}):
        remarks.append(
            f"{aside.total():,} of the rows carry no weight, since {listed(sorted(aside))} lies "
            "too far from its other values there to be adjusted for."
        )
    remarks += [
        f"In {own.name}, {listed(own.codes)} lies far from all other values and counts as missing."
        for own in encoder.controls
        if own.codes
    ]
    fits = zip(encoder.roles.targets, swept.quality.values())
    if worse := [name for name, fit in fits if fit < _WORSE_THAN_MEAN]:
        warnings.append(
            f"The learner predicts {listed(worse)} far worse than its mean does, so do not trust "
            "the estimate: look for wild values in the controls, or take a simpler learner."
        )
    return Notes(tuple(remarks), tuple(warnings))


def _on_categories(swept: Swept, encoder: Encoder) -> Notes:
    absorbed = [encoder.controls[j] for j in encoder.absorbed]
    remarks = [
        f"Each value of {own.name!r} carries an effect of its own, so it is absorbed as a category."
        for own in absorbed
        if own.levels is None
    ]
    counts = () if swept.treated is None else swept.treated
    for name, (others, treated, negative), fit in zip(
        encoder.roles.d, counts, swept.quality.values()[1:]
    ):
        if not others and (negative or fit > _NOT_RANDOMISED):
            remarks.append(
                f"With effects of {listed(own.name for own in absorbed)} absorbed, the coefficient "
                f"of {name!r} is a weighted sum of the treated rows' effects, and not their "
                f"average: {negative / treated:.1%} of treated rows have negative weight. If "
                "units adopt the treatment at different times and its effect varies, the "
                "coefficient may lie outside all of those effects."
            )
    return Notes(tuple(remarks))


def _refuse_thin_groups(roles: Roles, evidence: Evidence, groups: list[Any]) -> None:
    by, cells = roles.by, evidence.passes[0]
    fewest = _FEWEST_ROWS_A_COEFFICIENT * cells[0].k
    for label, cell in zip(groups, cells[1:]):
        lacks = [f"only {cell.rows} rows to score"] * (cell.rows < fewest)
        for name, own in zip(roles.cluster_names, cell.cluster_ways):
            lacks += [f"a single cluster of {name!r}"] * (len(own.keys) < 2)
        for few in lacks:
            raise IdentificationError(
                f"the group {by!r} = {label!r} has {few}: leave it out with `where`"
            )
    if (sample := evidence.leading_sample) is not None and sample.residuals.group is not None:
        drawn = np.bincount(sample.residuals.group, minlength=len(groups))
        if drawn.min() < fewest:
            raise OptionError(
                f"the group {by!r} = {groups[int(drawn.argmin())]!r} got only {drawn.min()} "
                "draws: raise r, or use method 'scan'"
            )
