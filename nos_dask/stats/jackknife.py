"""The cluster jackknife, and the degrees of freedom that the clusters' leverage leaves.

Each cluster's sums give the estimate without it, so the table is not read again.
"""

import numpy as np
from scipy.linalg import qr

from nos_dask.stats.clusters import EXACT_CLUSTERS, ClusterSums
from nos_dask.stats.moments import MOST_LEVERAGE, Moments
from nos_dask.stats.solver import Solution, bread

_CLUSTERS_AT_ONCE = 1_024


def cluster_errors(moments: Moments, clusters: ClusterSums, solution: Solution) -> np.ndarray:
    """How far each cluster moves the estimate: theta minus the theta without that cluster."""
    if not clusters.jackknife:
        return solution.influence @ clusters.sums * moments.cluster_inflation(clusters)
    p, k, table = moments.p, moments.k, moments.times_w
    # In these coordinates the matrices to invert are near the identity, whatever the units.
    root, jacobian = np.linalg.cholesky(table[-k:]), table[1 : 1 + p].T
    whiten = np.linalg.inv(root)
    to_theta = qr((bread(jacobian, table[-k:]) @ root).T, mode="r")[0][:p].T
    combination = moments.error_combination(solution.theta)
    # A curved score is taken as linear here, and so would not sum to quite zero at its root.
    total_score = whiten @ (combination @ table) * (k > p)
    moves = []
    for start in range(0, len(clusters.keys), _CLUSTERS_AT_ONCE):
        own = clusters.sums[:, start : start + _CLUSTERS_AT_ONCE].T[:, moments.index[:, -k:]]
        rest = (table - MOST_LEVERAGE * own) @ whiten.T
        slopes = to_theta.T @ rest[:, 1 : 1 + p]
        weighted = np.linalg.solve(whiten @ rest[:, -k:], slopes.mT).mT
        score = total_score - combination @ own @ whiten.T
        moves.append(np.linalg.solve(weighted @ slopes.mT, weighted @ score[:, :, None])[:, :, 0])
    errors = -solution.bread @ jacobian @ to_theta @ np.concatenate(moves).T
    return errors * np.sqrt(moments.inflation)


def leverage(moments: Moments, clusters: ClusterSums, solution: Solution) -> np.ndarray:
    """Each cluster's share of what the rows tell about each coefficient."""
    # Where the score is curved, rows inform by their slope: with a binary outcome, only events do.
    rows = slice(-moments.k, None) if moments.curvature is None else slice(1, 1 + moments.p)
    weights = np.zeros((moments.p, len(moments.sums)))
    for own, direction in zip(weights, solution.bread):
        np.add.at(own, moments.index[rows, -moments.k :], np.outer(direction, direction))
    shares = np.maximum(weights @ clusters.sums, 0)
    return MOST_LEVERAGE * shares / shares.sum(axis=1, keepdims=True)


def degrees_of_freedom(shares: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """The fewer of those for independent errors, and for errors that a whole cluster shares."""
    return np.minimum(satterthwaite(shares, shares), satterthwaite(shares, shares * sizes))


def satterthwaite(shares: np.ndarray, variances: np.ndarray) -> np.ndarray:
    """The jackknife's degrees of freedom if the clusters' scores have these relative variances.

    It follows Bell and McCaffrey (2002), and gives G - 1 for G equal clusters.
    """

    def over_pairs(terms: np.ndarray) -> np.ndarray:
        return 2 * np.sum(terms[:, 1:] * np.cumsum(terms, axis=1)[:, :-1], axis=1)

    variances, odds = variances / variances.sum(axis=1, keepdims=True), shares / (1 - shares)
    # The clusters' errors have these variances, and the covariances a a' - b b'.
    own = variances + odds**2 * (1 - variances)
    a, b = (shares - variances) / (1 - shares), variances / (1 - shares)
    between = over_pairs(a * a) - 2 * over_pairs(a * b) + over_pairs(b * b)
    return np.maximum(own.sum(axis=1) ** 2 / (np.sum(own**2, axis=1) + between), 1)


def effective_clusters(shares: np.ndarray, pooled: bool) -> np.ndarray:
    """How many equal clusters would be as concentrated as these."""
    concentration = np.sum(shares**2, axis=1)
    if pooled:  # less what pooling adds
        concentration = (concentration - 1 / EXACT_CLUSTERS) / (1 - 1 / EXACT_CLUSTERS)
    return 1 / np.maximum(concentration, 1e-18)
