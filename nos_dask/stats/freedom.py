"""Residuals from a fit to the very same rows fall short. This is the factor that restores them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np


class Category(NamedTuple):
    counts: np.ndarray  # rows in each level
    free: int  # degrees of freedom, given the larger categories
    within_clusters: bool  # each level lies within one cluster, whose sum has lost nothing


def inflation(rows: int, terms: float, categories: Sequence[Category]) -> float:
    """n / (n - k), but a row of the largest category counts by what it tells about theta.

    A row alone in its level tells nothing, and so neither gives nor takes a degree of freedom.
    """
    factor, left = 1.0, float(rows)
    if categories:
        largest, *others = sorted(categories, key=lambda own: -own.free)
        spare = largest.counts[largest.counts > 0] - 1.0
        left, terms = spare.sum(), terms + sum(c.free for c in others if not c.within_clusters)
        if left and not largest.within_clusters:
            factor = left / np.sum(spare**2 / (spare + 1))
    return float(factor * max(left, 1) / max(left - terms, 1))


def with_clusters(by_rows: float, clusters: int, terms: float, between: float) -> float:
    """The share of w that varies `between` clusters loses only to `terms` that do so too."""
    return float((1 - between) * by_rows + between * clusters / max(clusters - terms, 1))
