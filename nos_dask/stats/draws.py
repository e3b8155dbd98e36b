"""Weighted draws in one pass, with the same outcome under any chunking and merge order.

With replacement: row i is a Poisson process of rate s_i, and the first r arrivals over all rows
are independent draws with probability s_i / S. Only rows whose first arrival is among the r
earliest can take part, so those are all that blocks and merges keep.

Poisson: row i is kept if U_i / s_i < r / S. A partial sum of importance is at most S, so pruning
against it never loses a row.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from nos_dask.stats.randomness import smallest, uniform
from nos_dask.stats.residuals import Residuals


@dataclass(frozen=True)
class Sample:
    """Distinct drawn rows, in row order."""

    rows: np.ndarray
    residuals: Residuals
    counts: np.ndarray
    expansion: np.ndarray  # 1 / (r pi), or 1 / inclusion probability
    poisson: bool

    @property
    def a(self) -> np.ndarray:
        return self.counts * self.expansion

    @property
    def b_sampling(self) -> np.ndarray:
        """Variance weights of the draw given the table. The table's own are `a`."""
        return self.a * (self.expansion - self.poisson)

    @property
    def effective_size(self) -> float:
        return float(self.a.sum() ** 2 / (self.a * self.expansion).sum())


@dataclass(frozen=True)
class Draw:
    r: int
    poisson: bool
    seed: int

    def keys(self, rows: np.ndarray) -> np.ndarray:
        """Each row's key at an importance of 1."""
        chances = uniform(self.seed, "draw", rows)
        return chances if self.poisson else -np.log(chances)


@dataclass(frozen=True)
class Candidates:
    """The rows seen so far that may yet be drawn."""

    draw: Draw
    total: float
    rows: np.ndarray
    keys: np.ndarray
    importance: np.ndarray
    residuals: Residuals

    @classmethod
    def of(cls, draw: Draw, rows: np.ndarray, importance: np.ndarray, residuals: Residuals) -> Self:
        with np.errstate(divide="ignore"):  # a row of no importance never arrives
            keys = draw.keys(rows) / importance
        return cls(draw, float(importance.sum()), rows, keys, importance, residuals)._pruned()

    def __add__(self, other: Self) -> Self:
        return replace(
            self,
            total=self.total + other.total,
            rows=np.concatenate([self.rows, other.rows]),
            keys=np.concatenate([self.keys, other.keys]),
            importance=np.concatenate([self.importance, other.importance]),
            residuals=Residuals.join([self.residuals, other.residuals]),
        )._pruned()

    def _pruned(self) -> Self:
        if self.draw.poisson:
            keep = np.flatnonzero(self.keys * self.total < self.draw.r)
        else:
            keep = smallest(self.keys, self.draw.r)
            keep = keep[self.importance[keep] > 0]
        return replace(
            self,
            rows=self.rows[keep],
            keys=self.keys[keep],
            importance=self.importance[keep],
            residuals=self.residuals.take(keep),
        )

    def finish(self) -> Sample:
        expected = self.draw.r * self.importance / self.total
        if self.draw.poisson:
            counts, expected = np.ones(len(self.rows), dtype=np.intp), np.minimum(expected, 1)
        else:
            counts = self._arrival_counts()
        keep = np.flatnonzero(counts)
        keep = keep[np.argsort(self.rows[keep])]
        residuals = self.residuals.take(keep)
        return Sample(
            self.rows[keep], residuals, counts[keep], 1 / expected[keep], self.draw.poisson
        )

    def _arrival_counts(self) -> np.ndarray:
        """How many of the r earliest arrivals belong to each candidate."""
        r = self.draw.r
        times, owners = [self.keys], [np.arange(len(self.keys))]
        cutoff = self.keys.max() if len(self.keys) >= r else np.inf
        while len(owners[-1]):
            rows, importance = self.rows[owners[-1]], self.importance[owners[-1]]
            gaps = -np.log(uniform(self.draw.seed, f"arrival {len(times)}", rows)) / importance
            later = times[-1] + gaps
            in_time = later < cutoff
            times.append(later[in_time])
            owners.append(owners[-1][in_time])
            # Tightening the cutoff only saves work, so it is done ever more rarely.
            if len(times).bit_count() == 1 and sum(map(len, times)) >= r:
                cutoff = np.partition(np.concatenate(times), r - 1)[r - 1]
        earliest = smallest(np.concatenate(times), r)
        return np.bincount(np.concatenate(owners)[earliest], minlength=len(self.keys))
