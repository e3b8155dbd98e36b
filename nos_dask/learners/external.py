"""Any scikit-learn regressor or classifier as a learner."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import clone, is_classifier
from sklearn.pipeline import Pipeline
from sklearn.utils import get_tags
from sklearn.utils.validation import has_fit_parameter

from nos_dask import limits
from nos_dask.errors import OptionError
from nos_dask.learners.training import TrainingSet

_VALUES_AT_ONCE = 4_000_000


@dataclass(frozen=True)
class External:
    """The estimator sees indicators for categories and, if it takes no NaN, filled gaps."""

    estimator: Any
    levels: np.ndarray
    fill: np.ndarray | None
    gappy: np.ndarray

    @property
    def chosen(self) -> str:
        return type(self.estimator).__name__

    @property
    def used(self) -> np.ndarray:
        return np.arange(len(self.levels))

    def design(self, features: np.ndarray) -> np.ndarray:
        numeric = features[self.levels == 0]
        parts = [numeric]
        if self.fill is not None:
            missing = np.isnan(numeric)
            parts = [np.where(missing, self.fill[:, None], numeric), missing[self.gappy]]
        for column in np.flatnonzero(self.levels):
            parts.append(features[column] == np.arange(self.levels[column] - 1)[:, None])
        return np.vstack(parts, dtype=float).T

    def predict(self, features: np.ndarray) -> np.ndarray:
        step = max(1, _VALUES_AT_ONCE // (len(self.levels) + int(self.levels.sum())))
        designs = (
            self.design(features[:, i : i + step]) for i in range(0, features.shape[1], step)
        )
        if is_classifier(self.estimator):
            return np.concatenate([self.estimator.predict_proba(x)[:, 1] for x in designs])
        return np.concatenate([np.ravel(self.estimator.predict(x)) for x in designs])

    def describe(self) -> dict[str, Any]:
        return describe_estimator(self.estimator)


def describe_estimator(estimator: Any) -> dict[str, Any]:
    kind = type(estimator)
    parameters = {name: repr(value) for name, value in estimator.get_params().items()}
    return {"estimator": f"{kind.__module__}.{kind.__qualname__}", "parameters": parameters}


def fit_external(
    template: Any, data: TrainingSet, target: np.ndarray, seed: int, label: str
) -> External:
    estimator, name = clone(template), type(template).__name__
    unseeded = [
        key
        for key, value in estimator.get_params().items()
        if key.rpartition("__")[2] == "random_state" and value is None
    ]
    estimator.set_params(**dict.fromkeys(unseeded, seed % 2**31))
    if is_classifier(estimator) and not np.array_equal(np.unique(target), [0, 1]):
        raise OptionError(
            f"{name} is a classifier, but {label} does not take just the values 0 and 1: "
            "give that role a regressor, as in learner={'y': ..., 'd': ...}"
        )
    limits.require_at_most(int(data.levels.sum()), limits.INDICATORS, f"levels for {name}")

    numeric = data.features[data.levels == 0]
    present = ~np.isnan(numeric)
    fill = np.nansum(numeric, axis=1, dtype=float) / np.maximum(present.sum(axis=1), 1)
    takes_nan = not isinstance(estimator, Pipeline) and get_tags(estimator).input_tags.allow_nan
    model = External(estimator, data.levels, None if takes_nan else fill, ~present.all(axis=1))

    order = np.argsort(data.rows)  # the table's own order, as other DML software passes it
    extra = {}
    if data.weighted:
        prefix, last = "", estimator
        if isinstance(estimator, Pipeline):
            prefix, last = f"{estimator.steps[-1][0]}__", estimator.steps[-1][1]
        if not has_fit_parameter(last, "sample_weight"):
            raise OptionError(f"{name} takes no sample_weight, so it cannot honour weights")
        extra[f"{prefix}sample_weight"] = data.weight[order]
    estimator.fit(model.design(data.features[:, order]), target[order], **extra)
    return model
