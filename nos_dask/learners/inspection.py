"""Looking inside a user's scikit-learn estimator: its parts, its weights and its seeds."""

import inspect
from typing import Any

import sklearn
from sklearn.pipeline import Pipeline
from sklearn.utils import get_tags

from nos_dask.errors import OptionError

# Estimators of scikit-learn that can tell a data frame's categories from its numbers.
_READ_FRAMES = ("ColumnTransformer", "FeatureUnion", "FunctionTransformer", "HistGradientBoosting")


def parts(estimator: Any) -> list[Any]:
    """A pipeline's steps, or the estimators that a search or an ensemble wraps."""
    if isinstance(estimator, Pipeline):
        found = [step for _, step in estimator.steps]
    else:
        own = estimator.get_params(deep=False)
        found = [own.get("estimator"), own.get("regressor")]
        found += [pair[-1] for pair in own.get("estimators") or () if isinstance(pair, tuple)]
    return [part for part in found if hasattr(part, "get_params")]


def reads_categories(estimator: Any) -> bool:
    """Whether the first step that looks at the values may know a category when it sees one."""
    if inner := parts(estimator):
        if isinstance(estimator, Pipeline):
            inner = [step for step in inner if type(step).__name__ != "SimpleImputer"][:1]
        return all(map(reads_categories, inner))
    kind = type(estimator)
    if not kind.__module__.startswith("sklearn.") or kind.__name__.startswith(_READ_FRAMES):
        return True
    return bool(get_tags(estimator).input_tags.categorical)


def weight_keyword(estimator: Any) -> str:
    """The argument of `fit` that takes row weights to the estimator that learns."""
    if sklearn.get_config()["enable_metadata_routing"] and parts(estimator):
        return "sample_weight"
    if isinstance(estimator, Pipeline):
        name, last = estimator.steps[-1]
        return f"{name}__{weight_keyword(last)}"
    arguments = inspect.signature(estimator.fit).parameters
    if "sample_weight" in arguments:
        return "sample_weight"
    passed_on = any(own.kind is own.VAR_KEYWORD for own in arguments.values())
    if passed_on and len(keywords := set(map(weight_keyword, parts(estimator)))) == 1:
        return keywords.pop()
    name = type(estimator).__name__
    raise OptionError(f"{name} takes no sample_weight, so it cannot honour weights")


def set_seeds(value: Any, seed: int) -> None:
    """Fill in every unset `random_state`: of estimators, of splitters and in a search's grid."""
    if isinstance(value, dict | list | tuple):
        for inner in value.values() if isinstance(value, dict) else value:
            set_seeds(inner, seed)
    elif isinstance(value, type):
        return
    elif hasattr(value, "get_params"):
        own = value.get_params(deep=False)
        if own.get("random_state", seed) is None:
            value.set_params(random_state=seed)
        set_seeds(own, seed)
    elif hasattr(value, "get_n_splits") and getattr(value, "random_state", seed) is None:
        value.random_state = seed
