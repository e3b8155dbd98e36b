"""Any scikit-learn regressor or classifier as a learner."""

import hashlib
from dataclasses import dataclass, replace
from typing import Any, Self

import cloudpickle
import numpy as np
import pandas as pd
from sklearn.base import clone, is_classifier
from sklearn.pipeline import Pipeline
from sklearn.utils import get_tags

from nos_dask import limits
from nos_dask.errors import OptionError
from nos_dask.learners import inspection
from nos_dask.learners.base import Learner
from nos_dask.learners.training import TrainingSet

_VALUES_AT_ONCE = 4_000_000


@dataclass(frozen=True)
class AsMatrix:
    """Numbers alone: indicators for categories and, for an estimator without NaN, filled gaps."""

    levels: np.ndarray
    fill: np.ndarray | None
    gappy: np.ndarray

    @classmethod
    def of(cls, estimator: Any, data: TrainingSet) -> Self:
        name = type(estimator).__name__
        limits.require_at_most(int(data.levels.sum()), limits.INDICATORS, f"levels for {name}")
        numeric = data.features[data.levels == 0]
        present = ~np.isnan(numeric)
        fill = np.nansum(numeric, axis=1, dtype=float) / np.maximum(present.sum(axis=1), 1)
        takes_nan = not isinstance(estimator, Pipeline) and get_tags(estimator).input_tags.allow_nan
        return cls(data.levels, None if takes_nan else fill, ~present.all(axis=1))

    def __call__(self, features: np.ndarray, frame: Any, rows: np.ndarray | slice) -> Any:
        features = features[:, rows]
        numeric = features[self.levels == 0]
        parts = [numeric]
        if self.fill is not None:
            missing = np.isnan(numeric)
            parts = [np.where(missing, self.fill[:, None], numeric), missing[self.gappy]]
        for column in np.flatnonzero(self.levels):
            parts.append(features[column] == np.arange(self.levels[column] - 1)[:, None])
        return np.vstack(parts, dtype=float).T


@dataclass(frozen=True)
class AsFrame:
    """The user's own columns. `fill` serves an estimator that has met no gap, and takes none."""

    width: int
    fill: dict[str, float]

    @classmethod
    def of(cls, estimator: Any, data: TrainingSet) -> Self:
        return cls(len(data.levels), {})

    def __call__(self, features: np.ndarray, frame: Any, rows: np.ndarray | slice) -> Any:
        own = frame.iloc[rows, : self.width].reset_index(drop=True)
        return own.fillna(self.fill) if self.fill else own


@dataclass(frozen=True)
class External:
    estimator: Any
    levels: np.ndarray
    inputs: AsMatrix | AsFrame

    @property
    def chosen(self) -> str:
        return type(self.estimator).__name__

    @property
    def used(self) -> np.ndarray:
        return np.arange(len(self.levels))

    def predict(self, features: np.ndarray, frame: Any) -> np.ndarray:
        step = max(1, _VALUES_AT_ONCE // (len(self.levels) + int(self.levels.sum())))
        spans = (slice(i, i + step) for i in range(0, features.shape[1], step))
        try:
            return np.concatenate([self._mean(self.inputs(features, frame, s)) for s in spans])
        except ValueError as failure:
            raise OptionError(f"the learner {self.chosen} cannot predict: {failure}") from failure

    def _mean(self, inputs: Any) -> np.ndarray:
        if is_classifier(self.estimator):
            return self.estimator.predict_proba(inputs)[:, 1]
        return np.ravel(self.estimator.predict(inputs))

    def ready_for_gaps(self, trained_on: pd.DataFrame) -> Self:
        """A column that is whole among the training rows may have gaps further on."""
        whole = trained_on.select_dtypes("number").dropna(axis=1)
        try:
            if np.isfinite(self._mean(trained_on.head(1).assign(**dict.fromkeys(whole, np.nan)))):
                return self
        except ValueError:
            pass
        return replace(self, inputs=AsFrame(len(self.levels), whole.mean().to_dict()))

    def describe(self) -> dict[str, Any]:
        return describe_estimator(self.estimator)


def describe_estimator(estimator: Any) -> dict[str, Any]:
    kind = type(estimator)
    parameters = {name: repr(value) for name, value in estimator.get_params().items()}
    return {"estimator": f"{kind.__module__}.{kind.__qualname__}", "parameters": parameters}


class UsersEstimator(Learner):
    takes_offset = False
    is_the_users_own = True

    def __init__(self, estimator: Any) -> None:
        super().__init__(type(estimator).__name__, {})
        self.estimator = estimator

    @property
    def key(self) -> str:
        return hashlib.sha256(cloudpickle.dumps(self.estimator)).hexdigest()

    @property
    def is_classifier(self) -> bool:
        return is_classifier(self.estimator)

    def fit_varying(self, data: TrainingSet, target: np.ndarray, seed: int, label: str) -> External:
        return _fit(self.estimator, data, target, seed, label)


def _fit(template: Any, data: TrainingSet, target: np.ndarray, seed: int, label: str) -> External:
    """Fit on the first form of the controls that the estimator accepts."""
    name = type(template).__name__
    if is_classifier(template) and not np.array_equal(np.unique(target), [0, 1]):
        raise OptionError(
            f"{name} is a classifier, but {label} does not take just the values 0 and 1: "
            "give that role a regressor, as in learner={'y': ..., 'd': ...}"
        )
    order = np.argsort(data.rows)  # the table's own order, as other DML software passes it
    extra = {inspection.weight_keyword(template): data.weight[order]} if data.weighted else {}
    failures = []
    for form in _forms(template, data):
        estimator = clone(template)
        inspection.set_seeds(estimator, seed % 2**31)
        try:
            model = External(estimator, data.levels, form.of(template, data))
            inputs = model.inputs(data.features, data.frame, order)
            estimator.fit(inputs, target[order], **extra)
        except MemoryError:
            raise
        except Exception as failure:  # the user's own code may raise anything
            failures.append(failure)
            continue
        return model.ready_for_gaps(inputs) if form is AsFrame else model
    if isinstance(failures[0], OptionError):
        raise failures[0]
    raise OptionError(f"the learner {name} cannot fit {label}: {failures[0]}") from failures[0]


def _forms(estimator: Any, data: TrainingSet) -> list[type[AsMatrix] | type[AsFrame]]:
    # Given a frame, an estimator that wants numbers would take a category's codes for amounts.
    if data.frame is None or (data.levels.any() and not inspection.reads_categories(estimator)):
        return [AsMatrix]
    return [AsFrame, AsMatrix] if inspection.parts(estimator) else [AsMatrix, AsFrame]
