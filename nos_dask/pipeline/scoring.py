"""From a batch of usable rows to their residuals and their importance, for every analysis."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from nos_dask.data.encoding import Encoded
from nos_dask.data.usable import Usable
from nos_dask.pipeline.crossfitting import CrossFits
from nos_dask.stats.importance import ImportanceRule
from nos_dask.stats.residuals import Residuals


@dataclass(frozen=True)
class ScoredRows:
    """A batch under one set of fits. Only `data` also has the rows that step two leaves out."""

    data: Encoded
    set_aside: Counter[str]
    rows: np.ndarray
    targets: np.ndarray
    residuals: list[Residuals]  # for each repeat
    reduced: Residuals | None
    importance: dict[str, np.ndarray]  # for each plan


@dataclass(frozen=True)
class Scorer:
    """Plans that differ only in their draws share one."""

    fits: CrossFits
    skips_pilot: bool
    with_reduced: bool
    spares_pilot: bool  # whether the pilot's rows are scored, but cannot be drawn
    is_refitted: bool
    rules: dict[str, ImportanceRule]  # by the plan's key

    @property
    def used(self) -> np.ndarray:
        """Controls that no nuisance uses are not read again."""
        splits = [*self.fits.main, *[self.fits.splits[-1]] * self.with_reduced]
        watched = [self.fits.encoder.watched] * self.is_refitted
        return np.unique(np.concatenate([fit.used for fit in splits] + watched))

    def sharing(self, other: "Scorer") -> "Scorer":
        return replace(self, rules=self.rules | other.rules)

    def score(self, usable: Usable, used: np.ndarray) -> ScoredRows:
        fits, batch = self.fits, usable.batch
        data, set_aside = fits.encoder.encode_columns(batch.table, batch.rows, usable.keep, used)
        scored: np.ndarray | slice = slice(None)
        rows, targets = data.rows, data.targets
        if self.skips_pilot:
            scored = np.flatnonzero(~fits.partition.in_pilot(rows))
            rows, targets = rows[scored], targets.take(scored, axis=1)
        main = [fits.residuals(fit, data).take(scored) for fit in fits.main]
        reduced = fits.residuals(fits.splits[-1], data).take(scored) if self.with_reduced else None
        importance = {key: rule.importance(main[0]) for key, rule in self.rules.items()}
        if self.spares_pilot:
            in_pilot = fits.partition.in_pilot(rows)
            for own in importance.values():
                own[in_pilot] = 0
        return ScoredRows(data, set_aside, rows, targets, main, reduced, importance)


class Scorers:
    """The step that scores a batch. It yields one scorer's rows at a time, to spare memory."""

    def __init__(self, scorers: list[Scorer]) -> None:
        self._pairs = [(scorer, scorer.used) for scorer in scorers]
        names = scorers[0].fits.encoder.roles.x
        read = (j for own, used in self._pairs for j in (*used, *own.fits.encoder.absorbed))
        self.controls = tuple(dict.fromkeys(names[j] for j in read))

    def __call__(self, usable: Usable) -> Iterator[ScoredRows]:
        return (scorer.score(usable, used) for scorer, used in self._pairs)
