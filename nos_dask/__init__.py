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

__version__ = "0.3.0"

# Imported on first use, so that neither `--help` nor reading a record waits for the learners.
_HOMES = {
    "MeasuringPlan": "api.measuring",
    "Outcomes": "results.outcomes",
    "Result": "results.result",
    "compare": "api.analysis",
    "convert": "api.files",
    "diff": "api.audit",
    "fit": "api.analysis",
    "history": "api.history",
    "load": "api.records",
    "select": "api.measuring",
    "simulate": "api.files",
    "table": "results.side_by_side",
    "verify": "api.records",
}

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
__all__ += _HOMES


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(import_module(f"nos_dask.{_HOMES[name]}"), name)
    raise AttributeError(f"module 'nos_dask' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted(__all__)
