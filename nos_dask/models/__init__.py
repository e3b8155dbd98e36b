"""One file for each model. Nothing outside this folder asks which model it has."""

from nos_dask import registry
from nos_dask.models.base import Model


def model_named(name: str) -> Model:
    return registry.resolve((registry.MODELS | registry.ESTIMANDS)[name])(name)
