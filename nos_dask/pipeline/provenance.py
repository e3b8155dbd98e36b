"""Where a fresh result came from. The costly parts are worked out only when asked for."""

from collections import defaultdict
from functools import cached_property
from typing import Any

import numpy as np

from nos_dask.learners.external import describe_estimator
from nos_dask.pipeline.environment import software
from nos_dask.pipeline.plan import Plan
from nos_dask.pipeline.runner import Product
from nos_dask.pipeline.stages.sample import Sampled


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _plain(inner) for key, inner in value.items()}
    if isinstance(value, list | tuple | np.ndarray):
        return [_plain(inner) for inner in value]
    if hasattr(value, "get_params"):
        return describe_estimator(value)
    return value.item() if isinstance(value, np.generic) else value


class Origin(Product):
    def __init__(self, sample: Sampled, plan: Plan) -> None:
        self.sample, self.plan = sample, plan

    @cached_property
    def provenance(self) -> dict[str, Any]:
        table, seconds = self.sample.of(self.plan)[0].table, defaultdict[str, float](float)
        for step in self.history.values():
            seconds[step.stage] += step.seconds
        return {
            "created": self.history[self.key].ended.isoformat(timespec="seconds"),
            "options": _plain(dict(self.plan.analysis)),
            "plan": self.plan.describe(),
            "data": {
                "name": table.dataset.name,
                "location": str(table.dataset),
                "format": table.dataset.format or "memory",
                "files": len(table.dataset.files),
                "bytes": sum(size for size, _ in table.dataset.files.values()),
                "fingerprint": table.dataset.fingerprint(table.opened.given or table.layout),
            },
            "versions": software(),
            "seconds": dict(seconds),
        }

    def probabilities(self) -> Any:
        probabilities, swept = self.sample.of(self.plan)
        probabilities.table.verified = False  # this read may come long after the run's own
        return probabilities.importance / swept.total_importance

    def fitted(self) -> dict[str, Any]:
        """The encoding and the main nuisances, by repeat and fold."""
        fits = self.sample.of(self.plan)[0].nuisances.fits
        names = fits.model.nuisance_names(fits.encoder.roles.targets)
        return {
            "encoding": fits.encoder.describe(),
            "nuisances": [fit.describe(names) for fit in fits.main],
        }
