"""Sums by cluster, in memory that does not grow with the number of clusters."""

from dataclasses import dataclass
from typing import Self

import numpy as np

# Beyond this many clusters they are pooled at random into this many. Sums of independent
# clusters are independent, so the variance stays unbiased, and keeps ample degrees of freedom.
EXACT_CLUSTERS = 2**14


@dataclass(frozen=True)
class ClusterSums:
    keys: np.ndarray
    sums: np.ndarray  # one column for each key
    pooled: bool = False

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


def joint_meat(parts: list[ClusterSums], maps: list[np.ndarray]) -> np.ndarray:
    """Covariance of the stacked totals `maps[i] @ parts[i]`; clusters may span the parts."""
    pooled = any(part.pooled for part in parts)
    keys = [part.keys % np.uint64(EXACT_CLUSTERS) if pooled else part.keys for part in parts]
    distinct = np.unique(np.concatenate(keys))
    totals = np.array(
        [
            np.bincount(np.searchsorted(distinct, own), row, len(distinct))
            for own, part, linear_map in zip(keys, parts, maps)
            for row in linear_map @ part.sums
        ]
    )
    counts = np.repeat([len(part.keys) for part in parts], [len(m) for m in maps])
    totals *= np.sqrt(counts / np.maximum(counts - 1, 1))[:, None]
    return totals @ totals.T
