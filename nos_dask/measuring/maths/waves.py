"""Waves of rows to measure, and the weight that each label gets.

A wave is a priority sample (Duffield, Lund and Thorup 2007): the rows with the smallest keys
U / importance, in order of key. Given the next key t, a row's chance is min(1, t importance). The
same holds for the first rows of a wave, so work may stop anywhere.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from nos_dask.stats.randomness import uniform


def wave_keys(seed: int, number: int, rows: np.ndarray, importance: np.ndarray) -> np.ndarray:
    return uniform(seed, f"wave {number}", rows) / importance


@dataclass(frozen=True)
class Wave:
    rows: np.ndarray
    importance: np.ndarray
    keys: np.ndarray
    next_key: float  # infinite if no row was left

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def chances(self) -> np.ndarray:
        """Given that no earlier wave had the row."""
        return np.minimum(self.importance * self.next_key, 1)

    def head(self, count: int) -> Self:
        if count >= len(self):
            return self
        first = {name: getattr(self, name)[:count] for name in ("rows", "importance", "keys")}
        return replace(self, **first, next_key=float(self.keys[count]))


def by_wave(waves: Sequence[Wave], values: np.ndarray) -> list[np.ndarray]:
    """Views of `values`, which has an entry for each listed row."""
    return np.split(values, np.cumsum([len(wave) for wave in waves])[:-1])


def reached(waves: Sequence[Wave], labelled: np.ndarray) -> np.ndarray:
    """Which listed rows lie at or above their wave's last label."""
    return np.concatenate([np.cumsum(own[::-1])[::-1] > 0 for own in by_wave(waves, labelled)])


def wave_shares(listed: Sequence[float], labels: Sequence[float], rows: int) -> np.ndarray:
    """Each wave's share of the estimate. Under equal chances, all labels then weigh the same."""
    shares, left = np.zeros(len(listed)), rows - np.cumsum([0, *listed[:-1]])
    for k in reversed(range(len(listed))):
        wanted = rows * labels[k] / sum(labels) - shares.sum() * listed[k]
        shares[k] = max(wanted / max(left[k], 1), 0)
    return shares / shares.sum()


def label_weights(
    waves: Sequence[Wave], labelled: np.ndarray, response: np.ndarray, rows: int
) -> np.ndarray:
    """A weight for each listed row. Over the draws, that of every row of the table averages 1.

    Each wave gives an unbiased total: its own rows by their chances, plus the rows that earlier
    waves listed. So its chances may depend on earlier labels in any way. `response` is, up to a
    factor for each wave, the chance that a row which was reached got its label.
    """
    got, tried = by_wave(waves, labelled), by_wave(waves, reached(waves, labelled))
    shares = wave_shares([len(wave) for wave in waves], [own.sum() for own in got], rows)
    weights = np.zeros(len(labelled))
    parts = zip(waves, by_wave(waves, weights), by_wave(waves, response))
    for k, (wave, weight, rate) in enumerate(parts):
        if count := int(tried[k].sum()):
            for_gaps = got[k][:count] / rate[:count]
            stands_for = shares[k] + shares[k + 1 :].sum() * wave.chances[:count]
            weight[:count] = stands_for / wave.head(count).chances * for_gaps / for_gaps.mean()
    return weights
