"""Random numbers as a pure function of (seed, purpose, row), so chunking cannot change them."""

import zlib
from functools import lru_cache

import numpy as np

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)


def scramble(words: np.ndarray) -> np.ndarray:
    """SplitMix64's output function (Steele, Lea and Flood 2014): a bijection of 64-bit words."""
    words = (words ^ (words >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    words ^= words >> np.uint64(27)
    words *= np.uint64(0x94D049BB133111EB)
    words ^= words >> np.uint64(31)
    return words


@lru_cache(maxsize=1024)
def derive_seed(seed: int, purpose: str) -> int:
    """An independent 64-bit seed for each purpose."""
    sequence = np.random.SeedSequence([zlib.crc32(purpose.encode()), seed])
    return int(sequence.generate_state(1, np.uint64)[0])


def uniform(seed: int, purpose: str, counters: np.ndarray) -> np.ndarray:
    """The SplitMix64 stream of (seed, purpose) at `counters`, strictly between 0 and 1."""
    states = counters.astype(np.uint64) * _GOLDEN + np.uint64(derive_seed(seed, purpose))
    return ((scramble(states) >> np.uint64(12)).view(np.int64) + 0.5) * 2.0**-52


def smallest(keys: np.ndarray, count: int) -> np.ndarray:
    """Positions of the `count` smallest keys, in no particular order."""
    if len(keys) <= count:
        return np.arange(len(keys))
    return np.argpartition(keys, count - 1)[:count]
