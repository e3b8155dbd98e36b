"""Regressions on the listed rows. Each row is predicted by a fit that never saw its fold."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from nos_dask.learners.base import Learner
from nos_dask.learners.choice import choose_learner
from nos_dask.learners.predictors import Additive, Predictor, predict
from nos_dask.learners.teacher import Teacher
from nos_dask.learners.training import TrainingSet
from nos_dask.stats.partition import fold_of
from nos_dask.stats.randomness import derive_seed, uniform

_FEWEST_GAPS_TO_MODEL = 10
_LOWEST_RESPONSE = 0.1  # as a share of the mean, so that no label's weight runs away


@dataclass(frozen=True)
class Examples:
    """Rows in memory, as the regressions see them."""

    rows: np.ndarray
    units: np.ndarray  # folds keep these whole
    controls: np.ndarray
    levels: np.ndarray  # of each control; 0 for a number
    varying: np.ndarray  # the proxy or zeros, then the treatments and instruments
    expected: np.ndarray  # what the controls predict of those, where the model shows it
    group: np.ndarray
    frame: Any = None  # the controls as they came, for the user's own estimator

    def __len__(self) -> int:
        return len(self.rows)

    def take(self, positions: np.ndarray) -> Self:
        names = ("rows", "units", "controls", "varying", "expected", "group")
        taken = {name: getattr(self, name).take(positions, axis=-1) for name in names}
        frame = None if self.frame is None else self.frame.take(positions)
        return replace(self, **taken, frame=frame)

    def widened(self, *more: np.ndarray) -> Self:
        """With all else that is known of a row among the controls, and `more`."""
        added = np.clip(np.vstack([self.varying, self.expected, *more]), -1e18, 1e18)
        return replace(
            self,
            controls=np.vstack([self.controls, added.astype(np.float32)]),
            levels=np.append(self.levels, np.zeros(len(added), np.intp)),
            frame=None,
        )

    def regress(self, values: np.ndarray, learner: Learner, seed: int) -> Predictor:
        """The rows must be in the order that `Folds.splits` gives."""
        if not len(self.controls):
            return Additive(float(values.mean()))
        rows = TrainingSet(self.controls, self.levels, np.ones(len(self)), self.rows, self.frame)
        return Teacher(rows, [learner], ["the outcome"], seed, 1).regression(values)

    def predict(self, predictor: Predictor) -> np.ndarray:
        controls = self.controls if len(self.controls) else np.zeros((1, len(self)))
        return predict(predictor, controls, self.frame)


@dataclass(frozen=True)
class Folds:
    seed: int
    count: int
    by_unit: bool

    @classmethod
    def of(cls, examples: Examples, count: int, seed: int, purpose: str) -> Self:
        """Rows take the place of units where those would leave some fit too few rows."""
        folds = cls(derive_seed(seed, purpose), count, by_unit=True)
        largest = np.bincount(folds.assign(examples.rows, examples.units)).max()
        return replace(folds, by_unit=bool(largest <= 0.7 * len(examples)))

    def assign(self, rows: np.ndarray, units: np.ndarray) -> np.ndarray:
        return fold_of(self.seed, 0, units if self.by_unit else rows, self.count)

    def splits(self, examples: Examples) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Positions to train on, in random order with each unit together, and to predict."""
        fold = self.assign(examples.rows, examples.units)
        units = examples.units if self.by_unit else examples.rows
        order = np.lexsort((examples.rows, uniform(self.seed, "hold-out", units)))
        for k in range(self.count):
            yield order[fold[order] != k], np.flatnonzero(fold == k)


def cross_fit(
    examples: Examples, values: np.ndarray, learner: str, seed: int, purpose: str
) -> tuple[list[Predictor], np.ndarray]:
    """Two fits, and their predictions out of fold."""
    folds, fitted, fits = Folds.of(examples, 2, seed, purpose), np.empty(len(values)), []
    for train, held in folds.splits(examples):
        fits.append(
            examples.take(train).regress(values[train], choose_learner(learner), folds.seed)
        )
        fitted[held] = examples.take(held).predict(fits[-1])
    return fits, fitted


def response_rates(examples: Examples, labelled: np.ndarray, seed: int) -> np.ndarray:
    """Each row's chance of getting a label, given that someone tried."""
    rate = labelled.mean()
    if np.count_nonzero(~labelled) < _FEWEST_GAPS_TO_MODEL:
        return np.full(len(labelled), rate)
    # Labels are divided by this fit, so it must be steadier than trees are.
    fitted = cross_fit(examples.widened(), labelled * 1.0, "lasso", seed, "response")[1]
    return np.clip(fitted, _LOWEST_RESPONSE * rate, 1)
