"""A model's nuisances, fitted once for each fold of a split."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
import pandas as pd

from nos_dask.learners.predictors import Bank, Features, Predictor


class Given(NamedTuple):
    """What a nuisance may know of the rows that it predicts."""

    rows: int
    features: Features
    frame: pd.DataFrame | None
    level_keys: Sequence[np.ndarray]  # of each absorbed category
    rows_by_fold: Callable[[int, int], list[np.ndarray]]  # given a repeat and a number of folds


class Fit(Protocol):
    """Every nuisance of a model, ready to predict any row."""

    @property
    def used(self) -> np.ndarray: ...
    @property
    def chosen(self) -> list[str]: ...
    def predict(self, given: Given) -> np.ndarray: ...
    def describe(self, names: Sequence[str]) -> list[dict[str, Any]]: ...


class FoldFit:
    """Every nuisance from one training set. The first adds `carried` times those that follow."""

    def __init__(self, predictors: Sequence[Predictor], carried: np.ndarray) -> None:
        self.predictors, self.carried, self._bank = predictors, carried, Bank(predictors)
        self.centring: np.ndarray | None = None  # added to each, in a fold of clusters

    def predict(
        self, features: Features, rows: np.ndarray, frame: pd.DataFrame | None
    ) -> np.ndarray:
        fitted = self._bank.predict(features, rows, frame)
        for effect, treatment in zip(self.carried, fitted[1:]):
            fitted[0] += effect * treatment
        if self.centring is not None:
            fitted += self.centring[:, None]
        return fitted

    def describe(self, names: Sequence[str]) -> dict[str, Any]:
        return {
            "carried": self.carried.tolist(),
            "centring": None if self.centring is None else self.centring.tolist(),
            "models": [{"column": n} | own.describe() for n, own in zip(names, self.predictors)],
        }


class CrossFit:
    def __init__(self, folds: list[FoldFit], repeat: int) -> None:
        self.folds, self.repeat = folds, repeat

    @property
    def used(self) -> np.ndarray:
        return np.unique(np.concatenate([own.used for fit in self.folds for own in fit.predictors]))

    @property
    def chosen(self) -> list[str]:
        return [own.chosen for own in self.folds[0].predictors]

    def predict(self, given: Given) -> np.ndarray:
        rows_by_fold = given.rows_by_fold(self.repeat, len(self.folds))
        if len(self.folds) == 1:
            return self.folds[0].predict(given.features, rows_by_fold[0], given.frame)
        fitted = np.empty((len(self.folds[0].predictors), given.rows))
        for fit, rows in zip(self.folds, rows_by_fold):
            fitted[:, rows] = fit.predict(given.features, rows, given.frame)
        return fitted

    def describe(self, names: Sequence[str]) -> list[dict[str, Any]]:
        return [fold.describe(names) for fold in self.folds]
