"""What a learner offers, and the settings that it takes."""

from dataclasses import replace
from typing import Any, ClassVar, NamedTuple

import numpy as np

from nos_dask.errors import OptionError, suggest
from nos_dask.learners.predictors import Additive, Predictor
from nos_dask.learners.training import Task, TrainingSet


class Setting(NamedTuple):
    """A positive number, which is whole if its default is."""

    default: float
    largest: float


class Learner:
    """A built-in learner gives `offers` and `fit_task`."""

    offers: ClassVar[dict[str, Setting]] = {}
    takes_offset = True  # whether `fit_task` also learns log odds, on top of a task's margin
    learns_g = False  # whether it gains if a rough effect is first taken out of the outcome
    is_the_users_own = False

    def __init__(self, name: str, given: dict[str, Any]) -> None:
        for key, value in given.items():
            if key not in self.offers:
                hint = suggest(str(key), self.offers)
                raise OptionError(f"learner {name!r} has no setting {key!r}{hint}")
            whole, largest = isinstance(self.offers[key].default, int), self.offers[key].largest
            if type(value) not in ((int,) if whole else (int, float)) or not 0 < value <= largest:
                kind = "whole number" if whole else "number"
                raise OptionError(f"learner setting {key!r} takes a {kind} in (0, {largest:,}]")
        self.name, self._given = name, given
        self.settings: dict[str, Any] = {
            key: setting.default for key, setting in self.offers.items()
        } | given

    @property
    def key(self) -> Any:
        """Equal for learners that fit alike."""
        return self.name, self.settings

    @property
    def is_default(self) -> bool:
        """The refit needs no help from the default learner."""
        return self.name == "auto" and not self._given

    @property
    def is_classifier(self) -> bool:
        return False

    def fit_mean(self, data: TrainingSet, target: np.ndarray, seed: int, label: str) -> Predictor:
        """E[target | x]."""
        if target.min() == target.max():
            return Additive(offset=float(target.mean()))
        return self.fit_varying(data, target, seed, label)

    def fit_varying(
        self, data: TrainingSet, target: np.ndarray, seed: int, label: str
    ) -> Predictor:
        mean, spread = float(target.mean()), float(target.std())
        # Standardised and rounded, the target is the same in whatever units it came.
        task = Task(((target - mean) / spread).astype(np.float32).astype(float))
        model = self.fit_task(data, task, seed)
        return replace(model, offset=mean + spread * model.offset, scale=spread)

    def fit_task(self, data: TrainingSet, task: Task, seed: int) -> Additive:
        raise NotImplementedError
