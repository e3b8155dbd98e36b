"""Nuisances by fold: each row is predicted by the fit that did not see it."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from nos_dask.learners.nuisances import Nuisances
from nos_dask.learners.predictors import Features
from nos_dask.stats.randomness import fold_of


@dataclass(frozen=True)
class CrossFit:
    """Fit k never saw fold k, and predicts it. A lone fit serves every row.

    Folds nest: fold k of 2K lies within fold k // 2 of K.
    """

    fits: list[Nuisances]
    seed: int
    repeat: int
    centring: np.ndarray | None = None  # added to each target's predictions, by main fold

    @property
    def used(self) -> np.ndarray:
        return np.unique(np.concatenate([model.used for fit in self.fits for model in fit.models]))

    def predict(
        self, features: Features, units: np.ndarray, frame: pd.DataFrame | None
    ) -> np.ndarray:
        if len(self.fits) == 1:
            return self.fits[0].predict(features, np.arange(len(units)), frame)
        folds = fold_of(self.seed, self.repeat, units, len(self.fits))
        predictions = np.empty((len(self.fits[0].models), len(units)))
        for k, fit in enumerate(self.fits):
            rows = np.flatnonzero(folds == k)
            predictions[:, rows] = fit.predict(features, rows, frame)
        if self.centring is not None:
            predictions += self.centring[:, folds * self.centring.shape[1] // len(self.fits)]
        return predictions
