"""A row is drawn in proportion to its importance, max(|e| norm(D B w), floor)."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from nos_dask.errors import OptionError, suggest
from nos_dask.stats.residuals import Residuals

# The floor is a share of the pilot's mean importance. It has no units, and caps a draw's weight.
FLOOR_SHARE = 0.2


def contrast_matrix(criterion: Any, treatments: Sequence[str]) -> np.ndarray | None:
    """D for a criterion; None for L-optimality, which leaves out the bread."""
    identity = np.eye(len(treatments))
    if isinstance(criterion, str):
        if criterion in ("A", "L"):
            return identity if criterion == "A" else None
        criterion = {criterion: 1}
    matrix = linear_combinations(criterion, treatments, "criterion")
    if not matrix.any():
        raise OptionError("criterion: a contrast needs a weight that is not zero")
    return matrix


def linear_combinations(given: Any, names: Sequence[str], option: str) -> np.ndarray:
    """Rows of weights on `names`, from a vector, a matrix, or mappings of name to weight."""
    if isinstance(given, dict):
        given = [given]
    if isinstance(given, list | tuple) and all(isinstance(row, dict) for row in given):
        for name in (name for row in given for name in row if name not in names):
            raise OptionError(f"{option}: {name!r} is not a treatment{suggest(str(name), names)}")
        given = [[row.get(name, 0) for name in names] for row in given]
    try:
        matrix = np.atleast_2d(np.asarray(given, dtype=float))
    except (TypeError, ValueError):
        raise OptionError(f"{option}: {given!r} is not a set of weights") from None
    if matrix.ndim != 2 or matrix.shape[1] != len(names) or not np.isfinite(matrix).all():
        raise OptionError(f"{option}: give {len(names)} finite weights, one for each coefficient")
    return matrix


@dataclass(frozen=True)
class ImportanceRule:
    """Without a projection, every row has an importance of 1."""

    projection: np.ndarray | None = None
    centres: np.ndarray | None = None
    group_factor: np.ndarray | None = None  # lifts small groups, whose effects need rows too
    floor: float = 0.0

    @classmethod
    def optimal(
        cls,
        pilot: Residuals,
        centres: np.ndarray,
        projection: np.ndarray,
        group_rows: np.ndarray | None,
    ) -> Self:
        factor = None if group_rows is None else group_rows.sum() / group_rows
        rule = cls(projection, centres, factor)
        return replace(rule, floor=FLOOR_SHARE * float(rule.importance(pilot).mean()))

    def importance(self, residuals: Residuals) -> np.ndarray:
        if self.projection is None or self.centres is None:
            return np.ones(len(residuals))
        group = residuals.group
        theta = self.centres[0] if group is None else self.centres[1 + group].T
        importance = residuals.score_lengths(theta, self.projection)
        if residuals.weight is not None:
            importance *= residuals.weight
        if self.group_factor is not None:
            importance *= self.group_factor[group]
        return np.maximum(importance, self.floor)
