"""Sums by cluster and the number of clusters, in memory that does not grow with that number."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import sparse

from nos_dask.stats.covariance import Covariance
from nos_dask.stats.randomness import scramble

# Beyond this many clusters they are pooled at random into this many. Sums of independent
# clusters are independent, so the variance stays unbiased, and keeps ample degrees of freedom.
# Two-way clusters are not independent, but two of them share a pool too rarely for that to show.
EXACT_CLUSTERS = 2**14
COUNTED_CLUSTERS = 2**22


def combined_keys(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """A key for each pair of keys, as uniform as they are."""
    return scramble(first * np.uint64(31) + second)


@dataclass(frozen=True)
class ClusterSums:
    keys: np.ndarray
    sums: np.ndarray  # one column for each key
    pooled: bool = False
    jackknife: bool = True  # false in records whose variance has the plain factor G / (G - 1)

    @classmethod
    def of(cls, keys: np.ndarray, values: np.ndarray, pooled: bool = False) -> Self:
        if pooled:
            keys = keys % np.uint64(EXACT_CLUSTERS)
        distinct, position = np.unique(keys, return_inverse=True)
        if len(distinct) > EXACT_CLUSTERS:
            return cls.of(keys, values, pooled=True)
        sums = np.array([np.bincount(position, row, len(distinct)) for row in values], dtype=float)
        return cls(distinct, sums, pooled)

    def __add__(self, other: Self) -> Self:
        keys, sums = np.concatenate([self.keys, other.keys]), np.hstack([self.sums, other.sums])
        return self.of(keys, sums, self.pooled or other.pooled)


def joint_covariance(parts: Sequence[ClusterSums], errors: list[np.ndarray]) -> Covariance:
    """From the error that each cluster causes in each cell. Clusters may span the cells."""
    pooled = any(part.pooled for part in parts)
    keys = [part.keys % np.uint64(EXACT_CLUSTERS) if pooled else part.keys for part in parts]
    distinct, p = np.unique(np.concatenate(keys)), len(errors[0])
    rows = [np.repeat(cell * p + np.arange(p), len(own)) for cell, own in enumerate(keys)]
    columns = [np.tile(np.searchsorted(distinct, own), p) for own in keys]
    places = np.concatenate(rows), np.concatenate(columns)
    values = np.concatenate([own.ravel() for own in errors])
    factor = sparse.csr_array((values, places), (p * len(parts), len(distinct)))
    return Covariance.shared(factor, len(parts))


@dataclass(frozen=True)
class ClusterCount:
    """The smallest keys seen. Keys are uniform, so these tell how many there are in all."""

    keys: np.ndarray
    capacity: int

    @classmethod
    def of(cls, keys: np.ndarray, capacity: int = COUNTED_CLUSTERS) -> Self:
        ordered = np.sort(keys)
        first = np.append(True, ordered[1:] != ordered[:-1])[: len(ordered)]
        return cls(ordered[first][: capacity + 1], capacity)

    def __add__(self, other: Self) -> Self:
        return self.of(np.concatenate([self.keys, other.keys]), self.capacity)

    @property
    def is_exact(self) -> bool:
        return len(self.keys) <= self.capacity

    def __int__(self) -> int:
        if self.is_exact:
            return len(self.keys)
        return round(self.capacity * 2**64 / int(self.keys[-1]))
