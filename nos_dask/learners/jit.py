"""How the kernels are compiled."""

import pickle
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from numba import njit
from numba.core.caching import FunctionCache

_UNUSABLE = (OSError, EOFError, pickle.UnpicklingError)


class _OptionalCache(FunctionCache):
    """Numba's own cache fails the run on a full disk or a damaged file. It only saves time."""

    def load_overload(self, *arguments: Any) -> Any:
        with suppress(*_UNUSABLE):
            return super().load_overload(*arguments)

    def save_overload(self, *arguments: Any) -> None:
        with suppress(*_UNUSABLE):
            super().save_overload(*arguments)


def compiled(function: Callable) -> Any:
    kernel: Any = njit(nogil=True, boundscheck=False, error_model="numpy")(function)
    with suppress(RuntimeError):  # Numba finds no folder that it can write to
        kernel._cache = _OptionalCache(function)  # as `cache=True` does
    return kernel
