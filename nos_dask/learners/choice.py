"""The `learner` option: names, settings, and which learner serves which role."""

from dataclasses import dataclass
from typing import Any

from nos_dask.errors import OptionError, suggest

ROLES = ("y", "d", "z")
MOST_BINS = 255  # with one more for the smallest value, a bin's number fits a byte
SETTINGS: dict[str, dict[str, Any]] = {
    "auto": {"learning_rate": 0.2, "max_rounds": 5_000},
    "lasso": {},
    "gbm": {
        "max_depth": 3,
        "learning_rate": 0.1,
        "max_rounds": 5_000,
        "min_leaf": 10,
        "bins": MOST_BINS,
    },
    "rf": {"trees": 100, "max_depth": 10, "min_leaf": 10, "feature_share": 1 / 3},
}
_LARGEST = {
    "bins": MOST_BINS,
    "learning_rate": 1,
    "feature_share": 1,
    "max_depth": 24,
    "max_rounds": 100_000,
    "trees": 5_000,
    "min_leaf": 1_000_000,
}


@dataclass(frozen=True)
class Learner:
    """A built-in learner with its settings, or a scikit-learn estimator."""

    name: str
    settings: dict[str, Any]
    estimator: Any = None


def choose_learners(option: Any) -> dict[str, Learner]:
    """A learner for each role."""
    if isinstance(option, dict) and "name" not in option:
        for key in option.keys() - ROLES:
            raise OptionError(f"learner: {key!r} is not y, d or z; settings go beside a 'name'")
        return {role: _one(option.get(role, "auto")) for role in ROLES}
    return dict.fromkeys(ROLES, _one(option))


def _one(option: Any) -> Learner:
    if all(hasattr(option, m) for m in ("fit", "get_params")) and not isinstance(option, type):
        return Learner("estimator", {}, option)
    given = dict(option) if isinstance(option, dict) else {"name": option}
    name = given.pop("name", None)
    if not isinstance(name, str) or name not in SETTINGS:
        raise OptionError(
            f"learner must be auto, lasso, gbm, rf or a scikit-learn estimator, not {name!r}"
            + suggest(str(name), SETTINGS)
        )
    defaults = SETTINGS[name]
    for key, value in given.items():
        if key not in defaults:
            raise OptionError(
                f"learner {name!r} has no setting {key!r}{suggest(str(key), defaults)}"
            )
        whole = isinstance(defaults[key], int)
        if type(value) not in ((int,) if whole else (int, float)) or not 0 < value <= _LARGEST[key]:
            kind = "whole number" if whole else "number"
            raise OptionError(f"learner setting {key!r} takes a {kind} in (0, {_LARGEST[key]:,}]")
    return Learner(name, defaults | given)
