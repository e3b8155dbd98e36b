"""Mergeable sums that hold everything the solver and the sandwich need from a set of rows.

Each row gives a vector c = (e, slope, w) at a fixed centre. The sums of its pairwise products
give the score and its Jacobian at any theta, and the products' Gram matrix gives the meat. So one
pass suffices. This is exact where e is linear, and of second order around the centre where it
is curved. Where each coefficient has its own e, the same places hold its own terms.
"""

from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any, Self

import numpy as np

from nos_dask.stats import twoway
from nos_dask.stats.clusters import ClusterSums
from nos_dask.stats.covariance import Covariance
from nos_dask.stats.residuals import Residuals

_PRODUCTS_AT_ONCE = 100_000  # keeps the table of products in cache
MOST_LEVERAGE = 1 - 1e-9  # an effect that rests on one cluster gets a vast, finite variance


@cache
def product_index(p: int, k: int, w_is_slope: bool) -> np.ndarray:
    """Where the product c[i] c[j] is kept, or -1. Position 0 holds the constant 1."""
    size = 1 + p + (0 if w_is_slope else k)
    index = np.full((size, size), -1)
    index[0, 0] = count = 1
    for j in range(size - k, size):
        index[: j + 1, j] = index[j, : j + 1] = count + 1 + np.arange(j + 1)
        count += j + 1
    return index


def add_optional(left: Any, right: Any) -> Any:
    return right if left is None else left if right is None else left + right


