"""Do residuals agree among the rows that share a cell? Only pairs of rows count as evidence."""

import numpy as np
from scipy.special import chdtrc

from nos_dask.learners.jit import compiled


def cell_sums(
    codes: np.ndarray,
    size: int,
    parent: np.ndarray,
    weight: np.ndarray | None,
    left: np.ndarray,
    units: np.ndarray | None = None,
) -> np.ndarray:
    """For each cell, the sum of m = weight parent^2 and of m^2.

    Then, for t = parent times each row of `left`, all the sums of t, of t^2 and of t^4. The rows
    that a cell has from one of the `units` count as one row.
    """
    mass = parent * parent if weight is None else (parent * parent * weight).astype(np.float32)
    if units is not None:
        joint, inverse = np.unique(units * size + codes, return_inverse=True)
        codes, mass = (joint % size).astype(np.int32), np.bincount(inverse, mass).astype(np.float32)
        left = np.array([np.bincount(inverse, own * parent) for own in left], np.float32)
        parent = np.ones_like(mass)
    return _cell_sums(codes, size, parent, mass, left)


def shared_effect(sums: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """What the cells' true effects explain of each signal, and the chance of that by luck."""
    totals, squares, fourths = np.hsplit(sums[:, 2:], 3)
    pairs = np.sum(sums[:, 0] ** 2 - sums[:, 1])
    shared, variances = np.sum(totals**2 - squares, axis=0), np.maximum(squares**2 - fourths, 0)
    spread = np.maximum(variances.sum(axis=0), 1e-150)
    dof = np.maximum(spread**2 / np.maximum(np.sum(variances**2, axis=0), 1e-300), 1)
    chances = chdtrc(dof, np.maximum(dof + shared * np.sqrt(dof / spread), 0))
    if pairs <= 1e-6 * sums[:, 1].sum():
        return np.zeros_like(shared), np.ones_like(shared)
    return np.maximum(shared, 0) * sums[:, 0].sum() / pairs, chances


@compiled
def _cell_sums(
    codes: np.ndarray, size: int, parent: np.ndarray, masses: np.ndarray, left: np.ndarray
) -> np.ndarray:
    count = len(left)
    sums = np.zeros((size, 2 + 3 * count))
    for i in range(len(codes)):
        own, mass = sums[codes[i]], np.float64(masses[i])
        own[0] += mass
        own[1] += mass * mass
        for j in range(count):
            value = np.float64(parent[i]) * left[j, i]
            own[2 + j] += value
            own[2 + count + j] += value * value
            own[2 + 2 * count + j] += (value * value) ** 2
    return sums
