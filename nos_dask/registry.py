"""Every model, learner and source, by name. Each is imported only when it is used."""

from pkgutil import resolve_name
from typing import Any

MODELS = {
    "plm": "models.plm:PartiallyLinear",
    "pliv": "models.pliv:PartiallyLinearIV",
    "logistic": "models.logistic:Logistic",
}
LEARNERS = {
    "auto": "learners.auto:Auto",
    "lasso": "learners.lasso:Lasso",
    "gbm": "learners.gbm:Boosting",
    "rf": "learners.forest:Forest",
}


def resolve(place: str) -> Any:
    return resolve_name(f"nos_dask.{place}")
