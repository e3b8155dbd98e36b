"""The lasso learner. Its linear fit is also where the other built-in learners start."""

from collections.abc import Callable

import numpy as np
from scipy.special import expit

from nos_dask.learners.base import Learner
from nos_dask.learners.linear import LinearDesign
from nos_dask.learners.predictors import Additive, predict
from nos_dask.learners.training import Task, TrainingSet
from nos_dask.stats.logit import logistic_regression


class Lasso(Learner):
    def fit_task(self, data: TrainingSet, task: Task, seed: int) -> Additive:
        return fit_linear(data, task, slopes=True)


def fit_linear(data: TrainingSet, task: Task, *, slopes: bool, refit: bool = False) -> Additive:
    """Effects of levels and, with `slopes`, a lasso on the numeric controls."""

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
