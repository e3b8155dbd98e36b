"""Arrays kept in memory up to a budget, and beyond it in an unnamed temporary file."""

import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, NamedTuple

import numpy as np

from nos_dask.errors import StorageError

MEMORY_BYTES = 48 << 20


class _Filed(NamedTuple):
    offset: int
    shape: tuple[int, ...]
    dtype: np.dtype


Stored = np.ndarray | _Filed


class Spool:
    """Safe across threads. The file is read and never mapped, so that it is not resident."""

    def __init__(self) -> None:
        self._room, self._end = MEMORY_BYTES, 0
        self._file: IO[bytes] | None = None
        self._lock = threading.Lock()

    def put(self, array: np.ndarray) -> Stored:
        """Take over a C-ordered array, which the caller must not change afterwards."""
        with self._access():
            if array.nbytes <= self._room:
                self._room -= array.nbytes
                return array
            self._file = self._file or tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
            filed, left = _Filed(self._end, array.shape, array.dtype), _bytes(array)
            self._file.seek(self._end)
            while left:
                left = left[self._file.write(left) :]
            self._end += array.nbytes
            return filed

    def get(self, stored: Stored, start: int = 0, stop: int | None = None) -> np.ndarray:
        """A run along the first axis, for reading only."""
        if isinstance(stored, np.ndarray):
            return stored[start:stop]
        length = (stored.shape[0] if stop is None else stop) - start
        array = np.empty((length, *stored.shape[1:]), stored.dtype)
        with self._access():
            assert self._file is not None
            self._file.seek(stored.offset + int(start) * array.strides[0])
            if self._file.readinto(_bytes(array)) != array.nbytes:  # type: ignore[attr-defined]
                raise OSError("it was cut short")
        return array

    def close(self) -> None:
        if self._file is not None:
            self._file.close()

    @contextmanager
    def _access(self) -> Iterator[None]:
        try:
            with self._lock:
                yield
        except OSError as failure:
            raise StorageError(
                f"the temporary file of category codes failed: {failure.strerror or failure}; "
                "TMPDIR chooses its folder"
            ) from None


def _bytes(array: np.ndarray) -> memoryview:
    return array.reshape(-1).view(np.uint8).data
