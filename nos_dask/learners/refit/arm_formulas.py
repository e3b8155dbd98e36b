"""The fitted nuisances of average effects, as plain data."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from nos_dask.learners.refit.formula import Formula
from nos_dask.learners.refit.terms import Columns, Program
from nos_dask.stats.averages import Layout


@dataclass(frozen=True)
class Bounded:
    formula: Formula
    bounds: np.ndarray  # of its predictions; a mean has a pair for each arm

    def describe(self) -> dict[str, Any]:
        return self.formula.describe() | {"bounds": self.bounds.tolist()}


def _tempered(by_fold: np.ndarray, plain: float) -> np.ndarray:
    """Log odds whose jackknife variance exceeds 1 are shrunk by it.

    Far out in a skewed control they are wild, and would give one row the weight of thousands.
    """
    variance = (len(by_fold) - 1) * by_fold.var(axis=0)
    return plain + (by_fold - plain) / np.maximum(variance, 1)


@dataclass(frozen=True)
class ArmFormulas:
    """The means read further columns from `first` on: the arms' indicators, then the `scores`."""

    layout: Layout
    folds: int
    log_odds: list[Formula]  # of each arm against the reference, with a prediction for each fold
    plain: list[float]  # the same, without the controls
    scores: list[Bounded]  # those that are not constant, from every row and standardised
    means: list[Bounded]  # functions of the controls and the arm, likewise by fold
    first: int

    @property
    def _by_target(self) -> list[Formula]:
        return [*(mean.formula for mean in self.means), *self.log_odds]

    @property
    def programs(self) -> list[Program]:
        return [own.program for own in self._by_target]

    def is_constant(self, target: int) -> bool:
        own = self._by_target[target]
        return own.program.terms == 1 and not own.effects

    def predict(self, columns: Columns, codes: Sequence[np.ndarray], rows: int) -> np.ndarray:
        arms = np.arange(1, self.layout.arms)
        scores = [s.formula.predict(columns, codes, rows)[0].clip(*s.bounds) for s in self.scores]
        means = np.empty((len(self.means), self.layout.modelled, self.folds, rows))
        for arm in range(self.layout.modelled):
            flags = [np.full(rows, arm == other, np.float32) for other in arms]
            further = {**columns, **dict(enumerate([*flags, *scores], self.first))}
            for out, own in zip(means[:, arm], self.means):
                np.clip(own.formula.predict(further, codes, rows), *own.bounds[arm], out=out)
        log_odds = [
            _tempered(own.predict(columns, codes, rows), plain)
            for own, plain in zip(self.log_odds, self.plain)
        ]
        by_fold = np.stack(self.layout.join(list(means), log_odds), axis=1)
        return by_fold.reshape(self.folds * by_fold.shape[1], rows)

    def describe(self) -> dict[str, Any]:
        return {
            "log_odds": [own.describe() for own in self.log_odds],
            "plain_log_odds": self.plain,
            "scores": [own.describe() for own in self.scores],
            "means": [own.describe() for own in self.means],
            "first_arm_column": self.first,
        }
