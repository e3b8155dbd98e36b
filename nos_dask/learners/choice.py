"""The `learner` option: which learner serves which role."""

from typing import Any

from nos_dask import registry
from nos_dask.errors import OptionError, suggest
from nos_dask.learners.base import Learner
from nos_dask.learners.external import UsersEstimator

ROLES = ("y", "d", "z")


def choose_learners(option: Any) -> dict[str, Learner]:
    """A learner for each role."""
    if isinstance(option, dict) and "name" not in option:
        for key in option.keys() - ROLES:
            raise OptionError(f"learner: {key!r} is not y, d or z; settings go beside a 'name'")
        return {role: choose_learner(option.get(role, "auto")) for role in ROLES}
    return dict.fromkeys(ROLES, choose_learner(option))


def choose_learner(option: Any) -> Learner:
    if isinstance(option, Learner):
        return option
    if all(hasattr(option, m) for m in ("fit", "get_params")) and not isinstance(option, type):
        return UsersEstimator(option)
    given = dict(option) if isinstance(option, dict) else {"name": option}
    name, known = given.pop("name", None), registry.LEARNERS
    if not isinstance(name, str) or name not in known:
        raise OptionError(
            f"learner must be {', '.join(known)} or a scikit-learn estimator, not {name!r}"
            + suggest(str(name), known)
        )
    return registry.resolve(known[name])(name, given)