@dataclass(frozen=True)
class Moments:
    centre: np.ndarray
    k: int
    w_is_slope: bool
    rows: int
    sums: np.ndarray
    gram: np.ndarray | None
    curvature: np.ndarray | None
    clusters: ClusterSums | None = None
    second_clusters: ClusterSums | None = None
    intersections: ClusterSums | None = None
    inflation: float = 1.0  # of the meat, for the degrees of freedom that the nuisances took
    doubt: np.ndarray | None = None  # the sum of the rows' own

    @classmethod
    def of(
        cls,
        residuals: Residuals,
        centre: np.ndarray,
        a: np.ndarray | None = None,
        b: np.ndarray | None = None,
        *,
        meat: bool = True,
    ) -> Self:
        """Sum rows with weights `a` and variance weights `b`, on top of the user's weights."""
        if residuals.weight is not None:
            a = residuals.weight * (1 if a is None else a)
            b = residuals.weight**2 * (1 if b is None else b)
        error, slope = residuals.error_and_slope(centre)
        w, p, k = residuals.w, len(slope), len(residuals.w)
        w_is_slope = w is slope
        index = product_index(p, k, w_is_slope)
        size = int(index.max()) + 1

        sums = np.zeros(size)
        sums[0] = len(residuals) if a is None else a.sum()
        if residuals.is_separate:
            errors = np.atleast_2d(error)
            c = np.vstack([np.mean(errors**2, axis=0), errors, slope, residuals.partners**2])
            sums[_separate_places(index, k)] = _total(c, a)
        else:
            c = np.vstack([error, slope] if w_is_slope else [error, slope, w])
            upper = np.triu(index + 1) > 0
            sums[index[upper]] = ((c if a is None else c * a) @ c.T)[upper]
        products_of = partial(_placed if residuals.is_separate else _products, index=index, k=k)
        curvature = residuals.curvature(slope, a)

        gram, clusterings = np.zeros((size, size)), residuals.clusterings if meat else []
        clusters: list[Any] = [None] * len(clusterings)
        step = max(_PRODUCTS_AT_ONCE // size, 1024) * (1 if residuals.cluster is None else 8)
        for start in range(0, max(len(residuals), 1) if meat else 0, step):
            rows = slice(start, start + step)
            products = products_of(c[:, rows])
            if clusterings:
                values = products if a is None else products * a[rows]
                own = (ClusterSums.of(keys[rows], values) for keys in clusterings)
                clusters = list(map(add_optional, clusters, own))
            if b is not None:
                products *= np.sqrt(b[rows])
            gram += products @ products.T
        kept = gram if meat else None
        found = cls(centre, k, w_is_slope, len(residuals), sums, kept, curvature, *clusters)
        return (
            found if residuals.doubt is None else replace(found, doubt=_total(residuals.doubt, a))
        )

    def __add__(self, other: Self) -> Self:
        names = (
            "rows",
            "sums",
            "gram",
            "curvature",
            "clusters",
            "second_clusters",
            "intersections",
            "doubt",
        )
        return replace(
            self, **{n: add_optional(getattr(self, n), getattr(other, n)) for n in names}
        )

    @property
    def p(self) -> int:
        return len(self.centre)

    @property
    def index(self) -> np.ndarray:
        return product_index(self.p, self.k, self.w_is_slope)

    @property
    def cluster_ways(self) -> list[ClusterSums]:
        return [own for own in (self.clusters, self.second_clusters) if own is not None]

    @property
    def clusterings(self) -> list[ClusterSums]:
        """In the order of `Residuals.clusterings`."""
        return self.cluster_ways + ([self.intersections] if self.intersections else [])

    @property
    def times_w(self) -> np.ndarray:
        """Sums of c w': the score in row 0, then the Jacobian, and w w' in the last k rows."""
        return self.sums[self.index[:, -self.k :]]

    def product_map(self, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        """Weights on the kept products that give (left'c)(right'c)."""
        kept = self.index >= 0
        return np.bincount(self.index[kept], np.outer(left, right)[kept], len(self.sums))

    def error_combination(self, theta: np.ndarray) -> np.ndarray:
        """The combination of c that is e(theta)."""
        combination = np.zeros(len(self.index))
        combination[0], combination[1 : 1 + self.p] = 1, self.centre - theta
        return combination

    def w_map(self, combination: np.ndarray) -> np.ndarray:
        """Weights on the kept products that give (combination'c) w."""
        weights = np.zeros((self.k, len(self.sums)))
        weights[np.arange(self.k), self.index[:, -self.k :]] = combination[:, None]
        return weights

    def cluster_inflation(self, clusters: ClusterSums) -> np.ndarray | float:
        """A cluster's residuals fall short by its leverage; this factor restores them."""
        if not clusters.jackknife:
            count = len(clusters.keys)
            return float(np.sqrt(count / max(count - 1, 1)))
        places = self.index[-self.k :, -self.k :]
        traces = np.tensordot(np.linalg.inv(self.sums[places]), clusters.sums[places])
        return 1 / (1 - np.minimum(traces / self.k, MOST_LEVERAGE))

    def meat(self, weights: np.ndarray, *, clustered: bool = True) -> np.ndarray:
        """Covariance of the totals `weights @ products`."""
        weights = weights * np.sqrt(self.inflation)
        if clustered and self.clusters is not None:
            return twoway.of_errors(
                [weights @ own.sums * self.cluster_inflation(own) for own in self.clusterings]
            )
        return weights @ np.asarray(self.gram) @ weights.T


def _products(c: np.ndarray, index: np.ndarray, k: int) -> np.ndarray:
    products = np.empty((index.max() + 1, c.shape[1]))
    products[0], products[1] = 1, c[0] ** 2
    for j in range(len(c) - k, len(c)):
        np.multiply(c[: j + 1], c[j], out=products[index[0, j] : index[j, j] + 1])
    return products


def _total(values: np.ndarray, a: np.ndarray | None) -> np.ndarray:
    return values.sum(axis=1) if a is None else values @ a


def _separate_places(index: np.ndarray, k: int) -> np.ndarray:
    """Of e e, then of each e w, slope w and w w. Products across coefficients stay zero."""
    by_w = index[:, -k:]
    return np.hstack([index[0, 0], by_w[0], by_w[1 : 1 + k].diagonal(), by_w[-k:].diagonal()])


def _placed(c: np.ndarray, index: np.ndarray, k: int) -> np.ndarray:
    products = np.zeros((index.max() + 1, c.shape[1]))
    products[0], products[_separate_places(index, k)] = 1, c
    return products


def independent_covariance(cells: list[Moments], influences: list[np.ndarray]) -> Covariance:
    """The covariance of the cells' estimates if all rows were independent."""
    return Covariance.of([c.meat(own, clustered=False) for c, own in zip(cells, influences)])


def cells_of(group: np.ndarray | None, groups: int) -> list[np.ndarray | slice]:
    """The rows of each cell: cell 0 is every row, and cell 1 + g is group g."""
    if group is None:
        return [slice(None)]
    order = np.argsort(group, kind="stable")
    ends = np.cumsum(np.bincount(group, minlength=groups))
    return [slice(None), *np.split(order, ends[:-1])]


def tally(residuals: Residuals, centres: np.ndarray, *, meat: bool = True) -> list[Moments]:
    """Moments for each cell, around that cell's row of `centres`."""
    cells = cells_of(residuals.group, len(centres) - 1)
    return [Moments.of(residuals.take(rows), c, meat=meat) for rows, c in zip(cells, centres)]


def add_cells(left: list[Moments], right: list[Moments]) -> list[Moments]:
    return [a + b for a, b in zip(left, right)] if left and right else left or right
