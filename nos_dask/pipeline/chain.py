"""The chain of stages, written once. A runner decides whether a stage is a call or a task.

Each stage's key covers its upstream keys and its own slice of the options, and nothing else. So
a new r or criterion reuses the pilot and the fits. Analyses that share a table share both reads.
"""

import hashlib
import time
from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from functools import partial
from typing import Any, Protocol

from nos_dask import limits
from nos_dask.core.criteria import contrast_matrix
from nos_dask.core.moments import product_index
from nos_dask.data.dataset import Dataset
from nos_dask.data.storage import Location, digest
from nos_dask.learners.choice import Learner, choose_learners
from nos_dask.pipeline import fitting, sizes
from nos_dask.pipeline.design import design_step_two
from nos_dask.pipeline.engine import Engine, log
from nos_dask.pipeline.pilot import draw_pilots
from nos_dask.pipeline.provenance import Origin
from nos_dask.pipeline.scoring import Scorer, score_and_sample, score_array
from nos_dask.pipeline.solving import solve_analysis
from nos_dask.results.result import Result
from nos_dask.spec import Analysis

_ROLE_OPTIONS = {"y", "d", "x", "z", "categorical", "where", "cluster", "weights", "by"}


class Runner(Protocol):
    def __call__(self, stage: str, key: str, work: Callable[[], Any]) -> Any: ...


def call(stage: str, key: str, work: Callable[[], Any]) -> Any:
    """The runner of `nos.fit`."""
    return work()


def check_options(spec: Analysis) -> None:
    """Faults that show without looking at the data."""
    choose_learners(spec.learner)
    contrast_matrix(spec.criterion, spec.d)


def analyse(
    dataset: Dataset, specs: Sequence[Analysis], engine: Engine, runner: Runner = call
) -> list[Result]:
    """Run analyses that give the same roles to the same table."""
    seconds: dict[str, float] = {}
    done: dict[str, Any] = {}

    def run(stage: str, key: str, work: Callable, *arguments: Any) -> Any:
        if key not in done:
            start = time.perf_counter()
            done[key] = runner(stage, key, partial(_announced, stage, work, *arguments))
            seconds[stage] = seconds.get(stage, 0.0) + time.perf_counter() - start
        return done[key]

    def at_rest(work: Callable, *arguments: Any) -> Any:
        # Checked inside the stage, so that nothing read from changing data is ever cached.
        try:
            return work(*arguments)
        finally:
            dataset.refuse_change()

    first = specs[0]
    listing = dataset.fingerprint() if dataset.location else None
    data_key = digest(str(dataset), listing, first.model_dump(include=_ROLE_OPTIONS), first.kind)
    opened = run("load", data_key, at_rest, dataset.open, first)
    layout, roles = opened.layout, opened.roles
    location = Location(opened.spool) if opened.spool else dataset.location
    specs = [
        s if s.seed is not None else s.model_copy(update={"seed": opened.spare_seed}) for s in specs
    ]

    wanted = [
        (s.seed or 0, sizes.rows_to_gather(s, layout.rows, len(layout.schema))) for s in specs
    ]
    requests = sorted(set(wanted))
    pilot_key = digest("pilot", data_key, requests)
    census, pilots = run(
        "draw pilot", pilot_key, at_rest, draw_pilots, engine, location, layout, roles, requests
    )
    _refuse_too_many_moments(first, 0 if census.groups is None else len(census.groups))

    plans = []
    for spec, request in zip(specs, wanted):
        pilot, learners = pilots[requests.index(request)], choose_learners(spec.learner)
        training = sizes.plan_training(spec, census.usable, len(pilot))
        allowance = spec.variance == "total" or training.most_rows > training.rows
        learning = fitting.Learning(
            training, learners, spec.folds, spec.repeats, request[0], allowance
        )
        names = {role: _learner_key(learner) for role, learner in learners.items()}
        fit_key = digest(
            "fit", data_key, request, asdict(training), names, spec.folds, spec.repeats, allowance
        )
        fits = run("fit nuisances", fit_key, fitting.fit, engine, roles, census, pilot, learning)
        slice_ = {"method", "criterion", "sampling", "r", "target_se"}
        step_key = digest("probabilities", fit_key, spec.model_dump(include=slice_))
        step = run("compute probabilities", step_key, design_step_two, spec, census, fits)
        job_key = digest(fit_key, spec.include_pilot, spec.variance)
        plans.append((spec, fits, step_key, step, job_key))
    del pilots, pilot, done[pilot_key]

    draws = {job: dict[str, Any]() for *_, job in plans}
    for _, _, step_key, step, job in plans:
        if step.draw:
            draws[job][step_key] = step.rule, step.draw
    scorers = {
        job: Scorer(
            fits,
            list(draws[job].values()),
            include_pilot=spec.include_pilot,
            allowance=spec.variance == "total",
        )
        for spec, fits, _, _, job in plans
    }
    pass_key = digest("sample", [(job, list(own)) for job, own in draws.items()])
    jobs = list(scorers.values())
    swept = run("sample", pass_key, at_rest, score_and_sample, engine, location, layout, jobs)

    results = []
    for spec, fits, step_key, step, job in plans:
        scored = swept[list(scorers).index(job)]
        evidence, total = scored.evidence, float(scored.evidence.passes[0][0].rows)
        if step.draw:
            which = list(draws[job]).index(step_key)
            evidence, total = replace(evidence, sample=scored.samples[which]), scored.totals[which]
        arguments = spec, layout.rows, census, fits, step, evidence, scored.quality
        evidence, estimates, facts = run(
            "solve", digest("solve", job, step_key), solve_analysis, *arguments
        )
        scores = partial(score_array, location, layout, scorers[job], step.rule)
        results.append(
            Result(
                evidence,
                estimates,
                facts,
                Origin(dataset, layout, spec, fits, seconds, scores, total),
            )
        )
    return results


def _announced(stage: str, work: Callable, *arguments: Any) -> Any:
    if stage != "load":  # so that a fault in the options is the only line printed
        log.info("%s", stage)
    return work(*arguments)


def _learner_key(learner: Learner) -> Any:
    if learner.estimator is None:
        return learner.name, learner.settings
    import cloudpickle

    return hashlib.sha256(cloudpickle.dumps(learner.estimator)).hexdigest()


def _refuse_too_many_moments(spec: Analysis, groups: int) -> None:
    p = len(spec.d)
    products = int(product_index(p, len(spec.z) or p, spec.kind == "plm").max()) + 1
    entries = products**2 * (1 + groups) * spec.repeats
    what = "fourth moments (from so many treatments, instruments, groups and repeats)"
    limits.require_at_most(entries, limits.MOMENT_ENTRIES, what)
