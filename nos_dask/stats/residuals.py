"""One score for every model: psi = e(theta) w, a scalar residual times a vector."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np

from nos_dask.stats.clusters import combined_keys


@dataclass(frozen=True)
class Residuals:
    """All that the estimators need to know about some rows. Here e = outcome - theta'v.

    A model whose e is curved overrides `error_and_slope` and `curvature`.
    """

    is_separate: ClassVar[bool] = False  # whether each coefficient has an e of its own

    outcome: np.ndarray
    v: np.ndarray
    instruments: np.ndarray | None = None
    weight: np.ndarray | None = None
    group: np.ndarray | None = None
    cluster: np.ndarray | None = None
    second_cluster: np.ndarray | None = None
    along: np.ndarray | None = None  # the control along which the effect may vary
    doubt: np.ndarray | None = None  # how far each e w may be off, for want of overlap

    def __len__(self) -> int:
        return self.outcome.shape[-1]

    @property
    def w(self) -> np.ndarray:
        return self.v if self.instruments is None else self.instruments

    @property
    def partners(self) -> np.ndarray:
        """What multiplies the outcome's noise in the score."""
        return self.w

    @property
    def row_weight(self) -> np.ndarray:
        return np.ones(len(self)) if self.weight is None else self.weight

    @property
    def left_of_targets(self) -> list[np.ndarray]:
        return [self.outcome, *self.v, *(() if self.instruments is None else self.instruments)]

    @property
    def clusterings(self) -> list[np.ndarray]:
        """Keys of the clusters; if two-way, of each dimension and then of their intersection."""
        first, second = self.cluster, self.second_cluster
        if first is None:
            return []
        return [first] if second is None else [first, second, combined_keys(first, second)]

    def unclustered(self) -> Self:
        return replace(self, cluster=None, second_cluster=None)

    def take(self, rows: np.ndarray | slice) -> Self:
        if isinstance(rows, slice):
            return replace(
                self, **{k: a[..., rows] for k, a in vars(self).items() if a is not None}
            )
        # Indexing would return the rows on the first axis in memory, which slows every later step.
        return replace(
            self, **{k: a.take(rows, -1) for k, a in vars(self).items() if a is not None}
        )

    @staticmethod
    def join(parts: Sequence["Residuals"]) -> "Residuals":
        names = [name for name, values in vars(parts[0]).items() if values is not None]
        joined = {n: np.concatenate([vars(part)[n] for part in parts], axis=-1) for n in names}
        return replace(parts[0], **joined)

    def effect(self, theta: np.ndarray) -> np.ndarray:
        """theta'v. `theta` is one vector, or one column for each row."""
        effect = np.zeros(len(self))
        for coefficient, residual in zip(theta, self.v):  # no BLAS: its rounding varies by block
            effect += coefficient * residual
        return effect

    def error_and_slope(self, theta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """e(theta) and -de/dtheta."""
        return self.outcome - self.effect(theta), self.v

    def curvature(self, slope: np.ndarray, a: np.ndarray | None) -> np.ndarray | None:
        """The sum of a w times e's second derivative; None where e is linear."""
        return None

    def score_lengths(self, theta: np.ndarray, projection: np.ndarray) -> np.ndarray:
        """The norm of each row's projected score."""
        projected = projection @ self.w
        lengths = np.sqrt(np.einsum("ij,ij->j", projected, projected))
        return np.abs(self.error_and_slope(theta)[0]) * lengths

    def one_by_one(self) -> list["Residuals"]:
        """A score for each e."""
        return [self]

    def terms(self, theta: np.ndarray) -> np.ndarray:
        """Each row's weighted score."""
        return self.w * self.error_and_slope(theta)[0] * self.row_weight
