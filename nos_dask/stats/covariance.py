"""The covariance of effects in many groups, in memory that grows with the groups alone."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy import sparse
from scipy.linalg import block_diag


@dataclass(frozen=True)
class Covariance:
    """A block for each cell, plus F F' for what the cells share: clusters, or the nuisances."""

    blocks: np.ndarray
    factor: sparse.csr_array

    @classmethod
    def of(cls, blocks: Sequence[np.ndarray] | np.ndarray) -> Self:
        stacked = np.array(blocks, float)
        return cls(stacked, sparse.csr_array((stacked.shape[0] * stacked.shape[1], 0)))

    @classmethod
    def zero(cls, cells: int, size: int) -> Self:
        return cls.of(np.zeros((cells, size, size)))

    @classmethod
    def shared(cls, factor: Any, cells: int) -> Self:
        """F F', where each column of F is one independent cause of error."""
        factor = sparse.csr_array(factor)
        if cells == 1:
            dense = factor.toarray()
            return cls.of([dense @ dense.T])
        return cls(cls.zero(cells, factor.shape[0] // cells).blocks, factor)

    def __add__(self, other: Self) -> Self:
        factor = sparse.hstack([self.factor, other.factor], format="csr")
        return type(self)(self.blocks + other.blocks, factor)

    def scaled(self, scale: np.ndarray | float) -> Self:
        """The covariance of the effects times `scale`."""
        scale = np.broadcast_to(scale, self.factor.shape[0])
        by_cell = scale.reshape(len(self.blocks), -1)
        blocks = self.blocks * by_cell[:, :, None] * by_cell[:, None, :]
        return type(self)(blocks, sparse.diags_array(scale) @ self.factor)

    def diagonal(self) -> np.ndarray:
        return self.blocks.diagonal(axis1=1, axis2=2).ravel() + self.factor.power(2).sum(axis=1)

    def dense(self) -> np.ndarray:
        return block_diag(*self.blocks) + (self.factor @ self.factor.T).toarray()

    def __matmul__(self, columns: np.ndarray) -> np.ndarray:
        own = self.blocks @ columns.reshape(*self.blocks.shape[:2], -1)
        return own.reshape(columns.shape) + self.factor @ (self.factor.T @ columns)

    def solve(self, columns: np.ndarray) -> np.ndarray:
        """The inverse times `columns`, by Woodbury's identity. The blocks must be invertible."""
        factor = self.factor.toarray()
        both = np.hstack([columns, factor])
        both = np.linalg.solve(self.blocks, both.reshape(*self.blocks.shape[:2], -1))
        solved, spread = np.hsplit(both.reshape(len(columns), -1), [columns.shape[1]])
        core = np.eye(factor.shape[1]) + factor.T @ spread
        return solved - spread @ np.linalg.solve(core, factor.T @ solved)
