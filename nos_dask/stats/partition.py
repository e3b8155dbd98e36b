"""Which rows train which fit, and which fit scores which row.

Every answer is a function of the seed and a row's number or cluster, so none depends on chunking.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from nos_dask.stats.randomness import uniform


def pilot_keys(seed: int, rows: np.ndarray) -> np.ndarray:
    """A pilot of any size is the usable rows with the smallest keys."""
    return uniform(seed, "pilot", rows)


def fold_of(seed: int, repeat: int, units: np.ndarray, folds: int) -> np.ndarray:
    """The fold of each unit: a row number, or a cluster's key.

    Folds nest: fold k of 2K lies within fold k // 2 of K.
    """
    return (uniform(seed, f"fold {repeat}", units) * folds).astype(np.intp)


class Split(NamedTuple):
    """The positions of each fit's training rows. Fit k never sees fold k of this repeat."""

    repeat: int
    parts: list[np.ndarray]


@dataclass(frozen=True)
class Partition:
    seed: int
    folds: int
    repeats: int
    last_pilot_key: float
    by_cluster: bool  # whether folds keep clusters whole
    crossed: bool  # whether the main fits are by fold; else one fit takes the whole pilot
    halves: bool = False  # a small pilot's own folds; a large one borrows the reduced fits
    reduction: int | None = None  # the reduced fits have this many times fewer rows
    reduce_clusters: bool = False  # and fewer clusters too

    def units(self, rows: np.ndarray, cluster: np.ndarray | None) -> np.ndarray:
        return cluster if self.by_cluster and cluster is not None else rows

    def in_pilot(self, rows: np.ndarray) -> np.ndarray:
        return pilot_keys(self.seed, rows) <= self.last_pilot_key

    def splits(self, units: np.ndarray) -> list[Split]:
        """Of the pilot: the main split of each repeat, then the halves and the reduced fits."""
        # The pilot is in random order already. Clusters are kept together, so hold-outs are fair.
        order = np.arange(len(units))
        if self.by_cluster:
            order = np.argsort(uniform(self.seed, "hold-out", units), kind="stable")
        folds = (fold_of(self.seed, i, units[order], self.folds) for i in range(self.repeats))
        by_fold = [
            Split(i, [order[fold != k] for k in range(self.folds)]) for i, fold in enumerate(folds)
        ]
        found = by_fold.copy() if self.crossed else [Split(0, [order]), *by_fold[: self.halves]]
        if self.reduction:
            # Four fits where rows allow, since the shift of one or two is too often small by luck.
            each = -(-min(4, self.reduction) // self.folds)
            size = len(found[0].parts[0]) // self.reduction
            parts = [self._some(part, size, i) for part in by_fold[0].parts for i in range(each)]
            found.append(Split(0, parts))
        return found

    def _some(self, part: np.ndarray, size: int, turn: int) -> np.ndarray:
        lined_up = part if self.reduce_clusters else np.sort(part)
        return part[np.isin(part, np.roll(lined_up, -turn * size)[:size])]

    def scored_by(self, units: np.ndarray, repeat: int, fits: int) -> list[np.ndarray]:
        """The positions that each of a split's fits predicts. A lone fit serves every row."""
        if fits == 1:
            return [np.arange(len(units))]
        folds = fold_of(self.seed, repeat, units, fits)
        return [np.flatnonzero(folds == k) for k in range(fits)]
