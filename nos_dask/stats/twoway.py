"""The covariance under two-way clustering, from those by each dimension and by their intersection.

First + second - intersection (Cameron, Gelbach and Miller 2011) can fall under a one-way variance,
or under zero. For one coefficient, MacKinnon, Nielsen and Webb (2024) take the largest of that sum
and the two one-way variances. Here the same holds for every combination of coefficients.
"""

from collections.abc import Sequence

import numpy as np

from nos_dask.stats.covariance import Covariance

_MOST_DENSE = 500  # effects, over all groups


def _positive_root(matrix: np.ndarray) -> np.ndarray:
    """F such that F F' is the matrix without its negative eigenvalues. The matrix has no units."""
    spread, axes = np.linalg.eigh(matrix)
    kept = spread > 1e-13
    return axes[:, kept] * np.sqrt(spread[kept])


def _positive_part(matrix: np.ndarray) -> np.ndarray:
    root = _positive_root(matrix)
    return root @ root.T


def combine(first: np.ndarray, second: np.ndarray, intersection: np.ndarray) -> np.ndarray:
    """The three-term sum, raised wherever it falls under either one-way covariance."""
    scale = np.sqrt((first + second).diagonal())
    units = np.outer(*[np.where(scale > 0, scale, 1)] * 2)
    lack, other = (_positive_part((intersection - own) / units) for own in (first, second))
    return first + second - intersection + (lack + _positive_part(other - lack)) * units


def of_errors(errors: Sequence[np.ndarray]) -> np.ndarray:
    """From the error that each cluster causes, under one clustering or under all three."""
    ways = [own @ own.T for own in errors]
    return ways[0] if len(ways) == 1 else combine(*ways)


def across_cells(ways: list[Covariance], within: list[np.ndarray]) -> Covariance:
    """`ways` span the cells, and `within` are the cells' own two-way covariances.

    The variances come from `within`, since raising every contrast between many cells would inflate
    them. For very many effects the correlations count the intersection twice, to spare memory.
    """
    if len(within) == 1:
        return Covariance.of(within)
    joint = ways[0] + ways[1]
    if len(scale := np.sqrt(joint.diagonal())) <= _MOST_DENSE:
        dense = combine(*(own.scaled(1 / scale).dense() for own in ways))
        joint = Covariance.shared(_positive_root(dense), len(within))
    return joint.scaled(np.sqrt(np.hstack([own.diagonal() for own in within]) / joint.diagonal()))
