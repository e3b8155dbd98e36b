"""The ways in which a model may have its nuisances fitted on one training set."""

import warnings
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy.special import logit
from sklearn.exceptions import ConvergenceWarning

from nos_dask.learners.base import Learner
from nos_dask.learners.choice import choose_learner
from nos_dask.learners.predictors import Additive, Bank, Predictor, predict
from nos_dask.learners.training import Task, TrainingSet
from nos_dask.stats.randomness import derive_seed

_SUREST = 1e-12


@dataclass(frozen=True)
class _LogOdds:
    """Of the chances that another model predicts."""

    model: Predictor
    used: np.ndarray  # every feature

    @property
    def chosen(self) -> str:
        return self.model.chosen

    def predict(self, features: np.ndarray, frame: Any) -> np.ndarray:
        return logit(np.clip(predict(self.model, features, frame), _SUREST, 1 - _SUREST))

    def describe(self) -> dict[str, Any]:
        return self.model.describe()


@dataclass(frozen=True)
class Teacher:
    data: TrainingSet
    learners: Sequence[Learner]  # for each target: y, then each d, then each z
    labels: Sequence[str]
    seed: int
    threads: int

    def __post_init__(self) -> None:
        # The lasso's path is cut short on purpose, and cross-validation judges each point as it is.
        warnings.filterwarnings(
            "ignore", category=ConvergenceWarning, module=".*_coordinate_descent"
        )

    @property
    def outcome_learner(self) -> Learner:
        return self.learners[0]

    @property
    def weight(self) -> np.ndarray:
        return self.data.weight

    def among(self, keep: np.ndarray) -> Self:
        return replace(self, data=self.data.subset(keep))

    def means(self, targets: dict[int, np.ndarray]) -> list[Predictor]:
        """E[values | x] for each entry, by the learner of the target at that position."""

        def fit(j: int) -> Predictor:
            seed = derive_seed(self.seed, str(j))
            return self.learners[j].fit_mean(self.data, targets[j], seed, self.labels[j])

        if len(targets) == 1:  # this thread may have binned the features already
            return [fit(*targets)]
        with ThreadPoolExecutor(self.threads) as pool:
            return list(pool.map(fit, targets))

    def predict(self, predictors: Sequence[Predictor]) -> np.ndarray:
        """On the training rows."""
        return Bank(predictors).predict(self.data.features, None, self.data.frame)

    def linear_residuals(self, values: np.ndarray) -> np.ndarray:
        """What a sparse linear fit leaves: quick, and good enough for a rough effect."""
        return values - predict(self.data.linear.lasso(values, refit=True), self.data.features)

    def log_odds(self, y: np.ndarray, offset: np.ndarray) -> Additive:
        """g in logit P(y = 1) = offset + g(x), for a learner that takes an offset."""
        return self.outcome_learner.fit_task(self.data, Task(y, offset), self.seed)

    def log_odds_of(self, j: int, values: np.ndarray) -> Predictor:
        """logit P(values = 1 | x), by the learner of the target at position `j`."""
        learner, seed = self.learners[j], derive_seed(self.seed, str(j))
        if not learner.takes_offset:
            model = learner.fit_mean(self.data, values, seed, self.labels[j])
            return _LogOdds(model, np.arange(len(self.data.features)))
        start = float(logit(np.average(values, weights=self.weight)))
        found = learner.fit_task(self.data, Task(values, np.full(len(values), start)), seed)
        return replace(found, offset=found.offset + start)

    def held_out_chances(self, y: np.ndarray, d: np.ndarray) -> np.ndarray:
        """P(y = 1 | d, x), each half of the rows from a fit on the other."""
        data, centred = self.data, (d - d.mean(axis=1, keepdims=True)).astype(np.float32)
        levels = np.append(data.levels, np.zeros(len(d), np.intp))
        features = np.vstack([data.features, centred])
        wide = TrainingSet(features, levels, data.weight, data.rows, data.frame)
        first_half, chances = np.arange(len(y)) < len(y) // 2, np.empty(len(y))
        for train in (first_half, ~first_half):
            known, held = wide.subset(train), wide.subset(~train)
            fitted = self.outcome_learner.fit_mean(known, y[train], self.seed, self.labels[0])
            chances[~train] = predict(fitted, held.features, held.frame)
        return chances

    def regression(self, values: np.ndarray) -> Predictor:
        """E[values | x] by the outcome's learner, or by the default if that only classifies."""
        learner = self.outcome_learner
        learner = choose_learner("auto") if learner.is_classifier else learner
        return learner.fit_mean(self.data, values, self.seed, self.labels[0])
