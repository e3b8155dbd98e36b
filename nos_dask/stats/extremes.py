"""Values of a control that stand far from all the others: typing errors, and codes such as -999.

A nuisance that extrapolates to one such value can put more error into a single row than the
whole table has noise. Clipping does not help, since the value may be true. So the row is set
aside. That choice looks at the controls alone, and so cannot bias the estimate.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

_STRAY_SHARE = 0.01  # of the rows, at each end of a column
_FEW_STRAYS = 5  # more than these must stand further out, in proportion
_MOST_SET_ASIDE = 0.02  # of the rows, over all columns
_MOST_CODES = 3
_CODE_GAP = 3  # ranges of the other values


@dataclass(frozen=True)
class Tails:
    """The two ends of a column, as ascending distances from its median."""

    middle: float
    spread: float
    ends: tuple[np.ndarray, np.ndarray]

    @classmethod
    def of(cls, ordered: np.ndarray) -> Self:
        count = 1 + max(3, int(_STRAY_SHARE * len(ordered)))
        low, middle, high = (float(ordered[int(s * (len(ordered) - 1))]) for s in (0.1, 0.5, 0.9))
        ends = middle - ordered[:count][::-1].astype(float), ordered[-count:].astype(float) - middle
        below, above = (end[end > 0] for end in ends)
        # In a rare flag, the smallest departure sets the scale.
        spread = high - low or min([*below[:1], *above[:1]], default=np.inf)
        return cls(middle, spread, (below, above))

    def fences(self, leniency: float = 1.0) -> tuple[float, float]:
        """Going outward, each value may lie twice as far out as the last. The first gap ends it."""
        reaches = []
        for end in self.ends:
            steps = np.append(end[:1] if len(end) > 3 else 0, end)
            beyond = np.append(np.arange(len(end), 0, -1), 0)
            width = leniency * np.maximum(beyond / _FEW_STRAYS, 1)
            allowed = steps + width * np.maximum(steps, self.spread)
            reaches.append(allowed[np.argmax(np.append(end, np.inf) >= allowed * (1 + 1e-6))])
        return self.middle - reaches[0] * (1 + 1e-6), self.middle + reaches[1] * (1 + 1e-6)


def missing_codes(ordered: np.ndarray) -> np.ndarray:
    """Values that too many rows share to be strays, and that lie far outside the others' range.

    Learners give missing values an effect of their own, so nothing is lost if a code is a true
    value after all. Several are merged only beside a column that is plainly a measurement.
    """
    few = min(_FEW_STRAYS, len(ordered) - 1)
    if ordered[0] != ordered[few] and ordered[-1] != ordered[-1 - few]:  # as in most columns
        return ordered[:0]
    distinct = ordered[np.append(True, ordered[1:] != ordered[:-1])]
    most = _MOST_CODES if len(distinct) >= 10 + _MOST_CODES else int(len(distinct) > 2)
    for count in range(most, 0, -1):
        for below in range(count + 1):
            stop = len(distinct) - (count - below)
            codes = np.append(distinct[:below], distinct[stop:])
            first, last = float(distinct[below]), float(distinct[stop - 1])
            gaps = np.maximum(first - codes.astype(float), codes.astype(float) - last)
            if np.all(gaps > _CODE_GAP * (last - first)) and codes.all():
                rows = np.searchsorted(ordered, codes, "right") - np.searchsorted(ordered, codes)
                if rows.min() > _FEW_STRAYS:
                    return codes
    return distinct[:0]


def within(ordered: np.ndarray, fences: tuple[float, float]) -> np.ndarray:
    low, high = fences
    if low <= float(ordered[0]) and float(ordered[-1]) <= high:
        return ordered
    return ordered[~outside(ordered, fences)]


def outside(values: np.ndarray, fences: tuple[float, float]) -> np.ndarray:
    return (values < np.float64(fences[0])) | (values > np.float64(fences[1]))


def joint_fences(tails: Sequence[Tails], rows: int) -> list[tuple[float, float]]:
    """Fences for many columns, widened until their long tails together cost few rows."""
    leniency = 1.0
    while True:
        fences = [own.fences(leniency) for own in tails]
        strays = [
            np.count_nonzero(own.middle - own.ends[0] < low)
            + np.count_nonzero(own.middle + own.ends[1] > high)
            for own, (low, high) in zip(tails, fences)
        ]
        if sum(strays) <= max(_MOST_SET_ASIDE * rows, _FEW_STRAYS):
            return fences
        leniency *= 2
