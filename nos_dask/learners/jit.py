"""How the kernels are compiled."""

from numba import njit

compiled = njit(cache=True, nogil=True, boundscheck=False, error_model="numpy")
