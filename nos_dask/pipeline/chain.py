"""The chain of stages, written once. A runner decides whether a stage is a call or a task.

Each stage's key covers its upstream keys and its own slice of the options, and nothing else. So
a new r or criterion reuses the pilot and the fits. Analyses that share a table share both reads.
"""

import hashlib
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol

from nos_dask import limits
from nos_dask.data.dataset import Dataset
from nos_dask.data.storage import digest
from nos_dask.learners.choice import Learner, choose_learners
from nos_dask.pipeline import sizes
from nos_dask.pipeline.design import StepTwo, design_step_two
from nos_dask.pipeline.engine import Engine, log
from nos_dask.pipeline.fitting import Fits, fit
from nos_dask.pipeline.pilot import draw_pilots
from nos_dask.pipeline.provenance import Origin
from nos_dask.pipeline.scoring import Scorer, score_and_sample, score_array
from nos_dask.pipeline.solving import solve_analysis
from nos_dask.results.result import Result
from nos_dask.spec import Analysis
from nos_dask.stats.importance import contrast_matrix
from nos_dask.stats.moments import product_index

_ROLE_OPTIONS = {"y", "d", "x", "z", "categorical", "where", "cluster", "weights", "by"}
_DRAW_OPTIONS = {"method", "criterion", "sampling", "r", "target_se"}


class Runner(Protocol):
    def __call__(self, stage: str, key: str, work: Callable[[], Any]) -> Any: ...


def call(stage: str, key: str, work: Callable[[], Any]) -> Any:
    """The runner of `nos.fit`."""
    return work()


def check_options(spec: Analysis) -> None:
    """Faults that show without looking at the data."""
    choose_learners(spec.learner)
    contrast_matrix(spec.criterion, spec.d)


class _Stages:
    """Runs each stage once for each key, and times it."""

    def __init__(self, runner: Runner, dataset: Dataset) -> None:
        self.runner, self.dataset = runner, dataset
        self.seconds, self.done = dict[str, float](), dict[str, Any]()
        self.computed = set[str]()

    def run(self, stage: str, key: str, work: Callable, *arguments: Any) -> Any:
        def announced() -> Any:
            if stage != "load":  # so that a fault in the options is the only line printed
                log.info("%s", stage)
            self.computed.add(stage)
            return work(*arguments)

        if key not in self.done:
            start = time.perf_counter()
            self.done[key] = self.runner(stage, key, announced)
            self.seconds[stage] = self.seconds.get(stage, 0.0) + time.perf_counter() - start
        return self.done[key]

    def read(self, stage: str, key: str, work: Callable, *arguments: Any) -> Any:
        """The check is inside the stage, so nothing read from changing data is ever cached."""

        def at_rest() -> Any:
            try:
                return work(*arguments)
            finally:
                self.dataset.refuse_change()

        return self.run(stage, key, at_rest)


@dataclass(frozen=True)
class _Plan:
    """One analysis, ready for the pass. Plans with the same job share their residuals."""

    spec: Analysis
    fits: Fits
    step: StepTwo
    step_key: str
    job: str


def analyse(
    dataset: Dataset, specs: Sequence[Analysis], engine: Engine, runner: Runner = call
) -> list[Result]:
    """Run analyses that give the same roles to the same table."""
    stages, first = _Stages(runner, dataset), specs[0]
    listing = dataset.fingerprint() if dataset.location else None
    data_key = digest(str(dataset), listing, first.model_dump(include=_ROLE_OPTIONS), first.kind)
    opened = stages.read("load", data_key, dataset.open, first)
    layout, roles, location = opened.layout, opened.roles, dataset.location_to_read(opened)
    seeds = [opened.spare_seed if spec.seed is None else spec.seed for spec in specs]
    specs = [spec.model_copy(update={"seed": seed}) for spec, seed in zip(specs, seeds)]

    gathered = [sizes.rows_to_gather(spec, layout.rows, len(layout.schema)) for spec in specs]
    requests = sorted(set(zip(seeds, gathered)))
    key, table = digest("pilot", data_key, requests), (engine, location, layout)
    census, pilots = stages.read("draw pilot", key, draw_pilots, *table, roles, requests)
    _refuse_too_many_moments(first, 0 if census.groups is None else len(census.groups))

    def plan(spec: Analysis, seed: int, size: int) -> _Plan:
        pilot = pilots[requests.index((seed, size))]
        learning = sizes.plan_learning(spec, seed, census.usable, len(pilot))
        learners = {role: _learner_key(learner) for role, learner in learning.learners.items()}
        fit_key = digest("fit", data_key, size, vars(learning) | {"learners": learners})
        fits = stages.run("fit nuisances", fit_key, fit, engine, roles, census, pilot, learning)
        step_key = digest("probabilities", fit_key, spec.model_dump(include=_DRAW_OPTIONS))
        step = stages.run("compute probabilities", step_key, design_step_two, spec, census, fits)
        job = digest(fit_key, spec.include_pilot, spec.variance == "paper")
        return _Plan(spec, fits, step, step_key, job)

    plans = list(map(plan, specs, seeds, gathered))
    stages.done[key] = pilots = None  # the pass has no use for the pilot's raw rows

    scorers = {job: _scorer(own, plans) for job, own in {p.job: p for p in plans}.items()}
    key = digest("sample", [(own.job, own.step_key) for own in plans])
    verify = "draw pilot" not in stages.computed  # else that read has just checked every checksum
    swept = stages.read("sample", key, score_and_sample, *table, list(scorers.values()), verify)

    def result(own: _Plan) -> Result:
        scored = swept[list(scorers).index(own.job)]
        evidence, total = scored.with_draw(own.step_key)
        inputs = own.spec, layout.rows, census, own.fits, own.step, evidence, scored.observed
        key = digest("solve", own.job, own.step_key)
        evidence, estimates, facts = stages.run("solve", key, solve_analysis, *inputs)
        scores = partial(score_array, location, layout, scorers[own.job], own.step.rule)
        origin = Origin(dataset, layout, own.spec, own.fits, stages.seconds, scores, total)
        return Result(evidence, estimates, facts, origin)

    return list(map(result, plans))


def _scorer(plan: _Plan, plans: list[_Plan]) -> Scorer:
    sharing = (other for other in plans if other.job == plan.job)
    draws = {own.step_key: (own.step.rule, own.step.draw) for own in sharing if own.step.draw}
    allowance = plan.spec.variance != "paper"
    return Scorer(plan.fits, draws, include_pilot=plan.spec.include_pilot, allowance=allowance)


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
