"""What the search tries to explain, and whether a gain in that is real and worth its cost."""

from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Any, Self

import numpy as np
from scipy.special import chdtri

from nos_dask.learners.refit.leastsquares import LeastSquares

_GAIN = 0.003  # of a residual variance: a smaller one would not shorten the interval
_BIAS = 0.1  # in standard errors of the whole table's estimate
_ALONE = 0.3  # the same, if an unseen partner shared all of it
_EXACT = 1e-9  # of a response's variance: what is left is rounding
_BY_CHANCE = 3.0  # a squared z
_DECOYS = 16
_MOST_NOISIER = 10  # what looks like still more noise may be a rare, large effect


@cache
def by_chance(dof: int, chance: float) -> float:
    return float(chdtri(max(dof, 1), chance))


def evidence(squares: np.ndarray) -> np.ndarray:
    """One squared z from those of the signals, on the last axis. A confounder shows in several."""
    return np.maximum(squares.max(axis=-1), squares.sum(axis=-1) - 3.5 * (squares.shape[-1] - 1))


def whitening(covariance: np.ndarray, least: float) -> np.ndarray:
    """The symmetric inverse root. Directions that hardly vary count as having `least`."""
    spreads, axes = np.linalg.eigh(covariance.astype(float))
    return (axes / np.sqrt(np.maximum(spreads, least))) @ axes.T


def share_between(values: np.ndarray, cluster: np.ndarray) -> float:
    """The intraclass correlation, from the pairs of rows that share a cluster."""
    centred, sizes = values - values.mean(), np.bincount(cluster)
    total, pairs = centred @ centred, sizes @ (sizes - 1.0)
    if not pairs or not total:
        return 0.0
    shared = (np.sum(np.bincount(cluster, centred) ** 2) - total) / pairs
    return float(np.clip(shared * len(values) / total, 0, 1))


@dataclass(frozen=True)
class Signals:
    """The responses' residuals, with the treatments' effect taken out of the first.

    That one is the score's e. Judging the outcome itself would favour terms whose noise is shared
    with the treatments', and so bias the estimate.
    """

    contrast: np.ndarray  # from the responses to the signals, each with a mean square of 1
    theta: np.ndarray  # between the standardised responses
    left: np.ndarray  # times the rows' weights
    noise: np.ndarray  # what one useless term explains of each
    crowding: np.ndarray  # how many times more it explains if it is constant within clusters
    partners: slice  # the signals that make the score's w
    mass: float
    table_rows: int

    @classmethod
    def of(cls, fit: LeastSquares, treatments: int, table_rows: int) -> Self:
        """The responses are the outcome, the treatments, then any instruments."""
        count, weighted = len(fit.left), fit.weighted(fit.left)
        products, d = weighted @ fit.left.T, slice(1, 1 + treatments)
        partners = slice(1 + treatments, count) if count > 1 + treatments else d
        contrast, theta = np.eye(count), np.zeros(0)
        if treatments:
            through = np.linalg.lstsq(products[partners, partners], products[partners, d])[0].T
            theta = np.linalg.lstsq(
                through @ products[partners, d], through @ products[partners, 0]
            )[0]
            contrast[0, d] = -theta
        squares = np.einsum("ij,jk,ik->i", contrast, products, contrast) / fit.mass
        contrast /= np.sqrt(np.maximum(squares, 1e-12))[:, None]
        # Evidence is summed over the signals, so like ones must not repeat each other's noise.
        for block in (d, slice(1 + treatments, count)):
            if len(own := contrast[block]) > 1 and squares[block].min() > _EXACT:
                contrast[block] = whitening(own @ products @ own.T / fit.mass, least=1e-6) @ own
        left = (contrast @ weighted).astype(np.float32)
        left[squares < _EXACT] = 0
        spent = len(fit.terms) + fit.further + (sum(fit.levels.free_levels()) if fit.levels else 0)
        noise = np.einsum("ij,ij->i", left, left, dtype=float) / fit.mass
        noise = np.maximum(noise, 1e-3 * fit.mass / len(fit.rows))  # of an exact fit
        noise /= max(1 - spent / len(fit.rows), 0.02)
        crowding = np.zeros(count)
        if (cluster := fit.rows.cluster) is not None:
            size = np.sum(np.bincount(cluster) ** 2.0) / len(cluster)
            crowding = (size - 1) * np.array([share_between(own, cluster) for own in left])
        return cls(contrast, theta, left, noise, crowding, partners, fit.mass, table_rows)

    @cached_property
    def decoys(self) -> np.ndarray:
        """Copies of each signal with random signs. What a term explains of them is its noise."""
        copies, rows = max(_DECOYS // len(self.left), 4), self.left.shape[1]
        bits = np.frombuffer(np.random.default_rng(0).bytes(copies * rows), np.int8)
        return (self.left[:, None] * (bits.reshape(copies, rows) >> 7 | 1)).reshape(-1, rows)

    def first_alone(self) -> Self:
        """Without the treatments, where the weights distort their means."""
        own: dict[str, Any] = {
            name: getattr(self, name)[:1] for name in ("contrast", "left", "noise", "crowding")
        }
        return replace(self, **own, partners=slice(1, 1))

    def noise_given(self, of_decoys: np.ndarray, between: np.ndarray | float) -> np.ndarray:
        """For terms that explain this of each decoy. They may lie where the rows are noisier."""
        by_signal = of_decoys.reshape(len(self.left), -1, *of_decoys.shape[1:]).mean(axis=1)
        return self.noise_of(between) * np.clip((by_signal.T / self.noise).T, 1, _MOST_NOISIER)

    def noise_of(self, between: np.ndarray | float) -> np.ndarray:
        """For terms with this share of their variance between clusters. Signals come first."""
        shape = (-1,) + (1,) * np.ndim(between)
        return self.noise.reshape(shape) * (1 + self.crowding.reshape(shape) * between)

    def bias(self, explained: np.ndarray) -> np.ndarray:
        """What leaving out a block would add to the mean of each e w. `explained` is by signal."""
        return explained[0, self.partners] / self.mass

    def may_matter(self, squares: np.ndarray) -> bool:
        """The same for a nominee with this squared z in each signal, less what chance gives."""
        gains = np.maximum(squares - _BY_CHANCE, 0) * self.noise
        return self.matters(np.sqrt(np.outer(gains, gains)))

    def matters(self, explained: np.ndarray) -> bool:
        bias = np.abs(self.bias(explained)).max(initial=0) * np.sqrt(self.table_rows)
        has_partners = self.partners.stop > self.partners.start and len(self.theta)
        alone = _GAIN if has_partners else min(_GAIN, _ALONE / np.sqrt(self.table_rows))
        return bool(bias > _BIAS or explained.diagonal().max() > alone * self.mass)
