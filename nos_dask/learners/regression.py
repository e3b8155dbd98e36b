"""One nuisance, fitted by any learner."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.special import expit

from nos_dask.learners.auto import fit_auto
from nos_dask.learners.choice import Learner
from nos_dask.learners.external import fit_external
from nos_dask.learners.linear import LinearDesign
from nos_dask.learners.predictors import Additive, Predictor, predict
from nos_dask.learners.training import Task, TrainingSet
from nos_dask.learners.trees import boost, forest
from nos_dask.stats.solver import logistic_regression

TAKES_A_MARGIN = ("auto", "lasso", "gbm")


_remembered: dict[Any, Predictor] | None = None


@contextmanager
def sharing_fits() -> Iterator[None]:
    """Fit each regression once, however often it recurs: simulated designs differ in y alone."""
    global _remembered
    _remembered = {}
    try:
        yield
    finally:
        _remembered = None


def fit_mean(
    learner: Learner, data: TrainingSet, target: np.ndarray, seed: int, label: str
) -> Predictor:
    """E[target | x]."""
    if (known := _remembered) is None:
        return _fit_mean(learner, data, target, seed, label)
    key = repr(learner), seed, *(hash(a.tobytes()) for a in (data.features, data.weight, target))
    if key not in known:
        known[key] = _fit_mean(learner, data, target, seed, label)
    return known[key]


def _fit_mean(
    learner: Learner, data: TrainingSet, target: np.ndarray, seed: int, label: str
) -> Predictor:
    mean, spread = float(target.mean()), float(target.std())
    if target.min() == target.max():
        return Additive(offset=mean)
    if learner.estimator is not None:
        return fit_external(learner.estimator, data, target, seed, label)
    # Standardised and rounded, the target is the same in whatever units it came.
    task = Task(((target - mean) / spread).astype(np.float32).astype(float))
    model = fit_task(learner, data, task, seed)
    return replace(model, offset=mean + spread * model.offset, scale=spread)


def fit_task(learner: Learner, data: TrainingSet, task: Task, seed: int) -> Additive:
    if learner.name == "lasso":
        return _linear(data, task, slopes=True, refit=False)
    # Trees are poor at categories with many levels, so they too start from the levels' effects.
    plain = _linear(data, task, slopes=False, refit=False)
    if learner.name == "auto":
        linear = _linear(data, task, slopes=True, refit=True)
        return fit_auto(data, task, linear, plain, seed, **learner.settings)
    start = predict(plain, data.features)
    if learner.name == "rf":
        trees = forest(data, task, start, seed, **learner.settings)
        return replace(plain, ensembles=(trees,), chosen="forest")
    settings = dict(learner.settings)
    binned = data.binned(data.train, settings.pop("bins"))
    found = boost(data, binned, task, start, seed, patience=12, **settings)
    ensembles = () if found.trees is None else (found.trees,)
    return replace(plain, ensembles=ensembles, chosen="boosted", hit_cap=found.hit_cap)


def _linear(data: TrainingSet, task: Task, *, slopes: bool, refit: bool) -> Additive:
    def least_squares(design: LinearDesign, target: np.ndarray) -> Additive:
        return design.lasso(target, refit=refit) if slopes else design.level_effects(target)[0]

    constant_will_do = not slopes and not data.levels.any()
    if task.margin is None:
        if constant_will_do:
            return Additive(offset=float(np.average(task.target, weights=data.weight)))
        return least_squares(data.linear, task.target)

    ones = np.ones((1, len(task.target)))
    model = Additive(float(logistic_regression(ones, task.target, data.weight, task.margin)[0]))
    return model if constant_will_do else _reweighted(data, task, model, least_squares)


def _reweighted(
    data: TrainingSet,
    task: Task,
    model: Additive,
    least_squares: Callable[[LinearDesign, np.ndarray], Additive],
) -> Additive:
    """Iteratively reweighted least squares, stopped by the held-out loss.

    Each step's working response holds the last step's fit, so cross-validation within a step
    cannot see overfitting build up.
    """
    assert task.margin is not None
    margin, held = task.margin, data.held_out

    def step(fit: np.ndarray, rows: slice) -> Additive:
        chance = expit(margin + fit)
        variance = np.maximum(chance * (1 - chance), 0.01 * task.target.var())
        design = LinearDesign(data.features[:, rows], data.levels, (data.weight * variance)[rows])
        return least_squares(design, (fit + (task.target - chance) / variance)[rows])

    fit = best_start = np.full(len(margin), model.offset)
    best = np.inf
    for _ in range(12):
        proposed = predict(step(fit, data.train), data.features)
        # With a rare outcome a whole step can overshoot; the next weights come from a short one.
        reach = np.quantile(np.abs(proposed - fit), 0.99)
        loss = task.loss(proposed[held], data.weight, held)
        settled = loss > best * 0.998 and reach < 3
        if loss < best:
            best_start, best = fit, loss
        if settled:
            break
        fit = fit + (proposed - fit) / max(1.0, reach / 3)
    return step(best_start, slice(None))
