"""Whole-number controls that name things: each value carries an effect of its own."""

import numpy as np

from nos_dask.learners.refit.axes import FEW_VALUES
from nos_dask.learners.refit.cells import cell_sums, shared_effect
from nos_dask.learners.refit.signals import Signals

CHANCE = 1e-3  # that any control of a table is taken for an id by mistake


class UndeclaredIds(Exception):
    """The search must start again with these controls absorbed."""

    def __init__(self, controls: list[int]) -> None:
        self.controls = controls


def codes_in_order(values: np.ndarray) -> np.ndarray:
    """Dense codes that rise with the values. Missing ones come last."""
    low, high = values.min(), values.max()
    if high - low < 4 * len(values) and np.array_equal(values, np.rint(values)):
        steps = (values - low).astype(np.intp)
        return (np.cumsum(np.bincount(steps) > 0) - 1)[steps]
    return np.unique(values, return_inverse=True)[1]


def has_own_effects(
    values: np.ndarray, signals: Signals, units: np.ndarray | None, chance: float, rough: bool
) -> bool:
    """Whether residuals agree among rows that share a value. Pairs within a unit do not count.

    With `rough`, they must also agree far less between neighbouring values, as no curve would.
    """
    codes, left = codes_in_order(values), signals.left
    counts = np.bincount(codes)
    # Where most rows are alone in their value, absorbing would discard them.
    if len(counts) <= FEW_VALUES or share_with_partners(counts, signals.table_rows) < 0.5:
        return False
    ones = np.ones(len(codes), np.float32)
    sums = cell_sums(codes.astype(np.int32), len(counts), ones, None, left, units)
    gains, chances = shared_effect(sums)
    totals = sums[:, 2 : 2 + len(left)]
    neighbours = np.sum(totals[1:] * totals[:-1], axis=0) / (counts[1:] @ counts[:-1])
    is_rough = neighbours < gains / counts.sum() / 2
    return bool(np.any((chances < chance / len(left)) & (is_rough | (not rough))))


def share_with_partners(counts: np.ndarray, table_rows: int) -> float:
    """At most what share of the table's rows have a level in common, from a sample's counts.

    Levels seen twice tell how often those seen once recur outside the sample (Good-Turing).
    """
    rows, (once, twice) = counts.sum(), (np.count_nonzero(counts == k) for k in (1, 2))
    recurring = 2 * (twice + 3 * np.sqrt(twice + 1)) * max(table_rows / rows - 1, 0)
    return float(1 - max(once - recurring, 0) / rows)
