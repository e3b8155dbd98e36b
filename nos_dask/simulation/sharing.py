"""Simulated designs often differ in y alone, so their other regressions are fitted once."""

from typing import Any

import numpy as np

from nos_dask.learners.base import Learner
from nos_dask.learners.choice import choose_learners
from nos_dask.learners.predictors import Additive, Predictor
from nos_dask.learners.training import Task, TrainingSet


class Remembering(Learner):
    def __init__(self, learner: Learner, known: dict[Any, Predictor]) -> None:
        self.name, self.settings = learner.name, learner.settings
        self.takes_offset, self.learns_g = learner.takes_offset, learner.learns_g
        self._learner, self._known = learner, known

    def fit_varying(
        self, data: TrainingSet, target: np.ndarray, seed: int, label: str
    ) -> Predictor:
        arrays = data.features, data.weight, target
        key = repr(self.key), seed, *(hash(array.tobytes()) for array in arrays)
        if key not in self._known:
            self._known[key] = self._learner.fit_varying(data, target, seed, label)
        return self._known[key]

    def fit_task(self, data: TrainingSet, task: Task, seed: int) -> Additive:
        return self._learner.fit_task(data, task, seed)


def sharing_fits(option: Any, known: dict[Any, Predictor]) -> dict[str, Learner]:
    """The `learner` option, with its fits kept in `known`."""
    return {role: Remembering(own, known) for role, own in choose_learners(option).items()}
