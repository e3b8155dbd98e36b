"""Dense codes for hashed levels."""

import numpy as np

from nos_dask.learners.jit import compiled

_SPREAD = np.uint64(0x9E3779B97F4A7C15)  # so that keys which were not mixed stay quick
_BATCH = 512


class LevelIndex:
    """Numbers uint64 keys in order of first appearance. One thread adds, and any may find."""

    def __init__(self) -> None:
        self._count = 0
        self._table = _table_of(np.empty(0, np.uint64))

    def __len__(self) -> int:
        return self._count

    @property
    def keys(self) -> np.ndarray:
        """The key of each code."""
        keys = self._table[1][: self._count]
        keys.flags.writeable = False
        return keys

    def add(self, keys: np.ndarray) -> np.ndarray:
        """The keys' codes, with new ones for those not seen before."""
        keys = np.ascontiguousarray(keys, np.uint64)
        codes, done = np.empty(len(keys), np.int32), 0
        while done < len(keys):
            if self._count == len(self._table[1]):
                self._table = _table_of(self.keys)
            coded, self._count = _code(*self._table, self._count, keys[done:], codes[done:], True)
            done += coded
        return codes

    def find(self, keys: np.ndarray) -> np.ndarray:
        """The keys' codes, and -1 for those not seen."""
        keys = np.ascontiguousarray(keys, np.uint64)
        codes = np.empty(len(keys), np.int32)
        _code(*self._table, self._count, keys, codes, False)
        return codes

    def __getstate__(self) -> dict[str, np.ndarray]:
        return {"keys": self.keys}

    def __setstate__(self, state: dict[str, np.ndarray]) -> None:
        self._count, self._table = len(state["keys"]), _table_of(state["keys"])


def _table_of(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Slots that hold codes and are never over half full, and the keys with room for more."""
    room = 1 << max(10, len(keys).bit_length())
    slots, known = np.full(2 * room, -1, np.int32), np.zeros(room, np.uint64)
    known[: len(keys)] = keys
    _place(slots, known[: len(keys)])
    return slots, known


@compiled
def _home(key: np.uint64, slots: int) -> np.uint64:
    return ((key * _SPREAD) >> np.uint64(32)) & np.uint64(slots - 1)


@compiled
def _place(slots: np.ndarray, keys: np.ndarray) -> None:
    for code in range(len(keys)):
        slot = _home(keys[code], len(slots))
        while slots[slot] >= 0:
            slot = (slot + np.uint64(1)) & np.uint64(len(slots) - 1)
        slots[slot] = code


@compiled
def _code(
    slots: np.ndarray, known: np.ndarray, count: int, keys: np.ndarray, out: np.ndarray, add: bool
) -> tuple[int, int]:
    """How many keys were coded before `known` filled up, and how many it then holds."""
    missed = np.empty(_BATCH, np.int64)
    for start in range(0, len(keys), _BATCH):
        # Most keys lie in their first slot. Loops with no branch let those cache misses overlap.
        stop, misses = min(start + _BATCH, len(keys)), 0
        for i in range(start, stop):
            out[i] = slots[_home(keys[i], len(slots))]
        for i in range(start, stop):
            missed[misses] = i
            misses += (out[i] < 0) | (known[max(out[i], 0)] != keys[i])
        for i in missed[:misses]:
            slot = _home(keys[i], len(slots))
            code = slots[slot]
            while code >= 0 and known[code] != keys[i]:
                slot = (slot + np.uint64(1)) & np.uint64(len(slots) - 1)
                code = slots[slot]
            if code < 0 and add:
                if count == len(known):
                    return i, count
                known[count] = keys[i]
                slots[slot] = code = count
                count += 1
            out[i] = code
    return len(keys), count
