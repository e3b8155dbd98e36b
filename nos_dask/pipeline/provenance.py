"""Where a fresh result came from. The costly parts are worked out only when asked for."""

import hashlib
import platform
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import numpy as np

from nos_dask.data.dataset import Dataset
from nos_dask.data.source import Layout
from nos_dask.pipeline.environment import versions
from nos_dask.pipeline.fitting import Fits
from nos_dask.spec import Analysis


@cache
def code_digest() -> str:
    """Of the source that computes, so that an edit changes it even where the version stays."""
    root, hasher = Path(__file__).parent.parent, hashlib.sha256()
    for path in sorted(root.rglob("*.py")):
        if path.relative_to(root).parts[0] not in ("cli", "flows"):
            hasher.update(path.read_bytes())
    return hasher.hexdigest()[:16]


def software() -> dict[str, str]:
    return {"python": platform.python_version(), "source": code_digest(), **versions()}


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _plain(inner) for key, inner in value.items()}
    if isinstance(value, list | tuple | np.ndarray):
        return [_plain(inner) for inner in value]
    if hasattr(value, "get_params"):
        from nos_dask.learners.external import describe_estimator

        return describe_estimator(value)
    return value.item() if isinstance(value, np.generic) else value


@dataclass(frozen=True, repr=False)
class Origin:
    dataset: Dataset
    layout: Layout
    spec: Analysis
    fits: Fits
    seconds: dict[str, float]
    scores: Callable[[], Any]
    total_score: float
    created: str = field(default_factory=lambda: datetime.now(UTC).isoformat(timespec="seconds"))

    @cached_property
    def provenance(self) -> dict[str, Any]:
        dataset = self.dataset
        return {
            "created": self.created,
            "options": _plain(dict(self.spec)),
            "data": {
                "name": dataset.name,
                "location": str(dataset),
                "format": dataset.format or "memory",
                "files": len(dataset.files),
                "bytes": sum(size for size, _ in dataset.files.values()),
                "fingerprint": dataset.fingerprint(self.layout),
            },
            "versions": software(),
            "seconds": self.seconds,
        }

    def probabilities(self) -> Any:
        return self.scores() / self.total_score

    def fitted(self) -> dict[str, Any]:
        """The encoding and the main nuisances, by repeat and fold."""
        names = self.fits.encoder.roles.targets
        return {
            "encoding": self.fits.encoder.describe(),
            "nuisances": [
                [
                    {
                        "carried": fit.carried.tolist(),
                        "models": [{"column": n} | m.describe() for n, m in zip(names, fit.models)],
                    }
                    for fit in crossfit.fits
                ]
                for crossfit in self.fits.main
            ],
        }
