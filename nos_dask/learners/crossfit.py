"""A model's nuisances, fitted once for each fold of a split."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from nos_dask.learners.predictors import Bank, Features, Predictor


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

    def predict(
        self, features: Features, rows_by_fold: list[np.ndarray], frame: pd.DataFrame | None
    ) -> np.ndarray:
        if len(self.folds) == 1:
            return self.folds[0].predict(features, rows_by_fold[0], frame)
        fitted = np.empty((len(self.folds[0].predictors), sum(map(len, rows_by_fold))))
        for fit, rows in zip(self.folds, rows_by_fold):
            fitted[:, rows] = fit.predict(features, rows, frame)
        return fitted
