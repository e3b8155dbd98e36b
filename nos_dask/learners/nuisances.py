"""All the nuisances of a model, fitted on one training set, and the residuals that they leave."""

import warnings
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd
from scipy.special import logit
from sklearn.base import is_classifier
from sklearn.exceptions import ConvergenceWarning

from nos_dask.errors import ConvergenceError
from nos_dask.learners.choice import Learner, choose_learners
from nos_dask.learners.predictors import Bank, Features, Predictor, predict
from nos_dask.learners.regression import TAKES_A_MARGIN, fit_mean, fit_task
from nos_dask.learners.training import Task, TrainingSet
from nos_dask.stats.randomness import derive_seed
from nos_dask.stats.solver import logistic_regression


@dataclass(frozen=True)
class Targets:
    """What is to be learned. Targets are stacked as y, then each d, then each z."""

    logistic: bool
    labels: tuple[str, ...]
    treatments: int
    learners: dict[str, Learner]

    def learner(self, position: int) -> Learner:
        return self.learners["y" if position == 0 else "d" if position <= self.treatments else "z"]


@dataclass
class Nuisances:
    """l (or t), then each m, then each h."""

    models: Sequence[Predictor]
    carried: np.ndarray  # a rough theta: the first model is then g, and l or t adds theta'm
    bank: Bank = field(init=False)

    def __post_init__(self) -> None:
        self.bank = Bank(self.models)

    def predict(
        self, features: Features, rows: np.ndarray, frame: pd.DataFrame | None
    ) -> np.ndarray:
        fits = self.bank.predict(features, rows, frame)
        for effect, treatment in zip(self.carried, fits[1:]):
            fits[0] += effect * treatment
        return fits


def fit_nuisances(
    targets: Targets, data: TrainingSet, values: np.ndarray, seed: int, threads: int
) -> Nuisances:
    # The lasso's path is cut short on purpose, and cross-validation judges each point as it stands.
    warnings.filterwarnings("ignore", category=ConvergenceWarning, module=".*_coordinate_descent")

    def fitter(rows: TrainingSet, stacked: np.ndarray) -> Callable[[int], Predictor]:
        return lambda j: fit_mean(
            targets.learner(j), rows, stacked[j], derive_seed(seed, str(j)), targets.labels[j]
        )

    p, y = targets.treatments, values[0]
    base, stacked = (data.subset(y == 0), values[:, y == 0]) if targets.logistic else (data, values)
    needs_v = targets.logistic or targets.learner(0).name == "auto"
    with ThreadPoolExecutor(threads) as pool:
        models = list(pool.map(fitter(base, stacked), range(needs_v, len(values))))
    if not needs_v:
        return Nuisances(models, np.zeros(0))

    d = values[1 : 1 + p]
    v = d - Bank(models[:p]).predict(data.features, None, data.frame)
    if targets.logistic:
        if targets.learner(0).name in TAKES_A_MARGIN:
            g, theta = _g_of_log_odds(targets.learner(0), data, y, d, v, seed)
            return Nuisances([g, *models], theta)
        return Nuisances(
            [_refitted_log_odds(targets, data, base, y, d, seed), *models], np.zeros(0)
        )

    # Learning y directly would learn theta'm a second time, and the gap between the two attempts
    # biases theta toward zero. With a rough theta taken out, only g is left to learn.
    centre, spread = y.mean(), y.std() or 1.0
    standard = ((y - centre) / spread).astype(np.float32).astype(float)
    left = standard - predict(data.linear.lasso(standard, refit=True), data.features)
    root, scale = np.sqrt(data.weight), np.where(v.any(axis=1), np.abs(v).max(axis=1), 1)
    rough = np.linalg.lstsq((v * root).T / scale, left * root, rcond=1e-8)[0] / scale
    outcome = fitter(data, (y - spread * rough @ d)[None])(0)
    return Nuisances([outcome, *models], spread * rough)


def _g_of_log_odds(
    learner: Learner, data: TrainingSet, y: np.ndarray, d: np.ndarray, v: np.ndarray, seed: int
) -> tuple[Predictor, np.ndarray]:
    """g and a rough theta in logit P(y = 1) = theta'd + g(x), fitted in turn.

    Then t = theta'm + g. Learning t directly would leave all of m's noise in the implied g.
    """
    centre, design = d.mean(axis=1), np.vstack([v, np.ones(len(y))])

    def fit_g(theta: np.ndarray) -> tuple[Predictor, np.ndarray]:
        model = fit_task(learner, data, Task(y, theta @ (d - centre[:, None])), seed)
        return replace(model, offset=model.offset - float(theta @ centre)), theta

    try:
        first = logistic_regression(design, y, data.weight)[: len(v)]
    except ConvergenceError:  # a few rows may be separated where the table is not
        first = np.zeros(len(v))
    model, theta = fit_g(first)
    t = predict(model, data.features) + theta @ (d - v)
    try:  # leaving t out shrank the first theta toward zero
        return fit_g(
            logistic_regression(np.vstack([design, t - t.mean()]), y, data.weight)[: len(v)]
        )
    except ConvergenceError:  # t may separate its own training rows; real separation shows later
        return model, theta


def _refitted_log_odds(
    targets: Targets,
    data: TrainingSet,
    non_events: TrainingSet,
    y: np.ndarray,
    d: np.ndarray,
    seed: int,
) -> Predictor:
    """t(x) for learners that take no margin: full-model refitting (Liu, Zhang and Zhou 2021).

    The out-of-fold log odds of y given (d, x) are regressed on x among the rows with y = 0.
    """
    learner, label = targets.learner(0), targets.labels[0]
    centred = (d - d.mean(axis=1, keepdims=True)).astype(np.float32)
    levels = np.append(data.levels, np.zeros(len(d), np.intp))
    features = np.vstack([data.features, centred])
    wide = TrainingSet(features, levels, data.weight, data.rows, data.frame)
    first_half, chance = np.arange(len(y)) < len(y) // 2, np.empty(len(y))
    for train in (first_half, ~first_half):
        model = fit_mean(learner, wide.subset(train), y[train], seed, label)
        held = wide.subset(~train)
        chance[~train] = predict(model, held.features, held.frame)
    edge = 0.02 * y.var()
    log_odds = logit(np.clip(chance, edge, 1 - edge))[y == 0]
    if learner.estimator is not None and is_classifier(learner.estimator):
        learner = choose_learners("auto")["y"]
    return fit_mean(learner, non_events, log_odds, seed, label)
