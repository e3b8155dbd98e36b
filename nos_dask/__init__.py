"""Treatment effects with machine-learned controls on very large tables."""

from importlib import import_module
from typing import Any

from nos_dask.errors import (
    ClusterError,
    ConvergenceError,
    DataError,
    IdentificationError,
    NosError,
    NosWarning,
    OptionError,
    RecordError,
    StorageError,
)

__version__ = "0.1.0"

# Imported on first use, so that `nos-dask --help` does not wait for the numerical stack.
_FROM_API = ("Result", "compare", "convert", "diff", "fit", "load", "simulate", "verify")

__all__ = [
    "ClusterError",
    "ConvergenceError",
    "DataError",
    "IdentificationError",
    "NosError",
    "NosWarning",
    "OptionError",
    "RecordError",
    "StorageError",
]
__all__ += _FROM_API


def __getattr__(name: str) -> Any:
    if name in _FROM_API:
        return getattr(import_module("nos_dask.api"), name)
    raise AttributeError(f"module 'nos_dask' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted(__all__)
